from pathlib import Path

import pytest
from playwright.sync_api import expect

import spanloom
from support import stories
from support.apps.looping import ask, asks_for
from support.browser import off_the_loop
from support.cli import cli

pytestmark = pytest.mark.slow


@stories.recorded
def looping(provider, queries="aaa", instructions="Be <b>thorough</b>."):
    asks_for(provider, queries)
    ask("langgraph", provider, instructions=instructions)


def two_runs(provider):
    return off_the_loop(lambda: looping(provider, "a", "Be brief.") + looping(provider))


def assert_shows_the_diff(page):
    expect(page.locator("main")).to_contain_text("$0.0045 → $0.009")
    expect(page.locator("del").first).to_have_text("brief")
    expect(page.locator("ins").first).to_have_text("<b>thorough</b>")


def test_a_finding_is_on_the_first_screen_and_leads_to_its_span(page, show):
    show(looping)
    finding = page.locator(".findings")
    expect(finding).to_be_in_viewport()
    expect(finding).to_contain_text("3 times with the same arguments")


def test_a_diff_is_a_page_of_its_own(page, provider):
    cli("diff", *(run.id for run in two_runs(provider)), "-o", Path("trace.html"))
    page.goto(page.own_file)
    assert_shows_the_diff(page)


def test_a_long_diff_comes_a_page_at_a_time(page):
    ids = []
    for _ in range(2):
        with spanloom.start_run("job") as run:
            for number in range(510):
                with spanloom.span(f"step {number}", kind="tool"):
                    pass
        ids.append(run.id)
    cli("diff", *ids, "-o", Path("trace.html"))
    page.goto(page.own_file)
    last, more = page.get_by_text("step 509"), page.get_by_text("Show more")
    expect(more).to_be_visible()
    expect(last).to_have_count(0)
    more.click()
    expect(last).to_be_visible()
    expect(more).to_have_count(0)


def test_two_served_runs_are_compared_at_an_address(visit, provider):
    two_runs(provider)
    page = visit()
    page.get_by_role("link", name="helper").first.click()
    page.get_by_role("link", name="Compare").click()
    page.get_by_role("checkbox", checked=False).click()
    page.get_by_role("button", name="Compare").click()
    page.reload()
    assert_shows_the_diff(page)


def test_a_new_thumb_on_a_resumed_run_replaces_that_of_its_paused_half(visit, provider):
    paused, resumed = off_the_loop(stories.pause_and_resume, provider)
    spanloom.score(paused.id, "thumb", False)
    page = visit()
    page.goto(f"{page.url}#run={resumed.id}")
    page.get_by_role("button", name="Add a score").click()
    page.get_by_role("textbox", name="Name").fill("thumb")
    page.get_by_role("textbox", name="Value").fill("true")
    page.keyboard.press("Enter")
    expect(page.locator(".scores li")).to_have_count(2)
    assert spanloom.search_runs(score="thumb=false") == []
    page.goto(f"{page.url.partition('#')[0]}#page=overview")
    expect(page.get_by_role("region", name="Score: thumb")).to_contain_text("1 of 1 true")

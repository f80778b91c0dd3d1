"""A run's page shows what was recorded, and lets the reader find it."""

import contextlib
from pathlib import Path

import pytest
from playwright.sync_api import expect

import spanloom
from support import stories
from support.apps import approvals
from support.apps.looping import ask, asks_for
from support.browser import off_the_loop
from support.cli import cli
from support.provider import Reply
from support.provider.clients import chat_openai
from support.runs import all_runs

pytestmark = pytest.mark.slow

NUMBERS = '{"9": 1.10, "2": 1e999, "big": 12345678901234567890.5, "a": -0, "a": 1.0}'


@stories.recorded
def approving(provider, *replies):
    approvals.approve(*replies, names=list(approvals.QUESTIONS))


@stories.recorded
def looping(provider, queries="aaa"):
    asks_for(provider, queries)
    ask("langgraph", provider, "Where is my zeppelin?")


@stories.recorded
def tool_result(provider, output):
    with spanloom.span("fetch", kind="tool") as span:
        span.set_output(output)


def copied(page, what):
    page.get_by_role("button", name=f"Copy {what}").click()
    return page.evaluate("navigator.clipboard.readText()")


def test_each_reply_stands_under_its_own_question(page, show):
    show(lambda provider: approving(provider, "no", "yes"))
    expect(page.locator(".summary dd")).to_contain_text(
        ["parcel", "Refund the order?", "with no", "Tell the customer?", "with yes", "Close it?"]
    )
    expect(page.locator(".inspector h2")).to_have_text("close")


def test_a_budget_stop_names_the_budget(page, show):
    @stories.recorded
    def stopped(provider):
        provider.replies(Reply("Hi"))
        stop = contextlib.suppress(spanloom.BudgetExceeded)
        with stop, spanloom.start_run("job"), spanloom.budget(calls=1):
            for _ in range(2):
                chat_openai(provider).invoke("Hi")

    show(stopped, "view=lanes")
    expect(page.locator(".summary a")).to_have_text("Blocked by the budget")
    expect(page.get_by_role("option").last).to_contain_text("Blocked by the budget")


def test_numbers_and_keys_stay_as_they_were_written(page, show):
    show(tool_result, output=NUMBERS)
    expect(page.locator(".entry")).to_have_text(
        ["9: 1.10", "2: 1e999", "big: 12345678901234567890.5", "a: -0", "a: 1.0"]
    )
    assert copied(page, "output") == NUMBERS
    page.get_by_role("button", name="Raw output").click()
    expect(page.locator(".raw")).to_have_text(NUMBERS)


def test_data_with_a_role_and_parts_is_not_a_message(page, show):
    show(tool_result, output=[{"role": "mechanic", "parts": ["bolt"], "rate": 2.0, "size": 1e22}])
    expect(page.locator(".entry")).to_contain_text(["mechanic", "bolt", "rate: 2.0", "size: 1e22"])
    expect(page.locator(".message")).to_have_count(0)
    assert '"rate": 2.0' in copied(page, "output")


def test_search_reveals_what_is_folded_cut_off_or_escaped_and_finds_keys(page, show):
    deep = {"type": "x", "b": {"c": {"d": {"warranty": 1}}}}
    output = {"rows": [*range(300), "needle"], "log": "word " * 2000 + "haystack", "a": deep}

    def results(provider):
        with spanloom.start_run("job"):
            tool_result(provider, output)
            tool_result(provider, '{"reason": "\\ud658\\ubd88"}')
        return all_runs()

    show(results)
    for text in "needle", "haystack", "warranty", "환불":
        page.get_by_role("searchbox").fill(text)
        expect(page.locator("output")).to_have_text("1 of 1")
        expect(page.locator(".inspector mark")).to_have_text(text)
        expect(page.locator(".inspector mark")).to_be_in_viewport()


def test_search_counts_a_resent_message_once_and_a_repeated_result_each_time(page, show):
    show(looping, "find=zeppelin")
    expect(page.locator("output")).to_have_text("1 of 1")
    page.get_by_role("treeitem").last.click()
    expect(page.locator(".inspector mark").first).to_be_in_viewport()
    page.get_by_role("searchbox").fill("about a")
    expect(page.locator("output")).to_have_text("1 of 3")
    expect(page.locator("[data-match=true] .name")).to_have_text(["lookup"] * 3)


def test_search_counts_what_it_highlights_and_long_words_open(page, show):
    answer = "word " * 2000 + "THE END"

    @stories.recorded
    def job(provider):
        with spanloom.start_run("job", input="Why? " * 200) as run:
            with spanloom.span("find", kind="tool", input={"number": 42, "shop": "a"}) as span:
                span.set_output({"note": "x" * 200, "size": 7})
            run.set_output(answer)

    show(job)
    for text in "number: 42", '"number": 42', "size: 7", "42, shop":
        page.get_by_role("searchbox").fill(text)
        expect(page.locator("output")).to_have_text("1 of 1")
        expect(page.locator("mark.found").first).to_be_in_viewport()
    page.get_by_role("searchbox").fill("ms, from")
    expect(page.locator("output")).to_have_text("0 found")
    expect(page.locator("mark.found")).to_have_count(0)
    opens = page.locator(".summary").get_by_role("button", name="Show all")
    expect(opens).to_have_count(2)
    opens.last.click()
    expect(page.locator(".summary .clamped > div").last).to_have_text(answer)


def test_a_finding_lists_every_call_and_what_it_cost(page, show):
    show(looping, queries="a" * 14)
    page.locator(".findings summary").click()
    expect(page.locator(".findings")).to_contain_text("14 model calls behind them cost $0.0315")
    expect(page.locator(".calls a")).to_contain_text(["$0.00225"] * 14)
    page.locator(".calls a").last.click()
    expect(page.locator(".inspector h2")).to_have_text("lookup")


def test_the_theme_and_a_sort_order_outlast_a_reload(page, show):
    show(stories.handoff, "view=cost")
    page.get_by_role("button", name="Calls").click()
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    expect(page.locator("th[aria-sort]")).to_have_text("Calls")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_folds_outlast_another_view_a_search_and_a_reload(page, show):
    show(stories.handoff)
    rows = page.get_by_role("treeitem")
    rows.nth(1).locator(".twist").click()
    rows.last.click()
    page.get_by_text("4 messages sent before").click()
    expect(page.locator("details .message")).to_have_count(4)
    page.get_by_role("link", name="Cost", exact=True).click()
    page.get_by_role("link", name="Tree").click()
    page.get_by_role("searchbox").fill("49.00 each")
    expect(rows).to_have_count(10)
    page.keyboard.press("Escape")
    page.keyboard.press("End")
    expect(rows).to_have_count(6)
    page.reload()
    expect(rows).to_have_count(6)
    expect(page.locator("details .message")).to_have_count(4)


@pytest.mark.parametrize("width", [390, 800])
def test_a_narrow_window_keeps_the_first_click_the_inspector_and_its_tables(page, show, width):
    overflowing = """[document.documentElement, ...document.querySelectorAll('.sheet, .scroller')]
        .filter(each => each.scrollWidth > each.clientWidth).length"""
    page.set_viewport_size({"width": width, "height": 800})
    runs = show(stories.pause_and_resume)
    page.get_by_role("treeitem").nth(1).click(delay=50)
    expect(page.locator(".inspector h2")).to_have_text("plan")
    expect(page.locator(".inspector")).to_be_in_viewport(ratio=0.99)
    page.keyboard.press("4")
    expect(page.get_by_role("table")).to_be_visible()
    assert page.evaluate(overflowing) == 0
    off_the_loop(cli, "diff", runs[0].id, runs[1].id, "-o", Path("trace.html"))
    page.reload()
    expect(page.locator(".summary")).to_contain_text("was resumed 1 time")
    assert page.evaluate(overflowing) == 0


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_served_story_and_its_diff_cover_every_part(visit, provider, request, kind):
    uri = request.getfixturevalue("postgres").new_database() if kind == "postgresql" else "runs.db"
    spanloom.set_tracking_uri(uri)
    old, new = (off_the_loop(stories.pause_and_resume, provider)[-1] for _ in range(2))
    last = off_the_loop(approving, provider, "no", "yes")[-1]
    [fetched] = tool_result(provider, NUMBERS)
    page = visit(uri)
    site = page.url.partition("#")[0]
    page.goto(f"{site}#run={last.id}")
    expect(page.locator(".summary dd")).to_contain_text(["Refund", "with no", "Tell", "with yes"])
    page.goto(f"{site}#run={fetched.id}")
    expect(page.locator(".entry")).to_contain_text(["9: 1.10", "2: 1e999"])
    page.goto(f"{site}#run={new.id}&against={old.id}")
    expect(page.locator(".summary")).to_contain_text("$0.02179 (no change)")

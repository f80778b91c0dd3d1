"""What a reader learns without a click."""

import pytest
from playwright.sync_api import expect

import spanloom
from support import stories
from support.runs import all_runs, record_call

pytestmark = pytest.mark.slow


def test_an_answered_run(page, show):
    show(stories.handoff)
    expect(page.locator(".top .status")).to_contain_text("ok")
    expect(page.locator(".summary dd")).to_have_text(
        ["Was I charged twice in March?", "Yes. I have refunded the second charge of 49.00."]
    )
    assert page.locator(".metrics dd").all_inner_texts()[1:] == ["3", "3,300 / 110", "$0.003538"]
    expect(page.locator("footer")).to_contain_text(f"as of {spanloom.PRICES_AS_OF} (")


@pytest.mark.parametrize(
    ("story", "options", "place", "detail"),
    [
        (stories.failure, {}, "Failed in node fact_check", "raise ConnectionError("),
        (stories.handoff, {"trips": True}, "Blocked by guardrail no_secrets", "no_secrets tripped"),
        (stories.handoff, {"needs_approval": True}, "Paused in tool find_invoice", "It asks"),
    ],
)
def test_the_cause_is_linked_to_its_span(page, show, story, options, place, detail):
    [run] = show(story, **options)
    expect(page.locator(".inspector")).to_contain_text(detail)
    page.get_by_role("treeitem").first.click()
    page.get_by_role("link", name=place).click()
    assert f"span={run.cause_span_id}" in page.url
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text(place.split()[-1])


def test_a_pause_and_its_resume_are_one_story(page, show):
    show(stories.pause_and_resume)
    expect(page.locator(".summary dt")).to_have_text(["Question", "Pause", "Resume", "Answer"])
    expect(page.locator(".top .status")).to_contain_text("ok")
    expect(page.locator(".top")).to_contain_text("recovered from 2 errors")


def test_a_partial_cost_and_an_open_span_are_marked(page, show):
    def unfinished(provider):
        with spanloom.start_run("job"):
            record_call("gpt-5")
            record_call("acme")
            return all_runs()

    show(unfinished)
    expect(page.locator(".metrics dd").last).to_have_text("at least $0.00225")
    expect(page.locator("footer")).to_contain_text("no price is known for acme")
    expect(page.locator(".bar.open")).to_have_count(1)


def test_several_runs_get_a_list(page, show):
    show(lambda provider: [*stories.pause_and_resume(provider), *stories.failure(provider)])
    expect(page.locator("tbody .status")).to_contain_text(["error", "ok"])
    page.get_by_role("link", name="research_report").last.click()
    expect(page.locator(".summary")).to_contain_text("pays back in nine years")
    page.get_by_role("link", name="All runs").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.go_back()
    expect(page.locator(".summary")).to_contain_text("Resume")


def test_a_run_displays_itself_in_a_notebooks_frame(page, show):
    [run] = show(stories.handoff)
    page.goto("about:blank")
    page.set_content(run._repr_html_())
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="Lanes").click()
    expect(frame.get_by_role("option").first).to_contain_text("Was I charged twice")

"""The four views and the inspector."""

import json

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

import spanloom
from spanloom._values import limits
from spanloom.adapter import open_span
from support import stories
from support.runs import all_runs

pytestmark = pytest.mark.slow


def test_the_waterfall_places_each_span_and_rows_have_inclusive_cost(page, show):
    page.set_viewport_size({"width": 1366, "height": 1000})
    paused, _ = show(stories.pause_and_resume)
    rows = page.get_by_role("treeitem")
    expect(rows.filter(has_text="fact_check")).to_contain_text([f"attempt {n}" for n in "123"])
    expect(rows.filter(has_text="writer")).to_contain_text("$0.004075")
    whole = rows.first.locator(".bar").bounding_box()
    drawn = [bar.bounding_box() for bar in rows.filter(has_text="step 2").locator(".bar").all()]
    starts = [s.started_at - paused.started_at for s in paused.spans if s.name == "research"]
    shares = [start.total_seconds() * 1000 / paused.duration_ms for start in starts]
    assert [(b["x"] - whole["x"]) / whole["width"] for b in drawn] == pytest.approx(
        shares, abs=0.01
    )


def test_the_keyboard_walks_folds_and_switches_views(page, show):
    show(stories.handoff)
    for key, name, rows in [
        ("ArrowDown", "Triage", 10),
        ("ArrowLeft", "Triage", 6),
        ("j", "Billing", 6),
        ("ArrowRight", "gpt-5-2025-08-07", 6),
        ("ArrowLeft", "Billing", 6),
        ("Home", "Triage", 6),
    ]:
        page.keyboard.press(key)
        expect(page.locator(".inspector h2")).to_have_text(name)
        expect(page.get_by_role("treeitem")).to_have_count(rows)
    page.keyboard.press("4")
    expect(page.get_by_role("table")).to_be_visible()


def test_search_reaches_folded_spans_and_its_address_can_be_shared(page, show):
    show(stories.handoff)
    page.locator(".twist").first.click()
    page.keyboard.press("/")
    page.keyboard.type("49.00 EACH")
    expect(page.locator("output")).to_have_text("1 of 1")
    for _ in "as typed", "reloaded":
        expect(page.get_by_role("treeitem", selected=True)).to_contain_text("find_invoice")
        expect(page.locator(".inspector mark")).to_have_text("49.00 each")
        page.reload()


def test_lanes_filter_step_and_play(page, show):
    page.clock.install()
    show(stories.delegation, "view=lanes")
    expect(page.locator(".lifeline bdi")).to_have_text(
        ["User", "assistant", "gpt-5-2025-08-07", "forecaster", "claude-opus-5", "thermometer"]
    )
    page.get_by_role("button", name="model", exact=True).click()
    expect(page.locator(".said bdi")).to_have_text(
        [
            "What is the weather in Oslo?",
            "Delegate to forecaster",
            "thermometer",
            "Result",
            "forecaster done",
            "Final answer",
        ]
    )
    page.get_by_role("slider").fill("1")
    page.get_by_role("button", name="Step on").click()
    expect(page.locator(".inspector h2")).to_have_text("thermometer")
    expect(page.locator(".ahead")).to_have_count(3)
    page.get_by_role("button", name="Play").click()
    expect(page.get_by_role("option", selected=True)).to_contain_text("Final answer")
    expect(page.get_by_role("button", name="Play")).to_be_visible()


def test_the_graph_counts_paths_and_shades_the_most_expensive_node_most(page, show):
    show(stories.pause_and_resume, "view=graph")
    expect(page.locator(".edge").filter(has_text="plan to research")).to_contain_text("3 times")
    darkest = page.locator('.vertex[style*="42%"]')
    expect(darkest.locator(".name")).to_have_text("research")
    darkest.click()
    expect(page.locator(".inspector h2")).to_have_text("research")
    page.get_by_role("button", name="agents").click()
    expect(page.locator(".vertex .name")).to_have_text(["research_report"])


def test_an_edge_to_the_same_node_leaves_its_box_and_returns_to_it(page, show):
    @stories.recorded
    def looping(provider):
        with spanloom.start_run("job"):
            for step in range(3):
                open_span("node", "again", attrs={"step": step}).end()

    ends = """path => [0, path.getTotalLength()]
        .map(at => path.getPointAtLength(at).matrixTransform(path.getScreenCTM()))
        .map(({x, y}) => [x, y])"""
    show(looping, "view=graph")
    loop = page.locator(".edge").filter(has_text="again to again")
    for width in 1366, 300:
        page.set_viewport_size({"width": width, "height": 800})
        page.reload()
        expect(loop.locator("text")).to_be_in_viewport(ratio=0.99)
        box = page.locator("a.vertex rect").bounding_box()
        for x, y in loop.locator("path").evaluate(ends):
            assert box["x"] - 2 <= x <= box["x"] + box["width"] + 2
            assert box["y"] - 2 <= y <= box["y"] + box["height"] + 2


def test_a_narrow_window_leaves_the_lanes_room_and_the_keyboard_a_short_way(page, show):
    def arrows_in_sight():
        return page.locator(".lanes").bounding_box()["height"] // 46 - 1

    page.set_viewport_size({"width": 700, "height": 768})
    show(stories.pause_and_resume, "view=lanes")
    assert arrows_in_sight() >= 6
    page.get_by_role("button", name="Step on").click()
    expect(page.locator(".inspector")).to_be_visible()
    assert arrows_in_sight() >= 4
    page.reload()
    page.get_by_role("listbox").wait_for()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".inspector")).to_be_focused()
    page.get_by_role("button", name="Fold the inspector").click()
    page.get_by_role("button", name="Step on").click()
    assert arrows_in_sight() >= 6


def test_the_cost_table_sorts_and_the_chart_leads_to_calls(page, show):
    show(stories.pause_and_resume, "view=cost")
    keys = page.locator("tbody td:first-child")
    expect(keys).to_have_text(["research", "writer/write", "plan"])
    page.get_by_role("columnheader", name="node").get_by_role("button").click()
    expect(keys).to_have_text(["plan", "research", "writer/write"])
    page.get_by_role("link", name="Call 2 research: 1,024 read from the cache").click()
    expect(page.locator(".facts")).to_contain_text("2,400 in (1,024 cached)")


def test_the_inspector_sets_new_messages_apart_and_copies(page, show):
    [run] = show(stories.handoff)
    page.get_by_role("treeitem").last.click()
    expect(page.locator(".fresh .message")).to_contain_text(["find_invoice", "charged twice"])
    page.get_by_text("4 messages sent before").click()
    expect(page.locator("details .message").first).to_contain_text("Settle billing questions.")
    page.get_by_role("button", name="Copy input").click()
    assert json.loads(page.evaluate("navigator.clipboard.readText()")) == run.spans[-1].input


def test_masked_cut_and_long_values_are_shown_for_what_they_are(page, show):
    def odd(provider):
        given = {"password": "hunter2", "id": 2**62 + 1, "$": "own", "__proto__": {"a": 1}}
        with spanloom.span("step", input=given) as span:
            span.set_output("x " * limits.MAX_TEXT)
        return all_runs()

    show(odd)
    expect(page.locator(".inspector mark.masked")).to_have_text("[masked]")
    expect(page.locator(".entry")).to_contain_text([f"id: {2**62 + 1}", "$: own", "a: 1"])
    page.get_by_role("button", name="Show all 2,000,030 characters").click()
    expect(page.locator(".inspector mark.cut")).to_have_text("<cut: 2000000 more characters>")


def test_a_huge_run_draws_rows_on_demand(page, show, monkeypatch):
    monkeypatch.setattr("spanloom._viewer.page._LARGEST_PLAIN", 100_000)

    def huge(provider):
        with spanloom.start_run("job"):
            for number in range(3000):
                with spanloom.span(f"tool {number % 4}", kind="tool", input=f"item {number}."):
                    pass
        return all_runs()

    show(huge)
    page.get_by_role("tree").press("End")
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("item 2999.")
    assert page.get_by_role("treeitem").count() < 60
    page.keyboard.press("2")
    expect(page.get_by_role("option", selected=True)).to_be_in_viewport()
    assert page.get_by_role("option").count() < 60


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_view_passes_an_accessibility_audit_at_laptop_width(page, show, scheme):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 1100, "height": 700})
    show(stories.pause_and_resume)
    page.get_by_role("link", name="recovered").click()
    for view in "Tree", "Lanes", "Graph", "Cost":
        page.get_by_role("link", name=view, exact=True).click()
        audit = Axe().run(page, options={"preload": False})
        assert audit.violations_count == 0, audit.generate_report()
        assert page.evaluate("document.documentElement.scrollWidth") == 1100
    background = "getComputedStyle(document.body).backgroundColor"
    before = page.evaluate(background)
    page.get_by_role("button", name="Switch between").click()
    assert (before == "rgb(255, 255, 255)") == (scheme == "light")
    assert page.evaluate(background) != before

"""The live viewer's list of runs, and the filters that every screen shares."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

import spanloom
from spanloom.adapter import open_span
from spanloom.stores import score_event
from support import stories
from support.browser import off_the_loop
from support.plain_runs import plain_run, put

pytestmark = pytest.mark.slow


def names(page):
    return page.locator("tbody .what a")


def choose(page, name, value):
    menu = page.get_by_role("group", name=name, exact=True)
    menu.get_by_role("button").first.click()
    menu.locator(".offers").get_by_role("button", name=value).click()


def test_filters_combine_and_live_in_the_address(visit, shared_uri):
    wanted = {"user_id": "ann", "tags": ["a", "b&c"], "metadata": {"50%": "x=y"}, "asked": "kettle"}
    wanted |= {"status": "error", "session_id": "s1", "release": "v2"}
    misses = [{"project": "bank"}, {"hours_ago": 30}, {"status": "ok"}, {"user_id": "bob"}]
    misses += [{"tags": ["a"]}, {"tags": ["b&c"]}, {"metadata": {}}, {"model": "n"}]
    misses += [{"tool": "write"}, {"asked": "toaster"}, {"release": "v1"}]
    put(shared_uri, *(plain_run(n, **wanted | miss) for n, miss in enumerate([{}, *misses, {}], 1)))
    put(shared_uri, [score_event(f"{n:032x}", "thumb", n == 13) for n in range(1, 14)])
    page = visit(shared_uri)
    page.get_by_role("searchbox").fill("kett")
    steps = [("Period", "24 hours"), ("Status", "failed"), ("User", "ann"), ("Tag", "b&c")]
    steps += [("Tag", "a"), ("Metadata", "50%=x=y"), ("Model", "m"), ("Tool", "look")]
    steps += [("Score", "thumb=false"), ("Release", "v2")]
    for left, step in zip(range(11, 0, -1), [*steps, ("Project", "shop")], strict=True):
        choose(page, *step)
        expect(names(page)).to_have_count(left)
    page.reload()
    expect(names(page)).to_have_text(["run 1"])
    expect(page.locator("td.release")).to_have_text(["v2"])
    review = page.get_by_role("link", name="Review these runs").get_attribute("href")
    asked = parse_qsl(urlsplit(page.url).fragment)
    assert sorted(parse_qsl(urlsplit(review).fragment)) == sorted([*asked, ("page", "review")])
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".figure").nth(1)).to_have_text("1")
    page.get_by_role("link", name="Sessions").click()
    expect(page.locator("td.cost")).to_have_text(["$0.01"])
    page.get_by_role("button", name="Remove Tag: a").click()
    expect(page.locator("td.cost")).to_have_text(["$0.02"])
    page.get_by_role("button", name="Clear filters").click()
    expect(page.locator("td.cost")).to_have_text(["$0.12", "$0.01"])


def test_sorting_covers_the_store_and_back_keeps_the_place(visit, shared_uri):
    runs = [plain_run(number, usd=number / 1000) for number in range(3, 111)]
    put(shared_uri, plain_run(1, usd=9.0), plain_run(2, usd=0.002, ms=5e4), *runs)
    page = visit(shared_uri)
    page.get_by_role("button", name="Time", exact=True).click()
    expect(names(page).first).to_have_text("run 2")
    page.get_by_role("button", name="Cost").click()
    expect(names(page).first).to_have_text("run 1")
    for link, first in ("Next", 61), ("Next", 11), ("Previous", 61):
        page.get_by_role("link", name=link).click()
        expect(names(page).first).to_have_text(f"run {first}")
    row = page.get_by_role("link", name="run 25")
    row.scroll_into_view_if_needed()
    place = row.bounding_box()
    for back in page.go_back, page.locator(".back").click:
        row.click()
        expect(page.get_by_role("heading", level=1)).to_have_text("run 25")
        back()
        expect(row).to_be_in_viewport()
        assert row.bounding_box() == place
    page.reload()
    expect(row).to_be_in_viewport()
    for sort, first in ("Started", "run 110"), ("Cost", "run 1"), ("Started", "run 110"):
        page.get_by_role("button", name=sort).click()
        expect(names(page).first).to_have_text(first)
        expect(names(page).first).to_be_in_viewport()
        names(page).last.scroll_into_view_if_needed()
        expect(names(page).first).not_to_be_in_viewport()
    page.go_back()
    expect(names(page).first).to_have_text("run 1")
    expect(names(page).last).to_be_in_viewport()


def test_typing_loses_no_letter_and_text_without_a_space_is_a_phrase(visit):
    asked = ["customer-23 lost a parcel", "customer-7 lost parcel 23", "customer-23 is happy"]
    put(None, *(plain_run(number, asked=text) for number, text in enumerate(asked, 1)))
    page = visit()
    box = page.get_by_role("searchbox")
    box.focus()
    # The gaps lie around the time for which the box waits, and only the page can keep to them.
    page.evaluate(
        """async (text) => {
          // An idle browser without a screen paints at once, which no real one does.
          window.requestAnimationFrame = (paint) => setTimeout(paint, 16);
          for (const [n, letter] of [...text].entries()) {
            document.execCommand("insertText", false, letter);
            await new Promise((resolve) => setTimeout(resolve, 190 + (n % 9) * 5));
          }
        }""",
        "customer-23 parcel",
    )
    expect(page).to_have_url(re.compile(r"#q=customer-23\+parcel$"))
    expect(box).to_have_value("customer-23 parcel")
    expect(names(page)).to_have_text(["run 1"])
    expect(page.locator("tbody mark")).to_have_text(["customer-23", "parcel"])
    expect(page.locator(".total")).to_contain_text("1 run")
    box.fill('"custom"')
    expect(page.get_by_text("No run matches")).to_be_visible()
    box.fill('"customer-7" "23"')
    expect(page.locator("tbody mark")).to_have_text(["customer-7", "23"])
    page.go_back()
    expect(box).to_have_value("")


def test_a_running_run_is_sorted_by_its_time_so_far_and_ends_under_the_pointer(visit):
    day = 86_400_000
    put(None, *(plain_run(number, ms=day + number) for number in range(1, 50)))
    put(None, plain_run(50, ms=0.002), plain_run(51, ms=0.001))
    root = open_span("agent", "waiting")
    page = visit()
    page.get_by_role("button", name="Time", exact=True).click()
    expect(names(page).last).to_have_text("waiting")
    page.get_by_role("link", name="Next").click()
    expect(names(page)).to_have_text(["run 50", "run 51"])
    choose(page, "Status", "running")
    expect(names(page)).to_have_text(["waiting"])
    names(page).hover()
    root.end()
    expect(page.locator("td.state")).to_have_text("✓ ok")
    page.get_by_role("searchbox").hover()
    expect(page.get_by_text("No run matches")).to_be_visible()


def test_a_server_that_hangs_is_reported_until_it_answers(visit):
    put(None, plain_run(1))
    page = visit()
    expect(names(page)).to_have_text(["run 1"])
    held = []
    page.route("**/api/**", lambda route: held.append(route))
    expect(page.get_by_role("alert")).to_contain_text("The server has not answered")
    held[0].continue_()
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("uri", ["runs.db", "runs.jsonl"])
def test_a_search_shows_its_words_in_context_and_leads_to_them(visit, uri):
    result = "x " * 100 + "the <b>Crème</b> brûlée is sold out" + " y" * 200
    put(uri, plain_run(1, result=result), plain_run(2, result="crème fraîche"))
    page = visit(uri)
    page.get_by_role("searchbox").fill("BRUL creme")
    expect(page.locator("tbody mark")).to_have_text(["Crème", "brûl"])
    expect(page.locator(".excerpt")).to_contain_text("tool look …")
    expect(page.locator(".excerpt")).to_contain_text("the <b>Crème</b> brûlée is sold out")
    names(page).click()
    expect(page.locator(".inspector mark")).to_have_text("Crème")


def test_rows_stay_under_the_pointer_and_two_can_be_compared(visit):
    put(None, plain_run(1), plain_run(2))
    page = visit()
    names(page).first.hover()
    put(None, plain_run(3))
    expect(page.get_by_role("status")).to_contain_text("1 new")
    expect(names(page)).to_have_text(["run 2", "run 1"])
    page.get_by_label("Compare run 2").check()
    page.get_by_role("searchbox").hover()
    expect(names(page)).to_have_text(["run 3", "run 2", "run 1"])
    page.get_by_label("Compare run 3").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".diff")).to_be_visible()
    assert f"run={3:032x}&against={2:032x}" in page.url


def test_a_pause_that_was_resumed_says_so(visit, provider, shared_uri):
    spanloom.set_tracking_uri(shared_uri)
    off_the_loop(stories.pause_and_resume, provider)
    put(shared_uri, plain_run(1, status="paused"))
    page = visit(shared_uri)
    expect(page.locator("td.state")).to_have_text(["✓ ok", "II pausedthen resumed", "II paused"])
    expect(page.locator("td.what").first).to_contain_text("resumes a paused run")
    expect(page.locator("td.what").nth(1)).to_contain_text("2 errors")


def test_a_loop_is_named_while_it_runs(visit):
    root = open_span("agent", "circling")
    page = visit()
    expect(names(page)).to_have_text(["circling"])
    for _ in range(5):
        open_span("tool", "track", parent=root, input={"order": 7}).end(output="Pending")
    expect(page.locator("td.what b")).to_have_text(["loop"])
    expect(page.locator("td.state")).to_contain_text("running")
    root.end()


def test_long_names_push_nothing_off_any_screen(visit):
    long = "W" * 280
    fields = dict.fromkeys(["name", "project", "model", "tool", "user_id", "session_id"], long)
    put(None, plain_run(1, status="error", asked=long, tags=[long], **fields))
    page = visit()
    for at in f"tag={long}", "page=overview", "page=sessions", f"open={long}":
        page.goto(f"{page.url.partition('#')[0]}#{at}")
        for width in 1366, 380:
            page.set_viewport_size({"width": width, "height": 800})
            cost = page.locator(".sheet[aria-busy=false]").get_by_text("$0.01", exact=True).first
            box = cost.bounding_box()
            assert 0 < box["x"] < box["x"] + box["width"] <= width, at
            for part in "html", ".sheet":
                assert page.locator(part).evaluate("e => e.scrollWidth <= e.clientWidth"), at


def test_a_wrong_address_says_what_is_wrong(visit):
    put(None, plain_run(1))
    page = visit()
    for at, cause in (
        ("since=tuesday", '"tuesday" is no time'),
        ("since=1d&until=7d", "The period must end after it begins"),
        ("status=fine", "Unknown status 'fine'"),
        ("page=overview&by=colour", "'colour'"),
        ("open=s9", "There is no session s9"),
    ):
        page.goto(f"{page.url.partition('#')[0]}#{at}")
        expect(page.get_by_role("status")).to_contain_text(cause)
    page.expected = ("400", "404")


def test_a_period_and_a_value_can_be_typed(visit):
    runs = [plain_run(number, hours_ago=hours) for number, hours in enumerate([1, 3, 3, 5], 1)]
    put(None, *runs, [score_event(f"{n:032x}", "fit", 0.9 if n == 3 else 0.2) for n in range(1, 5)])
    page = visit(timezone_id="Asia/Kolkata")
    page.get_by_role("button", name="Any time").click()
    for end, hours in ("From", 4), ("Until", 2):
        local = datetime.now(UTC) + timedelta(hours=5.5 - hours)
        page.get_by_label(end, exact=True).fill(f"{local:%F}")
        page.get_by_label(f"{end}, time of day").fill(f"{local:%R}")
    page.keyboard.press("Enter")
    expect(names(page)).to_have_text(["run 3", "run 2"])
    page.get_by_role("button", name="Score").press("Enter")
    page.keyboard.type("fit < .5\n")
    expect(names(page)).to_have_text(["run 2"])


def test_a_period_of_days_includes_its_last_and_cannot_be_reversed(visit):
    midnight = datetime.fromisoformat("2025-03-09T00:00-05:00")
    hours_ago = (datetime.now(UTC) - midnight) / timedelta(hours=1)
    # The clocks went forward, so this day had 23 hours.
    hours = enumerate([-0.5, 0.5, 22.5, 23.5], 1)
    put(None, *(plain_run(number, hours_ago=hours_ago - hour) for number, hour in hours))
    page = visit(timezone_id="America/New_York")
    period = page.get_by_role("group", name="Period")
    period.get_by_role("button").click()
    page.get_by_label("From", exact=True).fill("2025-03-09")
    page.get_by_label("Until", exact=True).fill("2025-03-08")
    page.get_by_role("button", name="Apply").click()
    expect(period.get_by_role("alert")).to_have_text("Until must be later than From.")
    page.get_by_label("Until", exact=True).fill("2025-03-09")
    page.get_by_role("button", name="Apply").click()
    expect(names(page)).to_have_text(["run 3", "run 2"])
    period.get_by_role("button", name="Sun, Mar 9, 2025").click()
    expect(page.get_by_label("Until", exact=True)).to_have_value("2025-03-09")

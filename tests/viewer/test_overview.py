"""The overview says what the commands say, and each figure leads to its runs."""

import itertools
import re
import runpy
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

import spanloom
from spanloom.stores import RunQuery, score_event
from spanloom.viewer import screen_view
from support.cli import cli_json
from support.plain_runs import plain_run, put
from support.server import serving_store

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/doubled_bill.py"
ZONE = "Asia/Kolkata"


def two_weeks():
    """A run every five hours. One is just within the last seven days, and one just before."""
    for number, hours in enumerate([167.9, 168.1, *range(1, 330, 5)], 1):
        yield plain_run(
            number,
            hours_ago=hours,
            usd=None if number == 9 else number / 100,
            status={0: "error", 1: "lost"}.get(number % 7, "ok"),
            project=("shop", "bank")[number % 2],
            model=f"m{number % 3}",
            user_id=f"u{number % 12}" if number % 5 else None,
            tags=["beta"] * (number % 4 > 0),
        )
        scores = [("thumb", True), ("thumb", number % 3 > 0), ("fit", number / 100)]
        yield [score_event(f"{number:032x}", *score) for score in scores]


@pytest.mark.parametrize("kind", ["sqlite", "postgresql", "jsonl"])
def test_every_figure_equals_the_commands(kind, request):
    is_postgres = kind == "postgresql"
    uri = request.getfixturevalue("postgres").new_database() if is_postgres else f"runs.{kind}"
    put(uri := uri.replace(".sqlite", ".db"), *two_weeks())
    since = (datetime.now(UTC) - timedelta(days=7)).isoformat()
    cases = [("user", {}), ("model", {"tag": "beta"}), ("project", {"score": "thumb=false"})]
    with serving_store(uri) as url:
        for by, more in [*cases, ("agent", {"model": "m1"}), ("node", {"project": "bank"})]:
            asked = {"since": since, "by": by, "zone": ZONE} | more
            view = httpx.get(f"{url}/api/ui/screens/overview", params=asked).json()
            flags = ["--uri", uri, "--since=7d", *(f"--{k}={v}" for k, v in more.items())]
            runs = cli_json("runs", "--limit=100", *flags)
            rows = cli_json("cost", f"--by={by}", "--compare", *flags)
            days = cli_json("cost", "--by=day", f"--tz={ZONE}", *flags)
            check_totals(view, runs, rows)
            check_spend(view, [row for row in rows if row["calls"]], days)
            check_scores(view, runs)


def check_totals(view, runs, rows):
    now, before = view["now"]["sums"], view["before"]["sums"]
    statuses = Counter(run["status"] for run in runs)
    assert (now["runs"], now["errors"]) == (len(runs), statuses["error"] + statuses["lost"])
    assert now["cost_usd"] == pytest.approx(sum(row["cost_usd"] or 0 for row in rows))
    assert now["partial"] == any(not run["cost_complete"] for run in runs)
    assert now["input_tokens"] == sum(row["usage"]["input_tokens"] for row in rows)
    assert before["cost_usd"] == pytest.approx(sum(row["previous"]["cost_usd"] for row in rows))
    times = sorted(run["duration_ms"] for run in runs)
    assert view["now"]["run_ms"] == [times[-(-len(times) * p // 100) - 1] for p in (50, 95)]
    assert [line["total"]["errors"] for line in view["tools"]] == [statuses["error"]]


def check_spend(view, rows, days):
    listed = [(line["key"], line["total"]["cost_usd"]) for line in view["spend"]]
    assert listed == [(row["key"], pytest.approx(row["cost_usd"])) for row in rows[:8]]
    rest = view["others"] and view["others"]["total"]["cost_usd"]
    assert (rest or 0) == pytest.approx(sum(row["cost_usd"] for row in rows[8:]))
    bars = {
        (datetime.fromisoformat(start) + timedelta(hours=5.5)).date().isoformat(): bar["cost_usd"]
        for start, bar in zip(view["starts"], view["points"], strict=True)
        if bar["runs"]
    }
    assert bars == pytest.approx({row["key"]: row["cost_usd"] for row in days})
    if view["by"] == "model":  # Only tools failed.
        assert {line["total"]["errors"] for line in view["spend"]} == {0}


def check_scores(view, runs):
    numbers = [int(run["id"], 16) for run in runs]
    fit, thumb = view["scores"]
    assert fit["summary"] == f"mean {sum(numbers) / len(runs) / 100:.3g} of {len(runs)} scores"
    counts = {each["filter"]: sum(filter(None, each["points"])) for each in thumb["series"]}
    down = sum(number % 3 == 0 for number in numbers)
    assert counts == {"thumb=true": len(runs) - down, "thumb=false": down}


def test_each_kind_of_figure_leads_to_its_runs(visit):
    put(None, *two_weeks())
    page = visit()
    page.goto(f"{page.url}#page=overview&since=7d&by=user&project=shop")

    def card(name):
        return page.get_by_role("region", name=name, exact=True)

    def count(*flags):
        return len(cli_json("runs", "--limit=100", "--project=shop", "--since=7d", *flags))

    users = {
        row["key"]: row["runs"]
        for row in cli_json("cost", "--by=user", "--since=7d", "--project=shop")
    }
    bar = card("Model calls over time").locator("a[data-series]").nth(2)
    errors = count("--status=error")
    for link, runs in (
        (card("Failed runs").get_by_role("link").first, errors + count("--status=lost")),
        (card("Runs").get_by_role("link").last, count("--since=14d") - count()),
        (page.get_by_role("link", name="(no user)", exact=True), users[None]),
        (card("Tools that fail most").get_by_role("link"), errors),
        (card("Most frequent errors").get_by_role("link", name="KeyError in look"), errors),
        (bar, int(bar.text_content().split()[-1])),
    ):
        link.click()
        expect(page.locator(".total b")).to_have_text(re.compile(f"^{runs} runs?$"))
        expect(page.locator("tbody tr")).to_have_count(runs)
        page.go_back()


def test_all_others_and_odd_values_lead_to_their_runs(visit):
    waits = ["<1s", "<1s", "=2s", '"3s"', "a", "b", "x", "y", "<1s", "=2s", "a", "b"]
    for number, wait in enumerate(waits, 1):
        labels = {"user_id": f"u\0{number}", "session_id": "s", "metadata": {"a=%41": number > 2}}
        labels |= {"user_id": "", "session_id": "", "status": "error"} if number == 12 else {}
        scores = [("wait", wait), ("ok!", str(number < 5))]
        put(None, plain_run(number, usd=number, **labels))
        put(None, [score_event(f"{number:032x}", *score) for score in scores])
    page = visit()
    page.goto(f"{page.url}#page=overview&by=user")

    def leads_to(target, *numbers):
        target.click()
        expect(page.locator("tbody .what a")).to_have_text([f"run {n}" for n in numbers])
        page.go_back()

    def part(chart, name):
        return page.get_by_role("region", name=chart).locator("a[data-series]", has_text=name)

    leads_to(page.get_by_role("link", name="(all others)", exact=True), 4, 3, 2, 1)
    leads_to(page.get_by_role("link", name="(blank)", exact=True), 12)
    leads_to(page.locator(".ranking a").nth(1), 11)
    leads_to(part("Runs over time", "others"), *range(11, 0, -1))
    leads_to(part("wait", "<1s"), 9, 2, 1)
    leads_to(part("wait", '"3s"'), 4)
    leads_to(part("wait", "(others)"), 8, 7)
    leads_to(part("ok!", "true"), 4, 3, 2, 1)
    page.get_by_role("link", name="Sessions").click()
    leads_to(page.get_by_role("link", name="(blank)"), 12)
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("button", name="Metadata").click()
    leads_to(page.get_by_role("button", name="=false"), 2, 1)


def test_five_clicks_tell_why_the_bill_doubled_on_tuesday(visit, shared_uri):
    spanloom.set_tracking_uri(shared_uri)
    runpy.run_path(str(EXAMPLE))["fill"](days=8)
    tuesday, next_dearest, *_ = cli_json("cost", "--by=day")
    day = datetime.fromisoformat(tuesday["key"])
    assert day.strftime("%A") == "Tuesday"
    assert tuesday["cost_usd"] > 1.8 * next_dearest["cost_usd"]
    page = visit(shared_uri, timezone_id=None)
    page.get_by_role("link", name="Overview").click()
    page.get_by_role("button", name="user", exact=True).click()
    expect(page.get_by_role("table", name="Spend by user")).to_be_visible()
    parts = page.locator(".large a[data-series]:not([data-series=rest])")
    heights = parts.evaluate_all("parts => parts.map(part => part.offsetHeight)")
    tallest = parts.nth(heights.index(max(heights)))
    expect(tallest).to_contain_text(f"customer-23, Tue, {day:%b} {day.day}")
    tallest.click()
    expect(page.locator("tbody tr").first).to_contain_text("loop")
    page.locator("tbody .what a").first.click()
    expect(page.get_by_role("link", name="User customer-23")).to_be_visible()
    expect(page.locator(".findings")).to_contain_text("track_parcel was called 24 times")


@pytest.mark.parametrize(
    ("since", "until", "zone", "hours"),
    [
        ("2026-10-22T22:00Z", "2026-10-28T23:00Z", "Europe/Oslo", [24, 24, 25, 24, 24, 24]),
        ("2026-10-24T10:30Z", "2026-10-25T02:00Z", "Europe/Oslo", [0.5, *[1] * 15]),
        ("2026-01-01T00:00Z", "2026-01-07T00:00Z", "Renamed/Zone", [18.5, *[24] * 5, 5.5]),
    ],
)
def test_bars_follow_the_readers_clock(since, until, zone, hours):
    since, until = map(datetime.fromisoformat, (since, until))
    query = RunQuery(since=since, until=until)
    view = screen_view(spanloom.MemorySink(), "overview", query, {"zone": zone, "offset": "+05:30"})
    lengths = [end - start for start, end in itertools.pairwise([*view.starts, until])]
    assert [length / timedelta(hours=1) for length in lengths] == hours

"""The overview says what the commands say, and each figure leads to its runs."""

import functools
import itertools
import re
import runpy
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from msgspec import structs
from playwright.sync_api import expect

import spanloom
from spanloom._schema.budgets import BudgetReport, Limits, Spending
from spanloom.stores import RunQuery, open_store, score_event
from spanloom.viewer import screen_view
from support.cli import cli, cli_json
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
            model=("gpt-5", "m1", "claude-sonnet-4-5")[number % 3],
            user_id=f"u{number % 12}" if number % 5 else None,
            tags=["beta"] * (number % 4 > 0),
            release=f"v{hours // 60:.0f}" if number % 11 else None,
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
    cases += [("agent", {"model": "m1"}), ("node", {"project": "bank"})]
    cases += [("provider", {}), ("release", {"project": "shop"})]
    with serving_store(uri) as url:
        for by, more in cases:
            asked = {"since": since, "by": by, "zone": ZONE} | more
            view = httpx.get(f"{url}/api/ui/screens/overview", params=asked).json()
            flags = ["--uri", uri, "--since=7d", *(f"--{k}={v}" for k, v in more.items())]
            runs = cli_json("runs", "--limit=100", *flags)
            rows = cli_json("cost", f"--by={by}", "--compare", *flags)
            days = cli_json("cost", "--by=day", f"--tz={ZONE}", *flags)
            check_totals(view, runs, rows)
            check_spend(view, [row for row in rows if row["calls"]], days)
            check_scores(view, runs)
            check_releases(view, cli_json("cost", "--by=release", "--by=project", *flags))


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
    if view["by"] in ("project", "user", "release"):
        failed = [line["total"]["errors"] for line in [*view["spend"], view["others"]] if line]
        assert failed[:8] == [row["failed_runs"] for row in rows[:8]]
        assert sum(failed) == sum(row["failed_runs"] for row in rows)


def check_releases(view, rows):
    shown = {
        (release["name"], release["project"]): (
            release["runs"],
            release["failed_runs"],
            release["usd_per_run"],
            {name: score["mean"] for name, score in release["scores"].items()},
        )
        for release in view["releases"]["rows"]
    }
    assert shown
    assert shown == {
        tuple(row["key"]): (row["runs"], row["failed_runs"], row["cost_per_run"], row["scores"])
        for row in rows
        if row["key"][0]
    }


def check_scores(view, runs):
    numbers = [int(run["id"], 16) for run in runs]
    fit, thumb = view["scores"]
    assert fit["summary"] == f"mean {sum(numbers) / len(runs) / 100:.3g} of {len(runs)} scores"
    counts = {each["filter"]: sum(filter(None, each["points"])) for each in thumb["series"]}
    down = sum(number % 3 == 0 for number in numbers)
    assert counts == {"thumb=true": len(runs) - down, "thumb=false": down}


def card_of(page, name):
    return page.get_by_role("region", name=name, exact=True)


def test_each_kind_of_figure_leads_to_its_runs(visit):
    put(None, *two_weeks())
    page = visit()
    page.goto(f"{page.url}#page=overview&since=7d&by=user&project=shop")

    card = functools.partial(card_of, page)

    def count(*flags):
        return len(cli_json("runs", "--limit=100", "--project=shop", "--since=7d", *flags))

    users = {
        row["key"]: row["runs"]
        for row in cli_json("cost", "--by=user", "--since=7d", "--project=shop")
    }
    bar = card("Model calls over time").locator("a[data-series]").nth(2)
    errors = count("--status=error")
    failures = page.locator(".ranking tr:not(:has-text('(')) .failures").first
    user = failures.locator("xpath=ancestor::tr/td[1]").text_content()
    for link, runs in (
        (card("Failed runs").get_by_role("link").first, errors + count("--status=lost")),
        (card("Runs").get_by_role("link").last, count("--since=14d") - count()),
        (page.get_by_role("link", name="(no user)", exact=True), users[None]),
        (card("Tools that fail most").get_by_role("link"), errors),
        (card("Most frequent errors").get_by_role("link", name="lost"), count("--status=lost")),
        (failures, count("--status=failed", f"--user={user}")),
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
    leads_to(page.locator(".ranking .swatch a").nth(1), 11)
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


def test_no_failure_is_hidden_and_scores_read_as_they_were_meant(visit):
    def stopped_in_a_node(number):
        root, _, tool = plain_run(number, project="bank", status="error")
        node = structs.replace(tool.span, kind="node", name="check")
        return [root, structs.replace(tool, span=node)]

    put(None, *map(plain_run, (1, 2, 3, 4)), plain_run(5, status="lost"))
    put(None, *map(stopped_in_a_node, (6, 7)))
    scores = [(1, "thumb", True), (2, "thumb", 0), (3, "thumb", 1), (1, "words", 1234)]
    scores += [(2, "tone", "warm")]
    put(None, [score_event(f"{number:032x}", *score) for number, *score in scores])
    page = visit()
    page.goto(f"{page.url}#page=overview&by=node")
    last_row = page.locator(".ranking tbody tr").last.locator("td")
    expect(last_row).to_have_text(["check", "0", "2", "$0.00", "0%"])
    page.get_by_role("button", name="project", exact=True).click()
    expect(last_row).to_have_text(["bank", "0", "2", "$0.00", "0%"])
    assert cli_json("cost", "--by=project")[-1]["failed_runs"] == 2

    expect(card_of(page, "Score: thumb over time")).to_contain_text("2 of 3 true")
    expect(card_of(page, "Score: words over time")).to_contain_text("mean 1,234 of 1 score")
    assert "1,234" in cli("cost").out
    for name, numbers in ("thumb", [3, 2, 1]), ("tone", [2]):
        column = card_of(page, f"Score: {name} over time").locator(".slot:has([data-series]) a")
        column.first.press("Enter")
        expect(page.locator("tbody .what a")).to_have_text([f"run {n}" for n in numbers])
        page.go_back()

    page.goto(f"{page.url.partition('#')[0]}#page=overview&project=shop")
    expect(card_of(page, "Most frequent errors")).to_contain_text("1 run lost")
    expect(page.get_by_text("No errors.")).to_have_count(0)


def test_one_click_leads_from_a_worse_release_to_its_badly_scored_runs(visit):
    # The first release began before the period, and the last is no deploy.
    ages = {"v1": [500, 100, 90], "v2": [50, 40, 30, 20], "judges": [10]}
    runs = [(release, hours) for release in ages for hours in ages[release]]
    for number, (release, hours) in enumerate(runs, 1):
        is_good = number not in (5, 6, 7)
        put(None, plain_run(number, hours, release=release, user_id=f"u{number}"))
        scores = [("thumb", is_good), ("fit", 0.9 if is_good else 0.1)]
        put(None, [score_event(f"{number:032x}", *score) for score in scores])
    page = visit()
    page.get_by_role("link", name="Overview").click()
    rows = card_of(page, "Releases").locator("tbody tr")
    expect(rows.locator("th")).to_have_text(["v2", "v1"])
    expect(rows.first.locator("[data-worse=true]")).to_have_text(["↓ 67%", "↓ 75%"])
    expect(rows.first).to_be_in_viewport()
    for name in "3 false", "below 0.9":
        rows.first.get_by_role("link", name=name).click()
        expect(page.locator("tbody .what a")).to_have_text(["run 7", "run 6", "run 5"])
        assert "release=v2" in page.url
        page.go_back()

    # A filter moves no mark: it stays in the bar of the release's very first run.
    page.goto(f"{page.url}&user=u7")
    expect(rows).to_have_count(1)
    for chart in "Spend", "Runs", "Score: thumb":
        expect(card_of(page, f"{chart} over time").locator(".deploy")).to_have_text(["v2"])
    day = spanloom.get_run(f"{4:032x}").started_at
    bar = page.locator(".large .slot", has_text=f"{day:%a, %b} {day.day}:").bounding_box()
    mark = page.locator(".large .deploy").bounding_box()
    assert bar["x"] - 1 <= mark["x"] <= bar["x"] + bar["width"] + 1


RULES = """tool.spanloom.alerts = [
    { name = "shop's", metric = "cost", window = "2h", above = 1, where = { project = "shop" } },
    { name = "each", metric = "cost", window = "2h", above = 1, by = "project" },
    { name = "anyone", metric = "cost", window = "2h", above = 6, by = "user" },
]"""


def spend(project, key, usd, calls=None):
    report = BudgetReport(
        project=project,
        key_hash=key.encode().hex().ljust(32, "0"),
        per="day",
        ends_at=datetime.now(UTC) + timedelta(hours=1),
        limits=Limits(usd=5, calls=calls),
        share="b" * 16,
        number=1,
        is_known=False,
        spent=Spending(usd),
        key=key,
    )
    with open_store(None) as store:
        store.spend([report])


def test_alerts_and_budgets_equal_the_commands_and_stay_in_their_project(visit, monkeypatch):
    put(None, plain_run(1, usd=5, user_id="ann"), plain_run(2, usd=7, project="bank", user_id="bo"))
    spend("shop", "user:<b>ann", 4.999, calls=9)
    spend("shop", "team", 1)
    spend("bank", "user:bo", 7)
    Path("rules.toml").write_text(RULES)
    alerts = cli_json("alerts", "--rules=rules.toml")
    page = visit()
    page.get_by_role("link", name="Overview").click()
    shown = card_of(page, "Alerts").get_by_role("listitem")
    expect(shown).to_have_count(4)
    for alert in alerts:
        expect(shown.filter(has_text=alert["title"])).to_contain_text(alert["message"][:-1])
    budgets = card_of(page, "Budgets").get_by_role("listitem")
    expect(budgets.locator("b")).to_have_text(re.findall(r"\d+%", cli("budgets").out))
    expect(budgets.nth(1)).to_contain_text("user:<b>ann shop $4.999 of $5.00, 0 of 9 calls per day")
    page.get_by_role("link", name="anyone: user bo").click()
    expect(page.locator("tbody .what a")).to_have_text(["run 2"])

    key = cli_json("keys", "create", "--project=shop", "--role=read")["key"]
    with serving_store("spanloom.db", auth=True) as url:
        headers = {"Authorization": f"Bearer {key}"}
        get = functools.partial(httpx.get, headers=headers)
        own = get(f"{url}/api/ui/screens/alerts").json()
        assert {row["title"] for row in own["rows"]} == {"shop's", "each: project shop"}
        assert own["count"] == 2
        own = get(f"{url}/api/ui/screens/overview").json()["budgets"]
        assert [(row["key"], row["used"]) for row in own["rows"]] == [
            (row["key"], row["used"]) for row in cli_json("budgets", "--project=shop")
        ]
        assert own["count"] == 2
        for screen in "alerts", "overview":
            assert get(f"{url}/api/ui/screens/{screen}?project=bank").status_code == 403

    # Without the plug-in, a request for alerts would fail, and so would this page.
    monkeypatch.setattr("spanloom._viewer.screens.extensions", lambda adapter: [])
    page.go_back()
    with page.expect_response("**/screens/offered*"):
        page.reload()
    expect(budgets).to_have_count(3)
    expect(card_of(page, "Alerts")).to_have_count(0)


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

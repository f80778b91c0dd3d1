"""`runs`, `spans`, `cost` and `delete`, over many runs."""

import csv
import io
import json
import re
import subprocess
import time
from contextlib import redirect_stdout
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from msgspec import structs

import spanloom
from spanloom import Error, Span, SpanEnd, Usage
from spanloom._cli import main
from spanloom._schema.events import RunInfo
from spanloom._stores.sql import index
from spanloom.adapter import open_span
from spanloom.stores import RunQuery, open_store, score_event
from spanloom.testing._samples import sample_run
from support.cli import cli, cli_json
from support.plain_runs import plain_run, put
from support.processes import command
from support.runs import stored_bytes
from support.server import serving_store

NOW = datetime.now(UTC)


def run_of(number, at=NOW, project="shop", tokens=1000, result="ok", failures=0, **labels):
    """An agent with a model call at a dollar for 1,000 tokens, and some calls of a tool."""
    root = Span(id="a" * 16, kind="agent", name="desk", status="ok", started_at=at, duration_ms=9)
    child = structs.replace(root, parent_id=root.id, duration_ms=number)
    call = structs.replace(child, id="b" * 16, kind="model", name="m", model="m")
    call.usage, call.cost_usd = Usage(tokens, 0), tokens / 1000
    tool = structs.replace(child, id="c" * 16, kind="tool", name="=look", input="x", output=result)
    failed = structs.replace(tool, status="error", error=Error("KeyError", "id", "Traceback"))
    spans = [root, call, tool]
    for n in range(1, failures + 1):
        spans.append(structs.replace(failed, id=f"{n:016x}", started_at=at + timedelta(seconds=n)))
    info, ids = RunInfo(**labels), {"run_id": f"{number:032x}", "project": project}
    return [SpanEnd(span=s, run=info if s is root else None, **ids) for s in spans]


def store(*runs, uri=None):
    with open_store(uri) as opened:
        opened.emit([event for run in runs for event in run])


def numbers(*arguments):
    return [int(run["id"], 16) for run in cli_json("runs", *arguments)]


def table(*arguments):
    return [re.sub(" +", " ", line) for line in cli(*arguments).out.splitlines()]


@pytest.fixture
def three():
    store(
        run_of(1, tokens=3000, user_id="ann", tags=["beta", "eu"], metadata={"plan": "a=b"}),
        run_of(2, user_id="bob", tags=["beta"], metadata={"seats": 3}, failures=3),
        run_of(3, project="bank", tokens=2000, user_id="ann", result="Ann's secret"),
    )


@pytest.fixture
def in_kolkata(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "IST-5:30")
        time.tzset()
        yield
    time.tzset()


def test_filters_combine_and_sorting_covers_the_store(three):
    assert numbers("--user=ann", "--sort=cost") == [1, 3]
    assert numbers("--tag=beta", "--tag=eu") == numbers("--meta", "plan=a=b") == [1]
    assert numbers("--meta=seats=3", "--model=m", "--tool", "=look") == [2]
    assert numbers("--min-cost=2") == numbers("--min-cost=2", f"--limit={10**30}") == [3, 1]
    assert cli_json("cost", f"--limit={10**30}") == cli_json("cost")
    assert numbers("--sort=tokens", "--limit=1") == [1]
    [found] = spanloom.search_runs(user_id="bob", tags="beta", metadata={"seats": 3}, min_cost=1)
    assert (found.user_id, found.metadata) == ("bob", {"seats": 3})


def test_a_running_run_is_sorted_by_its_time_so_far(monkeypatch):
    monkeypatch.setattr("spanloom._queries.search._PAGE", 1)
    put(None, plain_run(1, ms=1e9), plain_run(2, ms=0.002), plain_run(3, ms=0.001))
    root = open_span("agent", "waiting")
    spanloom.flush()
    order = ["run 1", "waiting", "run 2", "run 3"]
    assert [run["name"] for run in cli_json("runs", "--sort=duration")] == order
    for limit in range(5):
        found = spanloom.search_runs(sort="duration", limit=limit)
        assert [run.name for run in found] == order[:limit]
    root.end()


@pytest.mark.slow
def test_a_server_refuses_a_reversed_period():
    period = {"since": "2026-02-01T00:00Z", "until": "2026-01-01", "by": "project"}
    with serving_store() as url:
        for route in "runs", "spans", "costs", "aggregates":
            answer = httpx.get(f"{url}/api/{route}", params=period)
            assert answer.status_code == 400
            assert "must end after it begins" in answer.text


def test_spans_across_runs(three):
    slowest = cli_json("spans", "--kind=model", "--sort=duration", "--user=ann")
    assert [(int(s["run_id"], 16), s["cost_usd"]) for s in slowest] == [(3, 2), (1, 3)]
    failed = spanloom.search_spans(kind="tool", status="error", run_status="ok")
    assert [(s.name, s.error) for s in failed] == [("=look", Error("KeyError", "id"))] * 3
    assert table("spans", "--span-status=error")[1].endswith("=look error 2.0 ms KeyError: id")
    assert "secret" not in cli("spans", "--json").out


def test_lists_go_page_by_page(three, monkeypatch):
    whole = cli("spans", "--json").out, cli("runs", "--csv", "--sort=cost").out
    monkeypatch.setattr("spanloom._queries.search._PAGE", 1)
    assert (cli("spans", "--json").out, cli("runs", "--csv", "--sort=cost").out) == whole
    assert cli("runs", "--json", "--user=nobody").out == "[]\n"


def test_csv_has_plain_columns_and_no_formula(three):
    [run] = csv.DictReader(io.StringIO(cli("runs", "--csv", "--user=bob").out))
    assert (run["input_tokens"], run["cost_usd"], run["error_count"]) == ("1000", "1.0", "3")
    assert (json.loads(run["metadata"]), datetime.fromisoformat(run["started_at"])) == (
        {"seats": 3},
        NOW,
    )
    spans = list(csv.DictReader(io.StringIO(cli("spans", "--csv", "--span-status=error").out)))
    assert {(s["name"], s["error_type"], s["cost_usd"]) for s in spans} == {
        ("'=look", "KeyError", "")
    }
    # A quoted empty cell is text to Polars.
    assert ',"",' not in cli("spans", "--csv").out


def test_cost_by_label_counts_runs_and_keeps_the_whole_total(three):
    rows = cli_json("cost", "--by=user")
    assert [(r["key"], r["runs"], r["cost_per_run"]) for r in rows] == [
        ("ann", 2, 2.5),
        ("bob", 1, 1),
    ]
    lines = table("cost", "--by=user", "--limit=1")
    assert lines[2:4] == [
        "total of 3 runs 3 6,000 0 $6.00 $2.00",
        "These are the most expensive 1; the total covers all.",
    ]
    assert [(r["key"], r["cost_usd"]) for r in cli_json("cost", "--by=tag")] == [
        ("beta", 4),
        ("eu", 3),
        (None, 2),
    ]
    assert [r["key"] for r in cli_json("cost", "--by=meta.seats")] == [None, "3"]


@pytest.mark.slow
def test_a_run_that_swallowed_errors_says_so_in_a_fixed_number_of_requests(three, monkeypatch):
    local = table("runs")
    assert " ok 3 errors, retries " in local[2]
    paths, send = [], httpx.Client.send
    monkeypatch.setattr(
        httpx.Client, "send", lambda *a, **k: paths.append(a[1].url.path) or send(*a, **k)
    )
    with serving_store("spanloom.db") as url:
        assert table("runs", "--uri", url) == local
        assert table("cost", "--uri", url) == table("cost")
    assert paths == ["/api/runs", "/api/findings", "/api/sums"]


@pytest.mark.slow
def test_one_id_in_two_projects_is_two_sessions():
    store(run_of(1, session_id="s1", tokens=2000), run_of(2, project="bank", session_id="s1"))
    assert [line[:9] for line in table("cost", "--by=session")[1:3]] == ["s1 shop 1", "s1 bank 1"]
    with serving_store("spanloom.db") as url:
        sessions = httpx.get(f"{url}/api/aggregates?by=session").json()
    assert {(s["key"], s["project"]) for s in sessions} == {("s1", "shop"), ("s1", "bank")}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["runs.db", "runs.jsonl", "http"])
def test_days_are_local_in_filters_and_in_rows(in_kolkata, source):
    half_past_midnight = datetime(2026, 1, 30, 19, tzinfo=UTC)
    with serving_store() as url:
        store(run_of(1, half_past_midnight), uri=(uri := url if source == "http" else source))

        def days(*arguments):
            return [row["key"] for row in cli_json("cost", "--by=day", "--uri", uri, *arguments)]

        assert days("--since=2026-01-31") == ["2026-01-31"]
        assert (days("--tz=UTC"), days("--since=2026-01-31", "--tz=UTC")) == (["2026-01-30"], [])
        assert days("--since=2026-01-31", "--tz=+05:00") == ["2026-01-31"]
        assert "2026-01-30 20:00:00" in cli("runs", "--tz=Europe/Oslo", "--uri", uri).out


@pytest.mark.parametrize("source", ["runs.db", "runs.jsonl"])
@pytest.mark.parametrize("zone", ["+05:00", "America/Lima", "local"])
def test_a_time_at_the_calendars_end_has_a_day_too(in_kolkata, source, zone):
    store(run_of(1, datetime(9999, 12, 31, 23, tzinfo=UTC)), uri=source)
    rows = cli_json("cost", "--by=day", f"--tz={zone}", "--uri", source)
    assert [row["key"] for row in rows] == ["9999-12-31"]


def test_compare_shows_that_the_calls_grew_and_not_the_runs():
    earlier, later = NOW - timedelta(days=8), NOW - timedelta(days=1)
    store(
        *(run_of(n, earlier, user_id="ann") for n in (1, 2)),
        *(run_of(n, later, tokens=1280, user_id="ann") for n in (3, 4)),
        run_of(5, earlier, user_id="gone"),
        run_of(6, NOW - timedelta(days=15), user_id="ann"),
    )
    compared = "cost", "--since=7d", "--compare"
    assert table(*compared, "--by=user")[:4] == [
        "user change cost before runs before per run before tokens a call before",
        "ann +28% $2.56 $2.00 2 2 $1.28 $1.00 1,280 1,000",
        "gone -100% $0.00 $1.00 0 1 $1.00 1,000",
        "total of 2 runs -15% $2.56 $3.00 2 3 $1.28 $1.00 1,280 1,000",
    ]
    [day] = cli_json(*compared, "--by=day", "--tz=UTC")
    assert (day["previous"]["key"], day["previous"]["cost_usd"]) == (str(earlier.date()), 3)
    [row] = csv.DictReader(io.StringIO(cli(*compared, "--csv").out))
    assert (row["runs"], row["previous_runs"]) == ("2", "3")


def test_the_day_before_is_a_whole_day_when_the_clocks_change():
    period = "--since=2026-03-30", "--until=2026-03-31", "--tz=Europe/Oslo"
    store(run_of(1))
    told = cli("cost", "--compare", "--json", *period).err
    assert "from 2026-03-29 00:00:00 to 2026-03-30 00:00:00" in told


def test_deleting_a_user_erases_their_runs_alone(three):
    assert len(cli_json("delete", "--user=ann", "--project=bank", "--dry-run")) == 1
    assert cli("delete", "--user=ann").out.endswith("Deleted 2 runs.\n")
    assert (numbers(), b"ann" in stored_bytes().lower()) == ([2], False)


@pytest.mark.slow
def test_a_run_that_is_killed_after_a_sum_has_seen_it_counts_as_failed(shared_uri, monkeypatch):
    monkeypatch.setattr(index, "_QUIET_SECONDS", 0)
    program = f"""
        import sys, spanloom
        spanloom.set_tracking_uri({shared_uri!r})
        with spanloom.start_run("job"):
            print(spanloom.flush(60), flush=True)
            sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command(program), **pipes) as app, open_store(shared_uri) as opened:
        app.stdout.readline()
        assert [each.errors for each in opened.aggregate("project")] == [0]
        app.kill()
        app.wait()
        assert [each.errors for each in opened.aggregate("project")] == [1]


TEXTS = [
    "un café crème",
    json.dumps({"note": "환불을 원합니다\nSoon 🙂"}),
    "our Refund\npolicy",
    "a policy, and a refund",
    json.dumps(json.dumps({"city": "Łódź"})),
    "रिफंड कब मिलेगा",
    "東京都の返金",
    "都と京",
    "customer-23 lost a parcel",
    "customer-7 lost parcel 23",
    "customer-230",
]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["runs.db", "runs.jsonl", "postgresql"])
def test_search_in_any_script(source, request):
    uri = request.getfixturevalue("postgres").new_database() if source == "postgresql" else source
    store(*(run_of(n, result=text) for n, text in enumerate(TEXTS)), uri=uri)
    expected = {
        "cafe CRÈME": [0],
        "환불": [1],
        "soon": [1],
        "$": [],
        '"refund policy"': [2],
        "“refund policy”": [2],
        "refund policy": [3, 2],
        "lodz": [4],
        "रिफंड": [5],
        "फंड": [],
        "京都": [6],
        "customer-23": [10, 8],
        "customer-23 parcel": [8],
        '"customer-23"': [8],
        '"custom"': [],
        "customer 23": [10, 9, 8],
    }
    with open_store(uri) as opened:
        found = {w: [int(r.id, 16) for r in opened.search(RunQuery(words=w))] for w in expected}
    assert found == expected
    for text, number in ("CAFE cr", 0), ("환불을 원", 1), ("lodz", 4), ("🙂", 1):
        assert numbers("--text", text, "--uri", uri) == [number]


def test_scrub_takes_the_text_as_it_is_spelled_also_from_labels():
    store(run_of(1, user_id="Zoë", metadata={"who": "Zoë"}), run_of(2, result="Zoe"))
    assert len(cli_json("scrub", "--match", "zoë")) == 1
    assert "zoë".encode() not in stored_bytes().lower()
    assert numbers("--text=zoe") == [2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("runs --meta plan", "KEY=VALUE"),
        ("runs --min-cost nan", "number of dollars"),
        ("runs --tz Mars/Olympus", "unknown time zone"),
        ("runs --user \udcff", "not valid UTF-8"),
        ("cost --by meta.\udcff", "not valid UTF-8"),
        ("runs --csv --json", "not both"),
        ("spans --span-status fine", "unknown status"),
        ("cost --by meta.", "cannot group by"),
        ("cost --compare", "needs a period"),
        ("delete", "say what to delete"),
        ("delete --user=", "say what to delete"),
        ("delete last --user ann", "say what to delete"),
    ],
)
def test_wrong_input_is_named(arguments, cause):
    store(sample_run())
    result = cli(*arguments.split())
    assert (result.status, cause in result.err, numbers()) == (2, True, [1])


@pytest.mark.slow
def test_the_server_names_wrong_input():
    paths = "runs?before=x", "runs?before=2026-01-01,%00", "spans?before=[1]", "runs?meta=a"
    with serving_store() as url:
        for path in *paths, "costs?by=colour", "costs?by=day&tz=../x":
            assert httpx.get(f"{url}/api/{path}").status_code == 400, path


def test_csv_is_utf_8_whatever_the_code_page():
    with spanloom.start_run("注文", user_id="Zoë"):
        pass
    with open("runs.csv", "w", encoding="cp1252", errors="replace") as file, redirect_stdout(file):
        main.run(["runs", "--csv"])
    [row] = csv.DictReader(Path("runs.csv").read_text("utf-8").splitlines())
    assert (row["name"], row["user_id"]) == ("注文", "Zoë")


@pytest.fixture(params=["file", "server"])
def releases(request):
    """The options for a store with two runs of v1, of which one failed, and one of v2."""
    runs = [run_of(1, release="v1"), run_of(2, release="v1"), run_of(3, tokens=500, release="v2")]
    runs[1][0].span.status = "error"
    scores = [score_event(f"{n:032x}", "correct", n == 1) for n in (1, 2)]
    store(*runs, scores, run_of(4, at=NOW - timedelta(days=9), tokens=1))
    if request.param == "file":
        yield []
    else:
        with serving_store(spanloom.get_tracking_uri()) as url:
            yield ["--uri", url]


def test_releases_are_compared_by_cost_failures_and_scores(releases):
    rows = cli_json("cost", "--by=release", *releases)
    assert [(r["key"], r["cost_usd"], r["failed_runs"], r["scores"]) for r in rows] == [
        ("v1", 2, 1, {"correct": 0.5}),
        ("v2", 0.5, 0, {}),
        (None, 0.001, 0, {}),
    ]
    assert sorted(numbers("--release=v1", *releases)) == [1, 2]
    assert numbers("--status=failed", *releases) == [2]
    pairs = "cost", "--by=release", "--by=model", "--since=7d", *releases
    assert [row["key"] for row in cli_json(*pairs)] == [["v1", "m"], ["v2", "m"]]
    assert [line.split()[:3] for line in table(*pairs)[:2]] == [
        ["release", "model", "runs"],
        ["v1", "m", "2"],
    ]
    first, _ = csv.DictReader(io.StringIO(cli(*pairs, "--csv").out))
    assert (first["key"], first["second_key"], first["failed_runs"]) == ("v1", "m", "1")
    compared = {tuple(r["key"]): r["previous"]["runs"] for r in cli_json(*pairs, "--compare")}
    assert compared == {("v1", "m"): 0, ("v2", "m"): 0, (None, "m"): 1}


@pytest.mark.parametrize(
    ("keys", "cause"), [("day day", "another besides day"), ("day user tag", "once or twice")]
)
def test_keys_that_make_no_pair_are_refused(keys, cause):
    result = cli("cost", *(f"--by={key}" for key in keys.split()))
    assert result.status != 0
    assert cause in result.err


def test_python_takes_the_times_and_statuses_of_the_command():
    failed = run_of(2, release="v1")
    failed[0].span.status = "error"
    store(run_of(1, at=NOW - timedelta(days=9)), failed, run_of(3))
    assert len(spanloom.search_runs(since="7d")) == 2
    assert len(spanloom.search_runs(since="2001-01-31", until="1w")) == 1
    assert [run.release for run in spanloom.search_runs(status="failed")] == ["v1"]
    assert len(spanloom.search_spans(release="v1")) == 3
    for wrong, cause in ("soon", "give an age such as 7d"), ("3M", "months as days"):
        with pytest.raises(spanloom.SettingError, match=cause):
            spanloom.search_runs(since=wrong)


@pytest.mark.slow
def test_the_api_takes_two_keys_and_refuses_a_sum_that_it_does_not_know():
    store(run_of(1, release="v1"))
    with serving_store(spanloom.get_tracking_uri()) as url:
        [row] = httpx.get(f"{url}/api/costs?by=model&by=release&release=v1").json()["rows"]
        assert row["key"] == ["m", "v1"]
        for wrong in {"figures": ["1); --"]}, {"order": "id"}, {"limit": -1}, {"zone": "Mars"}:
            assert httpx.post(f"{url}/api/sums", json=[wrong]).status_code == 400

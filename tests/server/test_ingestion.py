"""What the server takes, and what it refuses."""

import gzip
import json

import httpx
import pytest

import spanloom
from spanloom.stores import encode_batch
from spanloom.testing._samples import sample_run
from support import stories
from support.cli import cli, cli_json
from support.server import serving_store

GZIP = {"Content-Encoding": "gzip"}
START = json.loads(encode_batch(sample_run()[3:4]).splitlines()[-1])


@pytest.fixture
def url():
    with serving_store() as served:
        yield served


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    """One server for the tests that store nothing."""
    with serving_store(tmp_path_factory.mktemp("empty") / "server.db") as served:
        yield served


def lines(*objects):
    return "\n".join(map(json.dumps, objects)).encode()


def start_with(**fields):
    return START | {"span": START["span"] | {"input": None} | fields}


def doubling(levels):
    """Each text refers twice to the one before it."""
    texts = [
        {"type": "text", "hash": str(n), "body": [{"$": str(n - 1)}] * 2 if n else "x"}
        for n in range(levels)
    ]
    return lines(*texts, start_with(input={"$": str(levels - 1)}))


def test_only_the_uri_changes_for_the_app_and_the_commands(provider, url):
    spanloom.configure(sinks=[local := spanloom.MemorySink()])
    spanloom.set_tracking_uri(url)
    runs = stories.pause_and_resume(provider)
    assert runs == [spanloom.get_run(run.id, uri=local) for run in runs]
    assert httpx.get(f"{url}/api/runs/{runs[1].id}").json() == cli_json("show", "last")
    assert cli_json("cost", "--by", "node")[0]["key"] == "research"
    assert len(cli_json("scrub", "--match", "tidal")) == 2
    assert cli_json("runs", "--text", "tidal") == []
    assert cli("prune", "--keep", "1").status == 0
    assert [run.id for run in spanloom.search_runs(uri="server.db")] == [runs[1].id]


def test_reading_goes_through_every_page(url, monkeypatch):
    monkeypatch.setattr("spanloom._stores.http.store._PAGE", 2)
    spanloom.HttpSink(f"{url}/api/events").emit([e for n in range(1, 6) for e in sample_run(n)])
    for limit, expected in (None, [5, 4, 3, 2, 1]), (3, [5, 4, 3]), (0, []):
        assert [int(run.id, 16) for run in spanloom.search_runs(limit=limit, uri=url)] == expected


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (lambda: b" " * 16_000_001, {}, 413, "over 16,000,000 bytes"),
        (lambda: iter([b" " * 1_000_000] * 17), {}, 413, "over 16,000,000 bytes"),
        (lambda: gzip.compress(b" " * 70_000_000, 1), GZIP, 413, "inflates to over"),
        (lambda: b"\n" * 500_001, {}, 413, "more than 500,000 lines"),
        (lambda: b"\r" * 500_001, {}, 413, "more than 500,000 lines"),
        (lambda: doubling(40), {}, 413, "expands to more than"),
        (lambda: b"{}", GZIP, 400, "not valid gzip"),
        (lambda: b"{}", {"Content-Encoding": "br"}, 415, "must be gzip"),
        (lambda: lines(start_with()) + b"\nhello", {}, 400, "line 2: not a Spanloom event"),
        (lambda: lines(start_with(input=json.loads("[" * 200 + "]" * 200))), {}, 400, "150 deep"),
        (lambda: b'{"type":"mark","attrs":{"a":' + b"[" * 99_000, {}, 400, "nested too deeply"),
        (lambda: lines(start_with(input={"$": "ab"})), {}, 400, "no line holds the text"),
        (lambda: lines(start_with(input={"$": 1})), {}, 400, "a hash or an object"),
        (lambda: lines(start_with(started_at="2026-01-01T00:00:00")), {}, 400, "timezone"),
        (lambda: lines(start_with(started_at="9999-12-31T23:59:59Z")), {}, 400, "years"),
        (lambda: lines(start_with(duration_ms=1e300)), {}, 400, "duration_ms"),
        (lambda: lines(start_with(id="../x")), {}, 400, "span.id"),
        (lambda: lines(start_with() | {"project": "a\0"}), {}, 400, "project's name"),
        (lambda: lines(start_with() | {"version": 3}), {}, 400, "newer Spanloom"),
    ],
)
def test_a_bad_batch_is_refused_whole_with_its_cause(empty, body, headers, status, cause):
    response = httpx.post(f"{empty}/api/events", content=body(), headers=headers, timeout=60)
    assert (response.status_code, cause in response.json()["detail"]) == (status, True)
    assert spanloom.search_runs(uri=empty) == []


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:3000"}, 200),
        ({"Host": "[::1]:3000", "Origin": "http://[::1]:3000"}, 200),
        ({"Host": "rebound.test"}, 403),
        ({"Host": "127.0.0.1.rebound.test"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_keys_other_sites_are_kept_out(empty, headers, status):
    assert httpx.get(f"{empty}/api/runs", headers=headers).status_code == status
    assert httpx.post(f"{empty}/api/events", headers=headers).status_code == status


def test_the_api_describes_itself_and_is_healthy(url):
    described = httpx.get(f"{url}/api/openapi.json").json()
    answer = described["paths"]["/api/runs"]["get"]["responses"]["200"]["content"]
    assert answer["application/json"]["schema"]["$ref"] == "#/components/schemas/RunPage"
    assert "cost_usd" in described["components"]["schemas"]["RunSummary"]["properties"]
    assert httpx.get(f"{url}/api/health").json() == {"status": "ok"}


def test_a_taken_port_is_one_clear_line(url):
    assert "give another --host or --port" in cli("ui", "--port", url.rpartition(":")[2]).err

"""A month's reports, fetched from a mock of each provider's admin API."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from spanloom import Billing, Usage
from spanloom.adapter import open_span
from support.cli import cli
from support.server import serving

KEY = "sk-admin-made-up-for-this-test"
FIRST = datetime(2026, 11, 1, tzinfo=UTC)
RESULTS = {
    "v1/organization/costs": {"amount": {"value": 0.125, "currency": "usd"}, "line_item": "gpt-5"},
    "v1/organization/usage/completions": {"model": "gpt-5", "input_tokens": 100_000},
    "v1/organizations/cost_report": {"amount": "50", "currency": "USD", "model": "claude-opus-5"},
    "v1/organizations/usage_report/messages": {
        "model": "claude-opus-5",
        "uncached_input_tokens": 100_000,
    },
}


@pytest.fixture(scope="module")
def running_api():
    app = FastAPI()

    @app.get("/{path:path}")
    def report(path: str, request: Request, page: int = 0):
        app.state.requests.append(request)
        if app.state.failures:
            return JSONResponse({"error": f"no: {KEY}"}, app.state.failures.pop(0))
        buckets = []
        for number in range(page, min(page + 16, 30)):
            start = FIRST + timedelta(days=number)
            end = start + timedelta(days=1)
            bucket = {"start_time": int(start.timestamp()), "end_time": int(end.timestamp())}
            if "organizations" in path:
                bucket = {"starting_at": start.isoformat(), "ending_at": end.isoformat()}
            buckets.append(bucket | {"results": [RESULTS[path]] if number in (2, 29) else []})
        return {"data": buckets, "has_more": not page, "next_page": None if page else "16"}

    with serving(app) as url:
        app.state.url = url
        yield app.state


@pytest.fixture
def api(running_api, monkeypatch):
    running_api.requests = []
    running_api.failures = []
    monkeypatch.setenv("OPENAI_BASE_URL", f"{running_api.url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", running_api.url)
    monkeypatch.setenv("OPENAI_ADMIN_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_ADMIN_KEY", KEY)
    monkeypatch.setattr("spanloom_reconcile._admin_api._PAUSES", (0, 0, 0))
    return running_api


@pytest.mark.parametrize(
    ("provider", "model", "usd", "header", "period"),
    [
        ("openai", "gpt-5", 0.125, "authorization", {"end_time": "1796083200"}),
        ("anthropic", "claude-opus-5", 0.5, "x-api-key", {"ending_at": "2026-12-01T00:00:00Z"}),
    ],
)
def test_a_month_is_fetched_with_paging_and_retries(api, provider, model, usd, header, period):
    call = open_span("model", model, started_at=FIRST + timedelta(days=2))
    call.end(model=model, usage=Usage(100_000), billing=Billing(host=f"api.{provider}.com"))
    api.failures = [429, 503]
    done = cli("reconcile", "--provider", provider, "--month", "2026-11", "--json")
    rows = json.loads(done.out)["rows"]
    assert [(r["day"], r["billed_usd"], r["recorded_usd"], r["cause"]) for r in rows] == [
        ("2026-11-03", usd, usd, None),
        ("2026-11-30", usd, 0, "tokens never seen"),
    ]
    assert len(api.requests) == 6
    for request in api.requests:
        assert request.headers[header].endswith(KEY)
        assert period.items() <= dict(request.query_params).items()


@pytest.mark.parametrize(
    ("failures", "named"),
    [([401], "must be an admin key"), ([400], "was 400"), ([500] * 4, "was 500")],
)
def test_a_failure_is_named_without_the_key(api, failures, named):
    api.failures = list(failures)
    done = cli("reconcile", "--provider", "openai", "--month", "2026-11")
    assert (done.status, len(api.requests)) == (2, len(failures))
    assert named in done.err
    assert KEY not in done.err


def test_what_is_missing_is_named_before_any_request(api, monkeypatch):
    assert "such as 2026-11" in cli("reconcile", "--provider=openai", "--month=November").err
    assert "has ended yet" in cli("reconcile", "--provider=openai", "--month=9999-12").err
    assert "--provider and --month" in cli("reconcile", "--provider=openai").err
    monkeypatch.delenv("OPENAI_ADMIN_KEY")
    assert "set OPENAI_ADMIN_KEY" in cli("reconcile", "--provider=openai", "--month=2026-11").err
    assert api.requests == []

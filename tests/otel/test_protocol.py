"""`POST /v1/traces` against the OTLP/HTTP specification."""

import base64
import gzip
import json

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

import spanloom
from spanloom.stores import SqlStore
from support.cli import cli_json
from support.otel import TRACE, as_protobuf, chat, client_of, otlp_span, request, tracer_provider
from support.runs import all_runs, assert_tree, only_run
from support.server import serving_store

pytestmark = pytest.mark.slow

JSON, PROTOBUF = "application/json", "application/x-protobuf"
SPANS = otlp_span(1, name="GET /"), otlp_span(2, 1, attributes=chat())
encodings = pytest.mark.parametrize("media_type", [JSON, PROTOBUF])


def post(client, body, media_type=JSON, **headers):
    if isinstance(body, dict):
        body = as_protobuf(body) if media_type == PROTOBUF else json.dumps(body).encode()
    if headers.pop("zipped", False):
        body, headers["Content-Encoding"] = gzip.compress(body, 1), "gzip"
    return client.post("/v1/traces", content=body, headers={"Content-Type": media_type} | headers)


def refusal(answer):
    is_binary = answer.headers["content-type"] == PROTOBUF
    message = Status.FromString(answer.content).message if is_binary else answer.json()["message"]
    return answer.status_code, message


@encodings
@pytest.mark.parametrize("zipped", [False, True])
def test_a_request_is_stored_once_and_answered_in_its_own_encoding(server, media_type, zipped):
    for _ in range(2):
        answer = post(server, request(*SPANS), media_type, zipped=zipped)
        assert (answer.status_code, answer.headers["content-type"]) == (200, media_type)
        assert answer.content == (b"{}" if media_type == JSON else b"")
    assert_tree(run := only_run(), "custom GET /\n  model gpt-5")
    assert (run.id, run.cost_usd, run.duration_ms) == (TRACE, 0.00225, 59_000)


def test_json_in_each_form_that_the_specification_allows(server):
    loose = otlp_span(1, traceId=TRACE.upper(), unknownField=1, events=None, status={"code": 2})
    loose |= {key: int(loose[key]) for key in ("startTimeUnixNano", "endTimeUnixNano")}
    loose["attributes"] = [
        {"key": "n", "value": {"intValue": 7}},
        {"key": "ratio", "value": {"doubleValue": "NaN"}},
        {"key": "nothing", "value": {}},
        {"key": "cut", "value": {"stringValue": "half an emoji \ud83d"}},
    ]
    assert post(server, request(loose), "application/json; charset=utf-8").json() == {}
    run = only_run()
    assert (run.id, run.status) == (TRACE, "error")
    assert run.spans[0].attrs == {"n": 7, "ratio": "nan", "nothing": None, "cut": "half an emoji ?"}


@encodings
def test_an_empty_request_succeeds(server, media_type):
    assert post(server, b"{}" if media_type == JSON else b"", media_type).status_code == 200
    assert not all_runs()


@encodings
def test_bad_spans_are_counted_and_the_rest_is_kept(server, media_type):
    bad = otlp_span(3, 1, traceId="00" * 16), otlp_span(4, 1, startTimeUnixNano="1780000000")
    answer = post(server, request(*SPANS, *bad), media_type)
    if media_type == JSON:
        count, message = answer.json()["partialSuccess"].values()
    else:
        told = ExportTraceServiceResponse.FromString(answer.content).partial_success
        count, message = told.rejected_spans, told.error_message
    assert (answer.status_code, int(count), only_run().span_count) == (200, 2, 2)
    assert "1 with a trace id" in message
    assert "1 with a time that is not in nanoseconds" in message


@pytest.mark.parametrize(
    ("body", "media_type", "headers", "status", "cause"),
    [
        (b"{", JSON, {}, 400, "in JSON"),
        (b'{"resourceSpans": 1}', JSON, {}, 400, "resourceSpans"),
        (b"\xff\xff", PROTOBUF, {}, 400, "in protobuf"),
        (b"{}", JSON, {"Content-Encoding": "gzip"}, 400, "not valid gzip"),
        (b"{}", JSON, {"Content-Encoding": "br"}, 415, "gzip"),
        (b"{}", "text/plain", {}, 415, "Content-Type"),
        (b"{}", JSON, {"Origin": "https://elsewhere.example"}, 403, "another site"),
    ],
)
def test_a_refusal_names_its_cause(server, body, media_type, headers, status, cause):
    found, message = refusal(post(server, body, media_type, **headers))
    assert (found, cause in message) == (status, True), message


def test_limits_hold_before_anything_is_built(server, monkeypatch):
    monkeypatch.setattr("spanloom_otel._otlp.limits.MAX_MESSAGES", 1000)
    for media_type, piece, times, cause in (
        (PROTOBUF, b"\n\x00", 1001, "1,000 spans, attributes and values"),
        (JSON, b"[", 2_000_001, "2,000,000 lists and objects"),
        (JSON, b" ", 64_000_001, "inflates"),
    ):
        status, message = refusal(post(server, piece * times, media_type, zipped=True))
        assert (status, cause in message) == (413, True), message


def test_a_store_that_is_away_asks_for_a_retry(server, monkeypatch):
    def away(*_):
        raise spanloom.StoreBusyError("/secret/path is locked")

    monkeypatch.setattr(SqlStore, "ingest", away)
    answer = post(server, request(*SPANS), PROTOBUF)
    assert refusal(answer) == (503, "the store is not available")
    assert answer.headers["retry-after"] == "1"


def test_without_the_plugin_the_route_says_what_to_install(server, monkeypatch):
    monkeypatch.setattr("spanloom_server._traces.extensions", lambda name: [])
    answer = post(server, request(*SPANS))
    assert (answer.status_code, "install spanloom-otel" in answer.text) == (501, True)


def test_a_key_decides_the_project_and_the_real_exporter_sends_it(shared_uri):
    def key(project, role):
        made = cli_json("keys", "create", "--project", project, "--role", role, "--uri", shared_uri)
        return {"Authorization": f"Bearer {made['key']}"}

    writer, reader = key("shop", "write"), key("shop", "read")
    with serving_store(shared_uri, auth=True) as url, client_of(url) as client:
        assert refusal(post(client, request(*SPANS), PROTOBUF)) == (401, "a key is needed")
        assert refusal(post(client, request(*SPANS), **reader))[0] == 403
        named = {"spanloom.project": "bank"}
        tracing = tracer_provider(url, named, headers=writer, compression=Compression.Gzip)
        tracing.get_tracer("app").start_span("chat", attributes=chat()).end()
        tracing.shutdown()
    [run] = spanloom.search_runs(uri=shared_uri)
    assert (run.project, run.cost_usd) == ("shop", 0.00225)


def as_langfuse(secret):
    credentials = base64.b64encode(f"pk-lf-1:{secret}".encode()).decode()
    return "/api/public/otel/v1/traces", {"Authorization": f"Basic {credentials}"}


def as_langsmith(secret):
    return "/otel/v1/traces", {"x-api-key": secret}


@pytest.mark.parametrize("sdk", [as_langfuse, as_langsmith])
def test_another_tracers_sdk_needs_only_our_address_and_key(sdk):
    def status(url, secret):
        path, headers = sdk(secret)
        with client_of(url) as client:
            return client.post(path, json=request(*SPANS), headers=headers).status_code

    writer, reader = (
        cli_json("keys", "create", "--project", "shop", "--role", role)["key"]
        for role in ("write", "read")
    )
    with serving_store(spanloom.get_tracking_uri(), auth=True) as url:
        secrets = "their-old-key", "sk-loom-unknown", reader, writer
        assert [status(url, secret) for secret in secrets] == [401, 401, 403, 200]
    assert only_run().project == "shop"
    with serving_store("local.db") as url:
        assert status(url, "their-old-key") == 200
    assert [run.cost_usd for run in spanloom.search_runs(uri="local.db")] == [0.00225]


def test_spans_that_name_no_project_join_their_traces_run(send):
    spanloom.set_project("shop")
    with spanloom.start_run("web"):
        assert spanloom.flush(60)
        started = only_run()
        spanloom.set_project(None)
        send(otlp_span(2, int(started.spans[0].id, 16), attributes=chat(), traceId=started.id))
    run = only_run()
    assert (run.name, run.project, run.cost_usd) == ("web", "shop", 0.00225)

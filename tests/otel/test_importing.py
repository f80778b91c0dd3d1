"""`spanloom import` of OTLP JSON."""

import json
from pathlib import Path

import pytest

from support.cli import cli, cli_json
from support.otel import NOON, TRACE, chat, otlp_span, request
from support.runs import all_runs, assert_tree, only_run

ROOT, CALL = otlp_span(1, name="Grüße"), otlp_span(2, 1, attributes=chat())
LINES = [json.dumps(request(each), ensure_ascii=False) for each in (CALL, ROOT)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("traces.json", json.dumps(request(ROOT, CALL), indent=2)),
        ("traces.json", json.dumps([request(ROOT), request(CALL)])),
        ("traces.jsonl", "\n".join(LINES)),
        ("traces", "\ufeff" + "\r\n\r\n".join(['{"resourceLogs":[]}', *LINES, ""])),
    ],
    ids=["indented", "a list", "lines", "with logs, from Windows"],
)
def test_a_file_is_imported_once(name, text):
    Path(name).write_bytes(text.encode())
    assert cli_json("import", name) == {"copied": 1, "already_there": 0}
    assert cli_json("import", name) == {"copied": 0, "already_there": 1}
    assert_tree(only_run(), "custom Grüße\n  model gpt-5")
    assert only_run().cost_usd == 0.00225


def tags(attributes):
    return [{"key": key, "value": value} for key, value in attributes.items()]


def jaeger_span(number, name, attributes, **more):
    return {
        "traceID": TRACE,
        "spanID": f"{number:x}",
        "operationName": name,
        "startTime": NOON // 1000 + number,
        "duration": 2_000_000,
        "tags": tags(attributes),
        "processID": "p1",
        "warnings": None,
    } | more


def jaeger_trace(*more):
    link = {"refType": "FOLLOWS_FROM", "traceID": "cd" * 16, "spanID": "9"}
    references = [link, {"refType": "CHILD_OF", "traceID": TRACE, "spanID": "1"}]
    spans = [
        jaeger_span(1, "Grüße", {}, references=[link]),
        jaeger_span(2, "chat", chat(), references=references),
        *(each | {"references": references} for each in more),
    ]
    process = {"serviceName": "shop", "tags": tags({"service.version": "1.4.0"})}
    return {"traceID": TRACE, "spans": spans, "processes": {"p1": process}}


BATCHES = request(ROOT, CALL)["resourceSpans"]
EXPORTS = {
    "Tempo": {"batches": BATCHES},
    "Tempo's API 2": {"trace": request(ROOT, CALL), "metrics": {}},
    "Grafana": {"batches": [{"instrumentationLibrarySpans": [{"spans": [ROOT, CALL]}]}]},
    "Jaeger": {"data": [jaeger_trace()], "total": 0, "errors": None},
    "one trace of Jaeger": jaeger_trace(),
    "Jaeger's API 3": {"result": request(ROOT, CALL)},
}


@pytest.mark.parametrize("name", ["trace.json", "trace"])
@pytest.mark.parametrize("source", EXPORTS)
def test_an_export_of_tempo_or_jaeger(source, name):
    Path(name).write_text(json.dumps(EXPORTS[source]))
    assert cli_json("import", name) == {"copied": 1, "already_there": 0}
    assert_tree(run := only_run(), "custom Grüße\n  model gpt-5")
    assert (run.id, run.cost_usd, run.cost_complete) == (TRACE, 0.00225, True)


def test_jaegers_tags_and_logs_give_the_scope_the_error_and_the_events():
    told = {"otel.scope.name": "gemini-cli", "gen_ai.operation.name": "tool_call", "error": True}
    raised = {"event": "exception", "exception.type": "KeyError", "exception.message": "order"}
    logs = [
        {"timestamp": NOON // 1000, "fields": tags(each)} for each in (raised, {"event": "retry"})
    ]
    Path("trace.json").write_text(
        json.dumps(jaeger_trace(jaeger_span(3, "track", told, logs=logs)))
    )
    assert cli("import", "trace.json").status == 0
    run = only_run()
    tool = run.spans[-1]
    assert (tool.kind, tool.duration_ms, tool.error.type) == ("tool", 2000, "KeyError")
    assert (run.release, [mark.name for mark in run.marks]) == ("1.4.0", ["retry"])


def test_a_file_that_a_collector_is_still_writing(warned):
    Path("traces.jsonl").write_text("\n".join([*LINES, LINES[0][:90]]), "utf-8")
    assert cli("import", "traces.jsonl").status == 0
    assert only_run().span_count == 2
    assert "line 3: the last line is cut off" in warned()[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{LINES[0]}\n{{oops\n{LINES[1]}".encode(), "line 2: not valid JSON"),
        (f'{LINES[0]}\n{{"resourceSpans": 1}}'.encode(), "line 2: it is not an Export"),
        (LINES[0].encode("utf-16"), "UTF-8"),
        (b'{"name": "chat"}', "holds no spans"),
        (b'{"data": [{"spans": [{"startTime": "noon"}]}]}', "not a trace in Jaeger's JSON"),
    ],
    ids=["broken", "another shape", "UTF-16", "not OTLP", "not Jaeger"],
)
def test_a_bad_file_names_its_cause_and_adds_nothing(content, cause):
    Path("traces.json").write_bytes(content)
    result = cli("import", "traces.json")
    assert (result.status, cause in result.err, all_runs()) == (2, True, []), result.err


def test_rejected_spans_fail_the_command_after_the_rest_is_stored():
    Path("traces.json").write_text(json.dumps(request(ROOT, CALL | {"spanId": "xyz"})))
    result = cli("import", "traces.json")
    assert (result.status, result.out.strip(), only_run().span_count) == (2, "Imported 1 run", 1)
    assert "1 with a span id" in result.err

"""A huge file that is none of ours is refused without being read whole."""

import json
import os
import tracemalloc
from pathlib import Path

import pytest

import spanloom
from spanloom._stores import limits
from spanloom_otel._otlp import limits as otlp_limits
from support.cli import cli
from support.otel import otlp_span, request
from support.runs import only_run

SIZE = 3_000_000_000


def sparse(name, start=b""):
    Path(name).write_bytes(start)
    os.truncate(name, SIZE)


def refusal(*arguments):
    cli(*arguments)  # The modules that it loads are not counted.
    tracemalloc.start()
    try:
        done = cli(*arguments)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (done.status, peak < 20_000_000) == (2, True)
    return done.err


@pytest.mark.parametrize(
    "command", ["import {}", "show {}", "runs --uri {}", "export last -o {}", "diff {} last"]
)
@pytest.mark.parametrize("name", ["zeros.jsonl", "zeros.json", "zeros.db"])
def test_zeros(command, name):
    spanloom.log_event("one run")
    sparse(name)
    said = refusal(*command.format(name).split())
    assert name in said
    assert "zero bytes" in said or "not a" in said
    assert os.path.getsize(name) == SIZE


def test_a_line_without_an_end(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 5_000_000)
    spanloom.log_event("one run")
    cli("export", "-o", "runs.jsonl")
    start = Path("runs.jsonl").read_bytes()
    sparse("runs.jsonl", start)
    line = start.count(b"\n") + 1
    assert f"line {line} is longer than 5 MB" in refusal("import", "runs.jsonl")
    with pytest.raises(spanloom.StoreError, match="longer than 5 MB"):
        spanloom.JsonlSink("runs.jsonl").emit([])


@pytest.mark.parametrize(
    ("start", "said"),
    [
        (b"time,level\n" * 1000, "line 1: not valid JSON"),
        (b'{"rows": "' + b"x" * 5_000_000, "line 1: a request is longer than 2 MB"),
        (b'\n{"rows": [\n' + b'"a row of some length",\n' * 400_000, "line 2: a request is longer"),
    ],
    ids=["no JSON", "one line", "many lines"],
)
def test_json_that_is_no_request(monkeypatch, start, said):
    monkeypatch.setattr(otlp_limits, "MAX_FILE_REQUEST", 2_000_000)
    sparse("data.json", start)
    assert said in refusal("import", "data.json")


def test_long_lines_within_the_limit_are_read():
    text = "word " * 300_000
    Path("a.json").write_text(json.dumps(request(otlp_span(1, attributes={"input.value": text}))))
    assert cli("import", "a.json", "--uri", "a.jsonl").status == 0
    assert cli("import", "a.jsonl").status == 0
    assert only_run().spans[0].input == text

"""Traffic as the events of a run, and a test's recording as a file that the commands read too."""

import os
import tempfile
import time
from collections.abc import Container, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import structs

from spanloom import Event, JsonlSink, Mark, Run, Span, SpanEnd, SpanStart
from spanloom.traffic import Exchange
from spanloom_replay._recordings.calls import is_model_call, settle, span_of


def missing_spans(
    exchanges: list[Exchange], known: Container[str], root_id: str, *, content: bool = True
) -> Iterator[Span]:
    """For the calls that no adapter has reported. Of a call's attempts, the last one counts."""
    unreported = [e for e in exchanges if (e.span_id or "") not in known and is_model_call(e)]
    for exchange in {each.span_id or each.id: each for each in unreported}.values():
        span = span_of(exchange, exchanges, content=content)
        parent_id = exchange.parent_id or ""
        span.parent_id, exchange.span_id = parent_id if parent_id in known else root_id, span.id
        yield span


def marks_of(exchanges: list[Exchange], run_id: str, project: str, root_id: str) -> list[Mark]:
    stored = Exchange.to_attrs(list(map(settle, exchanges)))
    return [
        Mark(
            run_id=run_id,
            project=project,
            id=os.urandom(8).hex(),
            span_id=exchange.span_id or root_id,
            name=Exchange.MARK,
            actor="proxy" if exchange.variable else "client",
            at=datetime.fromtimestamp(exchange.started_at, UTC),
            attrs=attrs,
        )
        for exchange, attrs in zip(exchanges, stored, strict=True)
    ]


def write_test(
    path: Path, name: str, given: Any, runs: Iterable[Run], exchanges: list[Exchange], failed: bool
) -> None:
    """The test's runs become one, whose input is `given`."""
    # A hosted tool's span is worked out on reading.
    spans = [span for run in runs for span in run.spans if span.actor != "provider"]
    began = min(exchanges[0].started_at, *(s.started_at.timestamp() for s in spans), time.time())
    root = Span(
        id=os.urandom(8).hex(),
        kind="run",
        name=name,
        status="error" if failed else "ok",
        actor="app",
        started_at=datetime.fromtimestamp(began, UTC),
        duration_ms=(time.time() - began) * 1000,
        input=given,
    )
    spans = [root, *(structs.replace(s, parent_id=s.parent_id or root.id) for s in spans)]
    spans += missing_spans(exchanges, {span.id for span in spans}, root.id)
    run_id, project = os.urandom(16).hex(), "tests"
    events: list[Event] = [
        (SpanStart if s.status == "running" else SpanEnd)(run_id=run_id, project=project, span=s)
        for s in spans
    ]
    # Written in a folder of its own, so that no lock file is left among the tests. The move keeps
    # the file private, and an earlier recording stays whole until this one is.
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.resolve().parent, prefix=".spanloom-") as folder:
        sink = JsonlSink(draft := Path(folder, "draft.jsonl"))
        sink.emit(events + marks_of(exchanges, run_id, project, root.id))
        sink.close()
        draft.replace(path.resolve())

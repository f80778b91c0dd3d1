"""Traffic as the events of a run, and a test's recording as a file that the commands read too."""

import math
import os
import tempfile
import time
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import structs

from spanloom import Event, JsonlSink, Mark, Run, Span, SpanEnd, SpanStart
from spanloom.adapter import Attr
from spanloom.traffic import Exchange
from spanloom_replay._recordings.calls import is_model_call, settle, span_of

_SLACK_SECONDS = 0.02
_PROJECT_OF_TESTS = "tests"


def place(calls: Iterable[Span], spans: list[Span]) -> None:
    """Put each call that only the proxy saw under the model span that it was made for, if any.

    `spans` are the model spans whose request is not known. No figures change here: the core's rule
    then bills the two spans as one call.
    """
    placed: Counter[str] = Counter()
    for call in sorted(calls, key=lambda call: call.started_at):
        holders = [span for span in spans if _may_hold(span, call)]
        if holders:
            holder = max(holders, key=lambda span: _fit(span, call, placed[span.id]))
            placed[holder.id] += 1
            call.parent_id = holder.id
            call.attrs[Attr.REMOTE_PARENT] = True


def _may_hold(span: Span, call: Span) -> bool:
    """Whether the span was open when the call began, and is not known to be about another."""
    waited = (call.started_at - span.started_at).total_seconds()
    lasted = math.inf if span.duration_ms is None else span.duration_ms / 1000
    if not -_SLACK_SECONDS <= waited <= lasted:
        return False
    ids = [each.attrs.get(Attr.RESPONSE_ID) for each in (span, call)]
    if all(ids):
        return bool(ids[0] == ids[1])
    return span.usage == call.usage or not (span.billing and span.billing.on_wire)


def _fit(span: Span, call: Span, placed: int) -> tuple[object, ...]:
    reply = call.attrs.get(Attr.RESPONSE_ID)
    return (
        reply is not None and reply == span.attrs.get(Attr.RESPONSE_ID),
        span.started_at <= call.started_at,
        span.usage == call.usage,
        -placed,
        span.started_at,
    )


def missing_spans(
    exchanges: list[Exchange], known: Container[str], root_id: str, *, content: bool = True
) -> Iterator[Span]:
    """Yield a span for each call that no adapter has reported, from its last attempt."""
    unreported = [e for e in exchanges if (e.span_id or "") not in known and is_model_call(e)]
    for exchange in {each.span_id or each.id: each for each in unreported}.values():
        span = span_of(exchange, exchanges, content=content)
        has_parent = (exchange.parent_id or "") in known
        span.parent_id = exchange.parent_id if has_parent else root_id
        exchange.span_id = span.id
        yield span


def marks_of(exchanges: list[Exchange], run_id: str, project: str, root_id: str) -> list[Mark]:
    """Return the marks in which a run keeps these exchanges."""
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
    """Write a test's runs to a file as one run, whose input is `given`."""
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
    run_id = os.urandom(16).hex()
    events: list[Event] = []
    for span in spans:
        kind = SpanStart if span.status == "running" else SpanEnd
        events.append(kind(run_id=run_id, project=_PROJECT_OF_TESTS, span=span))
    events += marks_of(exchanges, run_id, _PROJECT_OF_TESTS, root.id)
    _replace_file(path, events)


def _replace_file(path: Path, events: list[Event]) -> None:
    # Written in a folder of its own, so that no lock file is left among the tests. The move keeps
    # the file private, and an earlier recording stays whole until this one is.
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.resolve().parent, prefix=".spanloom-") as folder:
        draft = Path(folder, "draft.jsonl")
        sink = JsonlSink(draft)
        sink.emit(events)
        sink.close()
        draft.replace(path.resolve())

"""How a run's spans ended where no event says so, and where the run's outcome began."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec import structs

from spanloom._runs.tree import Tree, parts_of
from spanloom._schema.attrs import Attr
from spanloom._schema.events import RECEIVED, Event, Mark, Process
from spanloom._schema.records import HeartbeatRecord
from spanloom._schema.span import Span

COMMAND_FAILED = "CommandFailed"
"""The error of a recorded command, which has only an exit status to go by."""

_QUOTED_CHARACTERS = 60


def find_cause(tree: Tree) -> Span | None:
    """Return the span in which the run's outcome began. None for a run that is ok or running."""
    span = tree.root
    if span.status in ("ok", "running"):
        return None
    while True:
        causes = _causes_of(span, tree)
        if not causes:
            return span
        # Of several attempts, the last one decided the outcome.
        span = causes[-1]


def error_origins(tree: Tree) -> list[Span]:
    """Return the spans in which an error began."""
    failed = (span for span in tree.by_id.values() if span.status == "error")
    return [span for span in failed if not _causes_of(span, tree)]


def _causes_of(span: Span, tree: Tree) -> list[Span]:
    return [child for child in tree.children(span) if _passed_up(child, span)]


def _passed_up(child: Span, parent: Span) -> bool:
    """Whether the parent ended as it did because of this child."""
    if child.status != parent.status:
        return False
    inner = child.error
    outer = parent.error
    if inner is None or outer is None or outer.type == COMMAND_FAILED:
        return True
    if inner.type == outer.type and inner.message == outer.message:
        return True
    # A client's exception quotes the provider's answer.
    quoted = inner.message[:_QUOTED_CHARACTERS]
    if inner.type.startswith("HTTP") and quoted and quoted in outer.message:
        return True
    # An exception that was wrapped, or put in a group, still stands in the traceback.
    return f"{inner.type}: {inner.message}" in (outer.traceback or "")


def settle_open_spans(spans: list[Span], events: Iterable[Event]) -> list[Span]:
    """Give a status to the open spans that will never end. `spans` are one tree.

    Such a span was cancelled if the work around it stopped, or lost if its process died.
    """
    if not any(span.status == "running" for span in spans):
        return spans
    tree = Tree(spans)
    abandoned = _abandoned_spans(tree, events)
    settled = dict(tree.by_id)
    stopped: set[str | None] = set()
    for span, _ in tree.walk():
        # Another process carries on when its caller stops.
        is_cut_off = span.parent_id in stopped and not span.attrs.get(Attr.REMOTE_PARENT)
        if span.status == "running" and is_cut_off:
            settled[span.id] = structs.replace(span, status="cancelled")
        elif span.id in abandoned:
            settled[span.id] = structs.replace(span, status="lost")
        if is_cut_off or span.status not in ("ok", "running"):
            stopped.add(span.id)
    return list(settled.values())


def _abandoned_spans(tree: Tree, events: Iterable[Event]) -> set[str]:
    """Return the ids of the open spans whose process has died. Each part of a run lives alone."""
    # It loads psutil, which a reader of finished runs has no use for.
    from spanloom._runs.liveness import has_died

    parts = parts_of(tree)
    processes: dict[str, Process | None] = {}
    last_seen: dict[str, datetime] = {}
    for event in events:
        span_id, at = _sign_of_life(event)
        part = parts.get(span_id or "", tree.root.id)
        last_seen[part] = max(at, last_seen.get(part, at))
        if not isinstance(event, Mark) and event.run:
            processes.setdefault(part, event.run.process)

    # A root that was never recorded waits for as long as any part is heard of.
    latest = max(last_seen.values())
    running = [span.id for span in tree.by_id.values() if span.status == "running"]
    dead = set()
    for part in {parts[span_id] for span_id in running}:
        if has_died(processes.get(part), last_seen.get(part, latest)):
            dead.add(part)
    return {span_id for span_id in running if parts[span_id] in dead}


def _sign_of_life(event: Event) -> tuple[str | None, datetime]:
    """Return the span whose process sent an event, and the latest time that the event shows."""
    if HeartbeatRecord.matches(event):
        return event.id, event.at
    if isinstance(event, Mark):
        return event.span_id, event.at
    return event.span.id, _end_of(event.span)


def with_pauses_passed_up(spans: list[Span]) -> list[Span]:
    """Mark the work around another tracer's paused step as paused. `spans` are one tree.

    Such a tracer shows a pause only on the step that asked, and calls the rest done.
    """
    paused = [span for span in spans if span.status == "paused" and span.actor == RECEIVED]
    if not paused:
        return spans
    by_id = {span.id: span for span in spans}
    last_run = {(s.kind, s.name): s.started_at for s in spans if s.status != "paused"}
    for span in paused:
        again = last_run.get((span.kind, span.name))
        if again is not None and again >= _end_of(span):
            # A step that ran again afterwards has had its answer.
            continue
        outer = by_id.get(span.parent_id or "")
        while outer and outer.actor == RECEIVED and outer.status == "ok":
            by_id[outer.id] = structs.replace(outer, status="paused")
            outer = by_id.get(outer.parent_id or "")
    return list(by_id.values())


def _end_of(span: Span) -> datetime:
    return span.started_at + timedelta(milliseconds=span.duration_ms or 0)

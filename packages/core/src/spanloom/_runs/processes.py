"""A run that several processes have recorded. Each one's part lives, and is labelled, by itself."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from msgspec import structs

from spanloom._runs.labelling import with_labels_added
from spanloom._runs.tree import Tree, parts_of
from spanloom._schema.events import Event, Mark, RunInfo, time_of
from spanloom._schema.records import HeartbeatRecord


def info_of(events: Sequence[Event]) -> RunInfo:
    """The root's facts. The other parts add to its labels, the earliest first."""
    told = [
        (event.span.parent_id is not None, event.span.started_at, event.span.id, event.run)
        for event in events
        if not isinstance(event, Mark) and event.run
    ]
    info, *others = [each[3] for each in sorted(told, key=lambda each: each[:3])] or [RunInfo()]
    for other in others:
        info = structs.replace(with_labels_added(info, other), threads=info.threads + other.threads)
    if others and others[0].release and any(map(_is_command, events)):
        # `spanloom record` knows only the environment, and the program may have named its own.
        info = structs.replace(info, release=others[0].release)
    return info


def _is_command(event: Event) -> bool:
    return not isinstance(event, Mark) and "exit_status" in event.span.attrs


def abandoned_spans(tree: Tree, events: Iterable[Event]) -> set[str]:
    """The open spans whose process has died."""
    # It loads psutil, which a reader of finished runs has no use for.
    from spanloom._runs.liveness import has_died

    parts = parts_of(tree)
    infos: dict[str, RunInfo] = {}
    seen: dict[str, datetime] = {}
    for event in events:
        if isinstance(event, Mark):
            span_id, lasted = event.id if HeartbeatRecord.matches(event) else event.span_id, 0.0
        else:
            span_id, lasted = event.span.id, event.span.duration_ms or 0
        part = parts.get(span_id or "", tree.root.id)
        at = time_of(event) + timedelta(milliseconds=lasted)
        seen[part] = max(at, seen.get(part, at))
        if not isinstance(event, Mark) and event.run:
            infos.setdefault(part, event.run)
    running = [span.id for span in tree.by_id.values() if span.status == "running"]
    # A root that was never recorded waits for as long as any part is heard of.
    latest = max(seen.values())
    dead = {
        part
        for part in {parts[each] for each in running}
        if has_died(infos.get(part, RunInfo()).process, seen.get(part, latest))
    }
    return {each for each in running if parts[each] in dead}

"""Append and load events."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import TypeVar
from uuid import UUID

import msgspec
from msgspec import structs

from spanloom import Event, Mark, MemorySink, SpanEnd
from spanloom.stores import (
    Packer,
    Unpacker,
    by_run,
    separate_projects,
    time_of,
    with_values,
    without_foreign_scores,
)
from spanloom_clickhouse import _erasing
from spanloom_clickhouse._database import IDS_AT_ONCE, THESE, Database, Row

T = TypeVar("T")

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Event).decode


def micros(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


def is_score(event: Event) -> bool:
    return isinstance(event, Mark) and event.name == "spanloom.score"


def in_pieces(items: Iterable[T], size: int = IDS_AT_ONCE) -> list[list[T]]:
    listed = list(items)
    return [listed[first : first + size] for first in range(0, len(listed), size)]


def _owners(db: Database, run_ids: Iterable[str]) -> dict[str, str]:
    """Should two projects race for one id, the first to write has it."""
    sql = (
        f"SELECT run, argMin(project, written_at) FROM spanloom_events WHERE {THESE}"
        " AND NOT startsWith(id, 's') GROUP BY run"
    )
    return {run: project for ids in in_pieces(run_ids) for run, project in db.rows(sql, ids=ids)}


def append(db: Database, events: Sequence[Event], edition: int = 0) -> None:
    """Raises ValueError, and stores nothing, if a root's run is in another project already."""
    if edition:
        _append(db, events, edition)
        return

    def events_of(run_id: str) -> list[Event]:
        return [*load(db, [run_id]).get(run_id, []), *(e for e in kept if e.run_id == run_id)]

    def owners(run_ids: list[str]) -> dict[str, str]:
        wanted = set(run_ids)
        new = {e.run_id: e.project for e in kept if e.run_id in wanted and not is_score(e)}
        return _owners(db, run_ids) | new

    kept: list[Event] = []
    moved: list[Event] = []
    left: list[str] = []
    project = attrgetter("project")
    for _, sent in itertools.groupby(sorted(events, key=project), project):
        more, moves = separate_projects(list(sent), owners, events_of)
        moved += (structs.replace(e, run_id=moves[old]) for old in moves for e in events_of(old))
        kept[:] = [*(event for event in kept if event.run_id not in moves), *more]
        left += moves
    if left:
        _append(db, moved)
        _erasing.erase(db, left, db.now())
    _append(db, kept)


def _append(db: Database, events: Sequence[Event], edition: int = 0) -> None:
    """In an order that is safe to cut short, or to overlap with an erasure."""
    runs = by_run(events)
    rows: list[Row] = []
    links: list[Row] = []
    texts: dict[tuple[str, UUID], bytes] = {}
    # The scores that wait for a run may be of several projects.
    parts: defaultdict[tuple[str, str], list[Event]] = defaultdict(list)
    for event in itertools.chain(*runs.values()):
        parts[event.run_id, event.project].append(event)
    for (run_id, project), latest in parts.items():
        packer, whose = Packer(), (run_id, project, edition)
        for event in latest:
            at = micros(time_of(event))
            # An end outranks a start, and a later mark an earlier.
            if isinstance(event, Mark):
                place = f"{'s' if is_score(event) else 'm'}{event.id}", at
            else:
                place = event.span.id, int(isinstance(event, SpanEnd))
            rows.append((*whose, *place, at, _encode(with_values(event, packer.pack))))
        for name, body in packer.take_new().items():
            links.append((*whose, text := UUID(name)))
            texts[project, text] = body
    db.append("run_texts", links)
    db.append("texts", [(*name, body) for name, body in texts.items()])
    db.append("events", rows)
    ended = {e.run_id for e in events if isinstance(e, SpanEnd) and e.span.parent_id is None}
    db.note_writes(runs, ended)


def load(db: Database, run_ids: Sequence[str]) -> dict[str, list[Event]]:
    """Until a rewrite has erased the older edition of an event, that one counts."""
    rows = db.rows(
        f"SELECT run, project, body FROM spanloom_events WHERE {THESE}"
        " ORDER BY edition, written_at",
        ids=list(run_ids),
    )
    if not rows:
        return {}
    texts: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for project, name, body in db.rows(
        "SELECT project, hash, body FROM spanloom_texts WHERE (project, hash) IN"
        f" (SELECT project, hash FROM spanloom_run_texts WHERE {THESE}) LIMIT 1 BY project, hash",
        ids=list(run_ids),
    ):
        texts[project][name.hex] = body
    unpackers = {project: Unpacker(texts[project].get) for _, project, _ in rows}
    owners: dict[str, str] = {}
    decoded = (_decode(body) for _, _, body in rows)
    packed = (
        e for e in decoded if is_score(e) or owners.setdefault(e.run_id, e.project) == e.project
    )
    return {
        run_id: without_foreign_scores(
            [with_values(e, unpackers[e.project].unpack) for e in sorted(events, key=time_of)]
        )
        for run_id, events in by_run(packed).items()
    }


def in_memory(db: Database, run_ids: Iterable[str]) -> MemorySink:
    found = MemorySink(max_runs=None)
    for some in in_pieces(run_ids):
        for events in load(db, some).values():
            found.emit(events)
    return found

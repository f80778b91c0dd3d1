"""Append and load events."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from uuid import UUID

import msgspec

from spanloom import Event, Mark, SpanEnd
from spanloom.records import ScoreRecord
from spanloom.stores import (
    Packer,
    Unpacker,
    by_run,
    rank_of,
    time_of,
    with_values,
    without_copy_marks,
    without_foreign_scores,
)
from spanloom_clickhouse import _replies
from spanloom_clickhouse._database import THESE, Database, Row, in_pieces

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Event).decode


def micros(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


def row_id(event: Event) -> str:
    if isinstance(event, Mark):
        return f"{'s' if ScoreRecord.matches(event) else 'm'}{event.id}"
    return event.span.id


class Head(NamedTuple):
    """What a writer must know of a stored run."""

    project: str
    has_arrived: bool
    """False while there are only scores."""
    is_edited: bool


def heads(db: Database, run_ids: Iterable[str]) -> dict[str, Head]:
    """Read the heads of runs. Should two projects race for one id, the first to write has it."""
    own = "NOT startsWith(id, 's')"
    sql = (
        f"SELECT run, argMinIf(project, written_at, {own}), max({own}), max(edition) > 0"
        f" FROM spanloom_events WHERE {THESE} GROUP BY run"
    )
    return {row[0]: Head(*row[1:]) for ids in in_pieces(run_ids) for row in db.rows(sql, ids=ids)}


def append(db: Database, events: Sequence[Event], edition: int = 0) -> None:
    """Store events, in an order that is safe to cut short or to overlap with an erasure."""
    runs = by_run(without_copy_marks(events))
    rows: list[Row] = []
    links: list[Row] = []
    texts: dict[tuple[str, UUID], bytes] = {}
    # The scores that wait for a run may be of several projects.
    parts: defaultdict[tuple[str, str], list[Event]] = defaultdict(list)
    for event in itertools.chain(*runs.values()):
        parts[event.run_id, event.project].append(event)
    for (run_id, project), latest in parts.items():
        packer = Packer()
        whose = run_id, project, edition
        for event in latest:
            at = micros(time_of(event))
            # An end outranks a start, and a later mark an earlier.
            rank = at if isinstance(event, Mark) else rank_of(event)
            body = _encode(with_values(event, packer.pack))
            rows.append((*whose, row_id(event), rank, at, body))
        for name, body in packer.take_new().items():
            text = UUID(name)
            links.append((*whose, text))
            texts[project, text] = body
    db.append("run_texts", links)
    db.append("texts", [(*name, body) for name, body in texts.items()])
    db.append("events", rows)
    ended = {e.run_id for e in events if isinstance(e, SpanEnd) and e.span.parent_id is None}
    rivals = _replies.append(db, events, edition)
    db.note_writes(rivals.union(runs), ended | rivals.difference(runs))


def load(db: Database, run_ids: Sequence[str]) -> dict[str, list[Event]]:
    """Load runs' events. Until a rewrite has erased an event's older edition, that one counts."""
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
    packed = []
    for _, _, body in rows:
        event = _decode(body)
        is_score = ScoreRecord.matches(event)
        if is_score or owners.setdefault(event.run_id, event.project) == event.project:
            packed.append(event)
    runs = {}
    for run_id, events in by_run(packed).items():
        events.sort(key=time_of)
        unpacked = [with_values(event, unpackers[event.project].unpack) for event in events]
        runs[run_id] = without_foreign_scores(unpacked)
    return _replies.with_copy_marks(db, runs)

"""Load runs' events, within the caller's transaction."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from spanloom._runs.copies import copy_marks, without_copy_marks
from spanloom._runs.words import may_hold
from spanloom._schema.events import (
    Event,
    Mark,
    RunInfo,
    SpanEnd,
    SpanStart,
    by_run,
    time_of,
)
from spanloom._schema.records import MediaRecord, RepeatRecord, ScoreRecord
from spanloom._schema.span import Billing, Error, Span, Usage
from spanloom._stores.sql import replies
from spanloom._stores.sql.database import AWAITED, OLD, Row, SqlTransaction, as_str
from spanloom._stores.texts import Unpacker

RUNS_AT_ONCE = 50
_HASH_BYTES = 16


class Stored(NamedTuple):
    """A row of `runs`."""

    key: int
    id: str
    project: Any
    started_at: int
    writes: int
    indexed: int


STORED = ", ".join(f"runs.{name}" for name in Stored._fields)


class _MarkBody(Struct, array_like=True):
    span_id: str | None
    name: str
    actor: str
    at: datetime
    attrs: Any


class _ScoreBody(Struct, array_like=True):
    project: str
    """Its sender's, which counts until the run arrives."""
    span_id: str | None
    actor: str
    at: datetime
    attrs: dict[str, Any]


class _SpanBody(Struct, array_like=True):
    parent_id: str | None
    kind: str
    name: str
    status: str
    actor: str
    started_at: datetime
    duration_ms: float | None
    input: Any
    output: Any
    attrs: Any
    run: RunInfo | None = None
    error: Error | None = None
    model: str | None = None
    usage: list[int] | None = None
    billing: Billing | None = None
    cost_usd: float | None = None
    price_source: str | None = None
    cost_note: str | None = None


_decode_mark = msgspec.json.Decoder(_MarkBody).decode
_decode_score = msgspec.json.Decoder(_ScoreBody).decode
_decode_span = msgspec.json.Decoder(_SpanBody).decode


def runs_keyed(db: SqlTransaction, keys: Sequence[int]) -> list[Stored]:
    return [Stored(*row) for row in db.among(f"SELECT {STORED} FROM runs WHERE key {{}}", keys)]


def runs_named(db: SqlTransaction, run_ids: Sequence[str]) -> list[Stored]:
    ids = sorted({each for each in run_ids if each.isascii() and each.isalnum()})
    return [Stored(*row) for row in db.among(f"SELECT {STORED} FROM runs WHERE id {{}}", ids)]


def hashes_in(joined: bytes) -> list[bytes]:
    return [joined[at : at + _HASH_BYTES] for at in range(0, len(joined), _HASH_BYTES)]


def load(
    db: SqlTransaction, runs: Sequence[Stored], content: bool, text: str | None = None
) -> Iterator[list[Event]]:
    """Each run's events, in start order. Without content, only the question's source is kept.

    A run that plainly does not hold `text` gives no events.
    """
    for first in range(0, len(runs), RUNS_AT_ONCE):
        some = runs[first : first + RUNS_AT_ONCE]
        rows: defaultdict[int, list[Row]] = defaultdict(list)
        sql = "SELECT run, id, rank, body FROM events WHERE run {}"
        for row in db.among(sql, [run.key for run in some]):
            rows[row[0]].append(row)
        texts = _Texts(db, some)
        has_replies = db.has_table("replies")
        contested = replies.contested(db, [run.key for run in some]) if has_replies else {}
        for run in some:
            if text and run.indexed != OLD:
                bodies = [*(row[3] for row in rows[run.key]), *texts.of(run).values()]
                if not may_hold(f"{as_str(run.project)} {b' '.join(bodies).decode()}", text):
                    yield []
                    continue
            events = _events(run, rows[run.key], texts, content)
            if run.indexed == OLD:
                events = by_run([*db.old_events(run.key), *events]).get(run.id, [])
            # Release 0.2 stored such marks. They count until the index of replies has their run.
            has_marks = has_replies and any(map(RepeatRecord.matches, events))
            if has_marks and run.key > replies.last_unscanned(db):
                events = without_copy_marks(events)
            events += copy_marks(contested.get(run.key, ()), run.id, as_str(run.project))
            yield sorted(events, key=time_of)


class _Texts:
    """The shared texts of some runs, fetched together when the first is needed."""

    def __init__(self, db: SqlTransaction, runs: Sequence[Stored]) -> None:
        self._db, self._runs = db, runs
        self._by_run: dict[int, dict[str, bytes]] = {}

    def of(self, run: Stored) -> dict[str, bytes]:
        if run.key not in self._by_run:
            self._fetch(run.project)
        return self._by_run[run.key]

    def _fetch(self, project: Any) -> None:
        links: dict[int, list[bytes]] = {r.key: [] for r in self._runs if r.project == project}
        for key, joined in self._db.among("SELECT * FROM run_texts WHERE run {}", list(links)):
            links[key] += hashes_in(joined)
        wanted = sorted({each for hashes in links.values() for each in hashes})
        sql = "SELECT hash, body FROM texts WHERE project = ? AND hash {}"
        bodies = {row[0]: row[1] for row in self._db.among(sql, wanted, [project])}
        for key, hashes in links.items():
            self._by_run[key] = {each.hex(): bodies[each] for each in hashes if each in bodies}


def _events(run: Stored, rows: list[Row], texts: _Texts, content: bool) -> list[Event]:
    own = {name[1:]: body for _, name, _, body in rows if name[0] == "t"}
    unpack = Unpacker(lambda name: own.get(name) or texts.of(run).get(name)).unpack
    project = as_str(run.project)
    events: list[Event] = []
    spans = []
    for _, name, rank, body in rows:
        if name[0] == "m":
            mark = _decode_mark(body)
            attrs: Any = unpack(mark.attrs) if content or mark.name != MediaRecord.MARK else {}
            fields = msgspec.structs.asdict(mark) | {"attrs": attrs}
            events.append(Mark(run_id=run.id, project=project, id=name[1:], **fields))
        elif name[0] == "s":
            fields = msgspec.structs.asdict(_decode_score(body))
            fields |= {} if run.indexed == AWAITED else {"project": project}
            events.append(Mark(run_id=run.id, id=name[1:], name=ScoreRecord.MARK, **fields))
        elif name[0] != "t":
            spans.append((_decode_span(body), name, rank))
    # The question is the input of the root, or of its first child.
    spans.sort(key=lambda each: (each[0].started_at, each[1]))
    root = next((name for s, name, _ in spans if s.parent_id is None), None)
    if root is None:
        # Until its caller arrives, the only part from another process is the root.
        known = {name for _, name, _ in spans}
        tops = [name for s, name, _ in spans if s.parent_id not in known]
        root = tops[0] if len(tops) == 1 else None
    others = {name for _, name, _ in spans} - {root}
    first = next((n for s, n, _ in spans if n != root and s.parent_id not in others), None)
    for s, name, rank in spans:
        span = Span(
            id=name,
            parent_id=s.parent_id,
            kind=s.kind,
            name=s.name,
            status=s.status,
            actor=s.actor,
            started_at=s.started_at,
            duration_ms=s.duration_ms,
            input=unpack(s.input) if content or name in (root, first) else None,
            output=unpack(s.output) if content else None,
            error=s.error,
            attrs=unpack(s.attrs) if s.attrs else {},
            model=s.model,
            usage=Usage(*s.usage) if s.usage else None,
            billing=s.billing,
            cost_usd=s.cost_usd,
            price_source=s.price_source,
            cost_note=s.cost_note,
        )
        cls = SpanEnd if rank % 2 else SpanStart
        events.append(cls(run_id=run.id, project=project, span=span, run=s.run))
    return events

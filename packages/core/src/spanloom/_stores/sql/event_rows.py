"""How events are kept as rows: packed before a transaction, and loaded within one."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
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
    in_utc,
    rank_of,
    time_of,
    to_micros,
)
from spanloom._schema.records import MediaRecord, RepeatRecord, ScoreRecord
from spanloom._schema.span import Billing, Error, Span, Usage
from spanloom._stores.sql import replies
from spanloom._stores.sql.database import AWAITED, OLD, Row, SqlTransaction, as_str
from spanloom._stores.texts import Packer, Unpacker

_encode = msgspec.json.Encoder().encode

# Lists of messages seldom recur in another run. They stay with their run's events, since each
# shared text costs a write to a random page of an index.
_EXTENSION = b'{"$":"'
_LIST = ord("[")
_SHORT_LIST = 200

_NO_REST = (None,) * 8


class Facts(NamedTuple):
    """A row of `runs`, after a write."""

    key: int
    created_at: int
    writes: int
    indexed: int
    root: int
    started_at: int
    is_edited: int


class Packed(NamedTuple):
    """What one project sent of one run. The rows still lack the run's key.

    The first rows are those of the events, in their order.
    """

    project: str
    run_id: str
    events: list[Event]
    rows: list[Row]
    threads: dict[str, Row]
    texts: dict[str, bytes]
    packer: Packer
    after: Facts | None
    """The earlier write whose texts are left out."""

    def following(self, now: Facts) -> "Packed":
        """Pack it anew with all its texts, if the run was erased or rewritten since that write."""
        old = self.after
        if old is None or (old[:2] == now[:2] and old.writes < now.writes):
            return self
        return _packed(self.events, Packer(), None)

    def holding(self, events: list[Event]) -> "Packed":
        """Pack these events in the place of its own."""
        if events:
            return _packed(events, Packer(), None)
        return Packed(self.project, self.run_id, [], [], {}, {}, Packer(), None)


Packers = dict[tuple[str, str], tuple[Packer, Facts]]
"""By project and run id: the texts that a run has stored, and its latest write."""


def pack(events: Iterable[Event], packers: Packers) -> list[Packed]:
    """Turn events into rows, in order of project and run id.

    This takes out the `packers` that it uses, since the write may yet fail.
    """
    by_project: defaultdict[str, list[Event]] = defaultdict(list)
    for event in without_copy_marks(events):
        by_project[event.project].append(event)
    return [
        _packed(latest, *(packers.pop((project, run_id), None) or (Packer(), None)))
        for project, sent in sorted(by_project.items())
        for run_id, latest in sorted(by_run(sent).items())
    ]


def thread_hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _packed(events: list[Event], packer: Packer, after: Facts | None) -> Packed:
    rows = [_row(event, packer) for event in events]
    texts = {}
    for name, body in packer.take_new().items():
        if body.startswith(_EXTENSION) or (body[0] == _LIST and len(body) < _SHORT_LIST):
            rows.append((f"t{name}", 0, body))
        else:
            texts[name] = body
    threads: dict[str, Row] = {
        thread_hash(each.key): (int(each.resumed), int(each.paused))
        for event in events
        if not isinstance(event, Mark) and event.run
        for each in event.run.threads
    }
    return Packed(events[0].project, events[0].run_id, events, rows, threads, texts, packer, after)


def _row(event: Event, packer: Packer) -> Row:
    """Make an event's id, rank and body. The body is one of the arrays that are described below."""
    pack = packer.pack
    if isinstance(event, Mark):
        if ScoreRecord.matches(event):
            # Not pooled: texts belong to a project, and a score may come before that is known.
            score = event.project, event.span_id, event.actor, in_utc(event.at), event.attrs
            return f"s{event.id}", to_micros(event.at), _encode(score)
        mark = event.span_id, event.name, event.actor, in_utc(event.at), pack(event.attrs)
        return f"m{event.id}", to_micros(event.at), _encode(mark)
    s = event.span
    body: list[object] = [
        s.parent_id,
        s.kind,
        s.name,
        s.status,
        s.actor,
        in_utc(s.started_at),
        s.duration_ms,
        s.input and pack(s.input),
        s.output and pack(s.output),
        s.attrs and pack(s.attrs),
    ]
    usage = s.usage and msgspec.structs.astuple(s.usage)
    rest = event.run, s.error, s.model, usage, s.billing, s.cost_usd, s.price_source, s.cost_note
    if rest != _NO_REST:
        body += rest
    return s.id, rank_of(event), _encode(body)


# Loading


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
    """Load each run's events, in start order. Without content, only the question's source is kept.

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
            if text and not _may_hold(run, rows[run.key], texts, text):
                yield []
                continue
            events = _events(run, rows[run.key], texts, content)
            if run.indexed == OLD:
                events = by_run([*db.old_events(run.key), *events]).get(run.id, [])
            # Release 0.2 stored such marks. They count until the index of replies has their run.
            has_marks = has_replies and any(map(RepeatRecord.matches, events))
            if has_marks and run.key > replies.last_unread(db):
                events = without_copy_marks(events)
            events += copy_marks(contested.get(run.key, ()), run.id, as_str(run.project))
            yield sorted(events, key=time_of)


class _Texts:
    """The shared texts of some runs, fetched together when the first is needed."""

    def __init__(self, db: SqlTransaction, runs: Sequence[Stored]) -> None:
        self._db = db
        self._runs = runs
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


def _may_hold(run: Stored, rows: list[Row], texts: _Texts, text: str) -> bool:
    """Look for a text in a run's stored JSON, which is far quicker than to load the run."""
    if run.indexed == OLD:
        return True
    bodies = [*(body for *_, body in rows), *texts.of(run).values()]
    return may_hold(f"{as_str(run.project)} {b' '.join(bodies).decode()}", text)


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
            if run.indexed != AWAITED:
                fields["project"] = project
            events.append(Mark(run_id=run.id, id=name[1:], name=ScoreRecord.MARK, **fields))
        elif name[0] != "t":
            spans.append((_decode_span(body), name, rank))
    spans.sort(key=lambda each: (each[0].started_at, each[1]))
    asking = _question_sources({name: body.parent_id for body, name, _ in spans})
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
            input=unpack(s.input) if content or name in asking else None,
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


def _question_sources(parents: dict[str, str | None]) -> tuple[str | None, str | None]:
    """Find the root and its first child, given each span's parent in start order."""
    root = next((span for span, parent in parents.items() if parent is None), None)
    if root is None:
        # Until its caller arrives, the only part from another process is the root.
        tops = [span for span, parent in parents.items() if parent not in parents]
        root = tops[0] if len(tops) == 1 else None
    others = parents.keys() - {root}
    children = (span for span, parent in parents.items() if span != root and parent not in others)
    return root, next(children, None)

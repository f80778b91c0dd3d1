"""Turn events into rows. This comes before a transaction, so that its lock is held briefly."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from spanloom._runs.copies import without_copy_marks
from spanloom._schema.events import Event, Mark, by_run, in_utc, rank_of, to_micros
from spanloom._schema.records import ScoreRecord
from spanloom._stores.sql.database import Row
from spanloom._stores.texts import Packer

_encode = msgspec.json.Encoder().encode

# Lists of messages seldom recur in another run. They stay with their run's events, since each
# shared text costs a write to a random page of an index.
_EXTENSION, _LIST, _SHORT_LIST = b'{"$":"', ord("["), 200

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
        """With all its texts, if the run has been erased or rewritten since that write."""
        old = self.after
        is_right = old is None or (old[:2] == now[:2] and old.writes < now.writes)
        return self if is_right else _packed(self.events, Packer(), None)

    def holding(self, events: list[Event]) -> "Packed":
        """With these events in the place of its own."""
        if events:
            return _packed(events, Packer(), None)
        return Packed(self.project, self.run_id, [], [], {}, {}, Packer(), None)


Packers = dict[tuple[str, str], tuple[Packer, Facts]]
"""By project and run id: the texts that a run has stored, and its latest write."""


def pack(events: Iterable[Event], packers: Packers) -> list[Packed]:
    """In order of project and id. Takes out the `packers` that it uses: a write may yet fail."""
    by_project: dict[str, list[Event]] = {}
    for event in without_copy_marks(events):
        by_project.setdefault(event.project, []).append(event)
    return [
        _packed(latest, *(packers.pop((project, run_id), None) or (Packer(), None)))
        for project, sent in sorted(by_project.items())
        for run_id, latest in sorted(by_run(sent).items())
    ]


def thread_hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _packed(events: list[Event], packer: Packer, after: Facts | None) -> Packed:
    rows, texts = [_row(event, packer) for event in events], {}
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
    """An end outranks a start, and a later mark an earlier. `loading` reads the body."""
    pack = packer.pack
    if isinstance(event, Mark):
        if ScoreRecord.matches(event):
            # Not pooled: texts belong to a project, and a score may come before that is known.
            score = event.project, event.span_id, event.actor, in_utc(event.at), event.attrs
            return f"s{event.id}", to_micros(event.at), _encode(score)
        mark = event.span_id, event.name, event.actor, in_utc(event.at), pack(event.attrs)
        return f"m{event.id}", to_micros(event.at), _encode(mark)
    s = event.span
    given, result, attrs = s.input and pack(s.input), s.output and pack(s.output), s.attrs
    body: list[object] = [s.parent_id, s.kind, s.name, s.status, s.actor, in_utc(s.started_at)]
    body += s.duration_ms, given, result, attrs and pack(attrs)
    usage = s.usage and msgspec.structs.astuple(s.usage)
    rest = event.run, s.error, s.model, usage, s.billing, s.cost_usd, s.price_source, s.cost_note
    if rest != _NO_REST:
        body += rest
    return s.id, rank_of(event), _encode(body)

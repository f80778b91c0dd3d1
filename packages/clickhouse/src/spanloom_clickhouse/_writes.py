"""Store, rewrite and delete runs, side by side and without transactions.

A rewrite reads some runs, stores a new edition of them, and erases all that was written before it
began. It first announces itself in `spanloom_edits`. That keeps other rewrites out, and tells a
writer whose batch was under way, and may have been missed, to store it again.
"""

import contextlib
import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from msgspec import structs

from spanloom import Event, StoreBusyError, StoreError
from spanloom.records import ScoreRecord
from spanloom.stores import news_after_edit, separate_projects
from spanloom_clickhouse import _erasures, _events
from spanloom_clickhouse._database import Database, in_pieces
from spanloom_clickhouse._erasures import Records

Edit = Callable[[list[Event]], list[Event]]

_RUNS_AT_ONCE = 200
# A rewrite that has been silent for this long counts as killed.
_TURN_SECONDS = 60


def append(db: Database, events: Sequence[Event]) -> None:
    """Store a batch. Raises ValueError, and stores nothing, if another project has a root's run."""
    records = Records(db)
    erased = records.erased({(event.project, event.run_id) for event in events})
    events = [event for event in events if (event.project, event.run_id) not in erased]
    events, edited = _separated(db, events)
    events = _without_erased_users(db, records, events)
    events = _after_edits(db, events, edited)
    began = records.read_at
    while events:
        _events.append(db, events)
        [(began, rewritten)] = db.rows(
            "SELECT toUnixTimestamp64Micro(now64(6)), groupUniqArrayArray(runs)"
            f" FROM spanloom_edits WHERE edition >= {began}"
        )
        rewritten = set(rewritten)
        events = [event for event in events if event.run_id in rewritten]


def _separated(db: Database, events: Sequence[Event]) -> tuple[list[Event], set[str]]:
    """Give the events under the ids to use, and the ids of the runs that have been rewritten."""

    def events_of(run_id: str) -> list[Event]:
        stored = _events.load(db, [run_id]).get(run_id, [])
        return [*stored, *(event for event in kept if event.run_id == run_id)]

    def owners(run_ids: list[str]) -> dict[str, str]:
        stored = _events.heads(db, run_ids)
        wanted = set(run_ids)
        edited.update(run_id for run_id, head in stored.items() if head.is_edited)
        old = {run_id: head.project for run_id, head in stored.items() if head.has_arrived}
        new = {
            e.run_id: e.project for e in kept if e.run_id in wanted and not ScoreRecord.matches(e)
        }
        return old | new

    edited: set[str] = set()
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
        _events.append(db, moved)
        _erasures.erase(db, left, db.now())
    return kept, edited


def _without_erased_users(db: Database, records: Records, events: list[Event]) -> list[Event]:
    def load(run_ids: list[str]) -> Iterator[list[Event]]:
        for some in in_pieces(run_ids):
            yield from _events.load(db, some).values()

    sent: dict[tuple[str, str], list[Event]] = {}
    for event in events:
        sent.setdefault((event.project, event.run_id), []).append(event)
    late = records.of_erased_users(sent, load)
    if not late:
        return events
    records.add_runs(late, with_user=True)
    stored = list(_events.heads(db, [run_id for _, run_id in late]))
    # Should this fail, as for want of a right, the runs are pending and an indexer erases them.
    db.note_writes(stored, ended=set(stored))
    with contextlib.suppress(StoreError):
        for some in in_pieces(stored):
            _erasures.erase(db, some, db.now())
    for run in late:
        del sent[run]
    return list(itertools.chain(*sent.values()))


def _after_edits(db: Database, events: list[Event], edited: set[str]) -> list[Event]:
    """Leave out what would bring back text that a rewrite has removed."""
    kept = [event for event in events if event.run_id not in edited]
    for some in in_pieces(sorted(edited), _RUNS_AT_ONCE):
        stored = _events.load(db, some)
        for run_id in some:
            sent = [event for event in events if event.run_id == run_id]
            kept += news_after_edit(stored.get(run_id, []), sent)
    return kept


def remove_erased(db: Database, runs: dict[str, list[Event]], read_at: int) -> set[str]:
    """Erase the loaded runs that got past an erasure, as a batch under way can. Returns their ids.

    `read_at` is a time before this call, and what has been stored since then stays.
    """
    records = Records(db)
    by_key = {(events[0].project, run_id): events for run_id, events in runs.items() if events}
    erased = set(records.erased(by_key))
    late = set(records.of_erased_users(by_key, lambda ids: [])) - erased
    records.add_runs(late, with_user=True)
    run_ids = {run_id for _, run_id in erased | late}
    if run_ids:
        # A user who only reads may lack the right.
        with contextlib.suppress(StoreError):
            _erasures.erase(db, sorted(run_ids), read_at)
    return run_ids


def delete(db: Database, run_ids: Sequence[str], with_user: bool = False) -> None:
    records = Records(db)
    _erasures.finish(db)
    for some in in_pieces(run_ids):
        # Scores alone are no run, and must not keep theirs out.
        heads = _events.heads(db, some).items()
        records.add_runs(
            [(head.project, run) for run, head in heads if head.has_arrived], with_user
        )
        _erasures.erase(db, some, db.now())


def rewrite(db: Database, run_ids: Sequence[str], edit: Edit) -> None:
    db.upgrade()
    _erasures.finish(db)
    for some in in_pieces(run_ids):
        with _turn(db, some) as edition:
            for few in in_pieces(some, _RUNS_AT_ONCE):
                old = _events.load(db, few)
                _events.append(db, [event for run in old.values() for event in edit(run)], edition)
                # The new edition must not bring back a run that has been deleted meanwhile.
                remove_erased(db, old, db.now())
                _renew(db, edition, some)
            _erasures.begin(db, some, edition)
        _erasures.finish(db)


@contextlib.contextmanager
def _turn(db: Database, run_ids: list[str]) -> Iterator[int]:
    """Wait until no other rewrite is under way, and give the edition. Two that meet step back."""
    while True:
        edition = db.now()
        db.append("edits", [(edition, run_ids, False)])
        try:
            if _live_editions(db) <= {edition} and not _erasures.unfinished(db):
                yield edition
                return
        finally:
            db.append("edits", [(edition, run_ids, True)])
        while _live_editions(db):
            time.sleep(random.uniform(0.1, 0.5))
        _erasures.finish(db)
        time.sleep(random.uniform(0, 0.1))


def _live_editions(db: Database) -> set[int]:
    rows = db.rows(
        "SELECT edition FROM spanloom_edits GROUP BY edition HAVING NOT max(is_over)"
        f" AND max(written_at) > now64(6) - {_TURN_SECONDS}"
    )
    return {edition for (edition,) in rows}


def _renew(db: Database, edition: int, run_ids: list[str]) -> None:
    db.append("edits", [(edition, run_ids, False)])
    sql = f"SELECT 1 FROM spanloom_erasures WHERE edition > {edition} AND edition IN"
    is_overtaken = db.rows(f"{sql} (SELECT edition FROM spanloom_edits)")
    if is_overtaken:
        raise StoreBusyError("this edit took so long that another has begun; repeat the command")

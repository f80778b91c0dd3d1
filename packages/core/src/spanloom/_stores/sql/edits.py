"""Remove and replace runs, in steps that need little room and let writers in between them.

A text may be shared, and finding out takes a walk through every run's links. So a step only lists
its runs' texts in `loose_texts`, and `sweep` later walks without a lock. A writer that links to a
listed text takes it off the list, so none that is in use can be deleted. Whatever is cut short
stays listed for the next sweep.
"""

import re
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from spanloom import _progress
from spanloom._runs.content import takes_no_content
from spanloom._runs.edits import arrived_between, in_project, news_after_edit
from spanloom._runs.erasures import RunKey
from spanloom._schema.events import Event, SpanStart
from spanloom._stores.sql import replies, writes
from spanloom._stores.sql.database import (
    AWAITED,
    NoRoomError,
    SqlDatabase,
    SqlTransaction,
    as_str,
)
from spanloom._stores.sql.erasures import remember_runs
from spanloom._stores.sql.event_rows import Packed, Stored, hashes_in, load, pack, runs_named

T = TypeVar("T")
Edit = Callable[[list[Event]], list[Event]]
Step = Callable[[SqlTransaction], None]

_FIRST_STEP = 8
_STEP_SECONDS = 0.1
_MOST_REWRITTEN = 50
_EVENTS_OF_A_LARGE_RUN = 200
_RELIST = "ON CONFLICT (hash, project) DO UPDATE SET listing = excluded.listing"


def _in_steps(
    database: SqlDatabase,
    items: Sequence[T],
    plan: Callable[[Sequence[T]], Step],
    progress: str,
    most: int = 10_000,
) -> None:
    """Work through `items`, as many at a time as are quickly done and fit on the disk.

    `plan` prepares a step without the lock, and returns the part that needs it.
    """
    done = 0
    size = _FIRST_STEP
    while done < len(items):
        _progress.show(progress.format(f"{done:,} of {len(items):,}"))
        some = items[done : done + size]
        step = plan(some)
        try:
            with database.writing(patient=True, alone=True) as db:
                began = time.monotonic()
                step(db)
        except NoRoomError:
            if len(some) == 1:
                raise
            size = most = len(some) // 2
            continue
        took = time.monotonic() - began
        done += len(some)
        is_quick = took < _STEP_SECONDS
        size = min(size * 2, most) if is_quick else max(size // 2, 1)
        if done < len(items):
            # Writers poll for the lock, so they need a gap to find it free.
            time.sleep(min(took / 2, _STEP_SECONDS))
    _progress.clear()


def delete(database: SqlDatabase, run_ids: Sequence[str], with_user: bool = False) -> None:
    """Remove runs, and remember them. `sweep` must follow."""

    def remove(db: SqlTransaction, some: Sequence[str]) -> None:
        runs = runs_named(db, some)
        # Scores alone are no run, and must not keep theirs out.
        known = [(as_str(run.project), run.id) for run in runs if run.indexed != AWAITED]
        _remove(db, runs)
        remember_runs(db, known, with_user)

    _in_steps(database, run_ids, lambda some: lambda db: remove(db, some), "Deleting: {} runs")


def delete_late(database: SqlDatabase, runs: Sequence[RunKey]) -> bool:
    """Remove runs that have turned out to be an erased user's. Tell whether any was stored."""
    wanted = set(runs)
    with database.writing(alone=True) as db:
        stored = [
            run
            for run in runs_named(db, [run_id for _, run_id in runs])
            if run.indexed == AWAITED or (as_str(run.project), run.id) in wanted
        ]
        _remove(db, stored)
        remember_runs(db, runs, with_user=True)
    return bool(stored)


def _remove(db: SqlTransaction, runs: Sequence[Stored]) -> None:
    """Delete runs, but leave their texts, and the events of large ones, to `sweep`."""
    projects = {run.key: run.project for run in runs}
    keys = list(projects)
    links = db.among("SELECT run, hashes FROM run_texts WHERE run {}", keys)
    loose = {(name, projects[key]) for key, joined in links for name in hashes_in(joined)}
    counts = db.among("SELECT run, count(*) FROM events WHERE run {} GROUP BY run", keys)
    large = {key for key, count in counts if count > _EVENTS_OF_A_LARGE_RUN}

    writes.outdate(db, replies.rivals(db, keys).difference(keys))
    writes.drop_from_index(db, keys)
    db.among("DELETE FROM events WHERE run {}", [key for key in keys if key not in large])
    for table in "run_texts", "threads", "replies":
        db.among(f"DELETE FROM {table} WHERE run {{}}", keys)
    db.among("DELETE FROM runs WHERE key {}", keys)
    db.insert("loose_runs", [(key,) for key in large])
    listing = secrets.randbits(62)
    db.insert("loose_texts", [(*text, listing) for text in sorted(loose)], _RELIST)


class _Draft(NamedTuple):
    """A run as it was read, and as it is to be."""

    run: Stored
    old: list[Event]
    new: list[Event]
    packed: list[Packed]


def rewrite(database: SqlDatabase, run_ids: Sequence[str], edit: Edit) -> None:
    """Replace each run's events, and keep those that arrive meanwhile. `sweep` must follow."""

    def plan(some: Sequence[str]) -> Step:
        with database.reading() as db:
            runs = runs_named(db, some) if db else []
            loaded = list(load(db, runs, content=True)) if db else []
        drafts = [_draft(run, old, edit) for run, old in zip(runs, loaded, strict=True)]
        return lambda db: _replace(db, {draft.run.id: draft for draft in drafts}, edit)

    _in_steps(database, run_ids, plan, "Rewriting: {} runs", _MOST_REWRITTEN)


def _draft(run: Stored, old: list[Event], edit: Edit) -> _Draft:
    new = edit(list(old)) if old else []
    return _Draft(run, old, new, pack(new, {}))


def _replace(db: SqlTransaction, drafts: dict[str, _Draft], edit: Edit) -> None:
    runs = runs_named(db, list(drafts))
    packed: list[Packed] = []
    late: list[Event] = []
    open_spans = {}
    for run in runs:
        draft = drafts[run.id]
        if (run.key, run.writes) != (draft.run.key, draft.run.writes):
            [now] = load(db, [run], content=True)
            if run.key == draft.run.key:
                late += _arrivals(draft, now)
            else:
                # Another edit came first, and this one must build on it.
                draft = _draft(run, now, edit)
        packed += draft.packed
        open_spans[run.id] = [e.span.id for e in draft.new if isinstance(e, SpanStart)]
        if takes_no_content(draft.new):
            open_spans[run.id].append(writes.NO_CONTENT)
    _remove(db, runs)
    written = writes.insert(db, sorted(packed, key=lambda run: run[:2]), None)
    written += writes.insert(db, pack(late, {}), None)
    writes.outdate(db, writes.rivals_of(db, written))
    for run_id, span_ids in open_spans.items():
        db.run("UPDATE runs SET open_at_edit = ? WHERE id = ?", [" ".join(span_ids), run_id])


def _arrivals(draft: _Draft, now: list[Event]) -> list[Event]:
    events = news_after_edit(draft.new, arrived_between(draft.old, now))
    if draft.new and draft.new[0].project != draft.old[0].project:
        return in_project(events, draft.new[0].project)
    return events


def sweep(database: SqlDatabase) -> None:
    """Delete what removed runs have left: their events, and the texts that no other run uses."""
    with database.reading() as db:
        keys = [key for (key,) in db.run("SELECT run FROM loose_runs")] if db else []
    for key in keys:
        _sweep_events(database, key)
    _sweep_texts(database)


def _sweep_events(database: SqlDatabase, key: int) -> None:
    def plan(some: Sequence[str]) -> Step:
        def step(db: SqlTransaction) -> None:
            db.among("DELETE FROM events WHERE run = ? AND id {}", some, [key])

        return step

    with database.reading() as db:
        rows = db.run("SELECT id FROM events WHERE run = ?", [key]) if db else []
    _in_steps(database, [name for (name,) in rows], plan, "Deleting: {} events")
    with database.writing(patient=True, alone=True) as db:
        db.run("DELETE FROM loose_runs WHERE run = ?", [key])


def _sweep_texts(database: SqlDatabase) -> None:
    listed: defaultdict[Any, dict[bytes, int]] = defaultdict(dict)
    unused: dict[Any, set[bytes]] = {}
    with database.reading() as db:
        if db is None:
            return
        for name, project, listing in db.run("SELECT hash, project, listing FROM loose_texts"):
            listed[project][name] = listing
        for project, texts in listed.items():
            unused[project] = set(texts)
            sql = "SELECT hashes FROM run_texts JOIN runs ON runs.key = run WHERE project = ?"
            for (joined,) in db.stream(sql, [project]):
                unused[project].difference_update(hashes_in(joined))
    for project, texts in listed.items():
        _delete_texts(database, project, texts, unused[project])


def _delete_texts(
    database: SqlDatabase, project: Any, listed: dict[bytes, int], unused: set[bytes]
) -> None:
    def remove(db: SqlTransaction, some: Sequence[bytes]) -> None:
        these = "WHERE project = ? AND hash {}"
        rows = db.among(f"SELECT hash, listing FROM loose_texts {these}", some, [project])
        # One that has been listed anew may have gained a link since the walk.
        names = [name for name, listing in rows if listed[name] == listing]
        db.among(f"DELETE FROM texts {these}", [n for n in names if n in unused], [project])
        db.among(f"DELETE FROM loose_texts {these}", names, [project])

    names = sorted(listed)
    _in_steps(database, names, lambda some: lambda db: remove(db, some), "Clearing: {} texts")


def holding(db: SqlTransaction, spellings: Sequence[str]) -> list[str]:
    """Find the runs that brought a text with one of these, even if they no longer use it."""
    search = re.compile("|".join(map(re.escape, spellings)), re.I).search
    texts = db.stream("SELECT hash, body FROM texts")
    hashes = {name for name, body in texts if search(body.decode())}
    if not hashes:
        return []
    links = db.stream("SELECT id, hashes FROM run_texts JOIN runs ON runs.key = run")
    return [run_id for run_id, joined in links if not hashes.isdisjoint(hashes_in(joined))]

"""Store events, within the caller's transaction. With `pack`, this is all that an app pays for.

Rows are locked in one order, runs, texts and then loose texts, so that writers do not deadlock.
"""

import itertools
import time
from collections.abc import Iterable, Sequence

import msgspec

from spanloom._runs.content import without_content
from spanloom._runs.edits import news_after_edit
from spanloom._runs.erasures import RunKey
from spanloom._runs.ownership import separate_projects
from spanloom._schema.events import Event, Mark, SpanEnd, time_of, to_micros
from spanloom._schema.records import ScoreRecord
from spanloom._schema.scores import ANY_PROJECT
from spanloom._stores.sql import replies
from spanloom._stores.sql.database import (
    AWAITED,
    ENDED,
    INDEX_TABLES,
    LISTED,
    OLD,
    ONLY_SCORES,
    PENDING,
    STARTED,
    SqlTransaction,
    as_str,
)
from spanloom._stores.sql.erasures import SqlErasures
from spanloom._stores.sql.event_rows import Facts, Packed, load, pack, runs_keyed, runs_named

_RUNS = "runs (id, project, started_at, root, created_at, written_at, indexed)"
_MERGE_RUNS = f"""ON CONFLICT (id) DO UPDATE SET
    project = CASE WHEN excluded.root > {ONLY_SCORES} OR length(old.project) = 0
        THEN excluded.project ELSE old.project END,
    started_at = CASE WHEN excluded.root > old.root
        OR (excluded.root = old.root AND excluded.started_at < old.started_at)
        THEN excluded.started_at ELSE old.started_at END,
    root = CASE WHEN excluded.root > old.root THEN excluded.root ELSE old.root END,
    written_at = excluded.written_at, writes = old.writes + 1
    WHERE old.project = excluded.project OR old.root = {ONLY_SCORES}"""
_MERGE_EVENTS = """ON CONFLICT (run, id) DO UPDATE SET rank = excluded.rank, body = excluded.body
    WHERE excluded.rank > old.rank"""
_MERGE_THREADS = """ON CONFLICT (run, key) DO UPDATE
    SET resumed = old.resumed | excluded.resumed, paused = old.paused | excluded.paused"""
_FACTS = """id || ' ' || key || ' ' || created_at || ' ' || writes || ' ' || indexed || ' ' || root
    || ' ' || started_at || CASE WHEN open_at_edit IS NULL THEN ' 0' ELSE ' 1' END"""

NO_CONTENT = "no-content"
"""In `open_at_edit`, for a run whose content has been removed."""

Written = list[tuple[Facts, Packed]]


class ErasedUserError(Exception):
    """Some runs of a batch are an erased user's. They must be erased before it is tried again."""

    def __init__(self, runs: list[RunKey]) -> None:
        self.runs = runs


def insert(db: SqlTransaction, packed: list[Packed], erasures: SqlErasures | None) -> Written:
    """Store all that has not been erased. `erasures` is None for events that were stored before."""
    if erasures:
        erased = erasures.erased(run[:2] for run in packed)
        packed = [run for run in packed if run[:2] not in erased]
    written: dict[int, tuple[Facts, Packed]] = {}
    for project, group in itertools.groupby(packed, lambda run: run.project):
        runs = {run.run_id: run for run in group}
        found = _put_runs(db, project, runs).items()
        ours = [(now, runs.pop(run_id).following(now)) for run_id, now in found]
        if erasures:
            # Only now that the runs are locked, since another batch may bring half of the facts.
            _check_users(db, erasures, ours)
        ours = [(now, _after_edit(db, now, run) if now.is_edited else run) for now, run in ours]
        done = _put_events(db, ours, erasures is None or erasures.has_loose_texts)
        if runs:
            # These have an id that another project holds.
            foreign = [event for run in runs.values() for event in run.events]
            done += insert(db, pack(_separate_foreign(db, foreign), {}), erasures)
        written |= {now.key: (now, run) for now, run in done}
    return list(written.values())


def _check_users(db: SqlTransaction, erasures: SqlErasures, runs: Written) -> None:
    """Raise ErasedUserError if some of the runs turn out to be an erased user's."""
    sent = {run[:2]: run.events for now, run in runs if now.started_at < erasures.latest}
    found = erasures.of_erased_users(sent, lambda ids: load(db, runs_named(db, ids), content=False))
    if found:
        raise ErasedUserError(found)


def _after_edit(db: SqlTransaction, now: Facts, run: Packed) -> Packed:
    """Leave out what would bring back text that an edit has removed. It seldom loads the run."""
    [(were_open,)] = db.run("SELECT open_at_edit FROM runs WHERE key = ?", [now.key])
    if NO_CONTENT in were_open:
        run = run.holding(without_content(run.events))
    places = [row[:2] for row in run.rows[: len(run.events)]]
    sql = "SELECT id, rank FROM events WHERE run = ? AND id {}"
    ranks = {row[0]: row[1] for row in db.among(sql, [name for name, _ in places], [now.key])}
    if not ranks:
        return run
    news = [
        event
        for event, (name, rank) in zip(run.events, places, strict=True)
        if name not in ranks or rank > ranks[name]
    ]
    if any(isinstance(event, SpanEnd) and event.span.id in were_open for event in news):
        [stored] = load(db, runs_keyed(db, [now.key]), content=True)
        return run.holding(news_after_edit(stored, news))
    return run if len(news) == len(run.events) else run.holding(news)


def _put_events(db: SqlTransaction, runs: Written, has_loose_texts: bool) -> Written:
    """Store the rows of some runs of one project. Return those that have more than scores."""
    events = [(now.key, *row) for now, run in runs for row in run.rows]
    db.insert("events", events, _MERGE_EVENTS, idempotent=True)
    threads = [(now.key, name, *row) for now, run in runs for name, row in run.threads.items()]
    db.insert("threads", threads, _MERGE_THREADS, idempotent=True)
    replies.add(db, [row for now, run in runs for row in replies.rows_of(now.key, run.events)])
    bodies = {name: body for _, run in runs for name, body in run.texts.items()}
    texts = [(bytes.fromhex(name), runs[0][1].project, bodies[name]) for name in sorted(bodies)]
    db.insert("texts", texts, "ON CONFLICT DO NOTHING", idempotent=True)
    links = [(now.key, bytes.fromhex("".join(run.texts))) for now, run in runs if run.texts]
    db.insert("run_texts", links)
    if texts and has_loose_texts:
        _keep_texts(db, runs[0][1].project, [name for name, _, _ in texts])

    runs = [(now, run) for now, run in runs if now.root != ONLY_SCORES]
    for now, run in runs:
        if now.indexed == AWAITED:
            _drop_foreign_scores(db, now.key, run.project)
    outdated = [now.key for now, _ in runs if now.indexed >= LISTED]
    if outdated:
        drop_from_index(db, outdated)
        db.among(f"UPDATE runs SET indexed = {PENDING} WHERE key {{}}", outdated)
    return runs


def _keep_texts(db: SqlTransaction, project: str, hashes: list[bytes]) -> None:
    """Take texts off the list of those that a sweep may delete."""
    whose = db.text(project)
    listed = db.among("SELECT hash FROM loose_texts WHERE project = ? AND hash {}", hashes, [whose])
    # One by one, since a single statement locks its rows in no certain order.
    for name in sorted({name for (name,) in listed}):
        db.run("DELETE FROM loose_texts WHERE project = ? AND hash = ?", [whose, name])


def rivals_of(db: SqlTransaction, written: Written) -> set[int]:
    """Find the runs whose bills a write may have changed, by bringing a copy of a call."""
    starts = [
        (now.key, event.span.started_at)
        for now, run in written
        for event in run.events
        if isinstance(event, SpanEnd) and event.span.kind == "model"
    ]
    if not starts:
        return set()
    since = to_micros(min(start for _, start in starts))
    return replies.rivals(db, list({key for key, _ in starts}), since)


def outdate(db: SqlTransaction, keys: Iterable[int]) -> None:
    """Have these runs indexed anew, even if an indexer has just read them."""
    rows = db.among("SELECT id, key FROM runs WHERE key {}", list(keys))
    # One by one and in a writer's order, since a single statement locks its rows in any order.
    for _, key in sorted(map(tuple, rows)):
        db.run(
            "UPDATE runs SET writes = writes + 1,"
            f" indexed = CASE WHEN indexed = {OLD} THEN {OLD} ELSE {PENDING} END WHERE key = ?",
            [key],
        )
    drop_from_index(db, [key for _, key in rows])


def drop_from_index(db: SqlTransaction, keys: list[int]) -> None:
    for table in INDEX_TABLES:
        db.among(f"DELETE FROM {table} WHERE run {{}}", keys)
    db.among("DELETE FROM words WHERE rowid {}", keys)


def _put_runs(db: SqlTransaction, project: str, runs: dict[str, Packed]) -> dict[str, Facts]:
    """Store the runs' heads, and return the facts of each that is not another project's."""
    now = time.time_ns() // 1000
    heads = []
    for _, run_id, events, *_ in runs.values():
        # The run's start is that of its root, or else of the best events that there are.
        dating: Sequence[Event] = [
            event
            for event in events
            if not isinstance(event, Mark) and event.span.parent_id is None
        ]
        if dating:
            root = ENDED if SpanEnd in map(type, dating) else STARTED
        else:
            dating = [event for event in events if not ScoreRecord.matches(event)]
            root = 0 if dating else ONLY_SCORES
        indexed = PENDING if dating else AWAITED
        began = to_micros(min(map(time_of, dating or events)))
        heads.append((run_id, project, began, root, now, now, indexed))
    db.insert(_RUNS, heads, _MERGE_RUNS)

    # As one row, since Python gives up its lock for each, and a busy app is slow to hand it back.
    ours = f"(project = ? OR root = {ONLY_SCORES})"
    sql = f"SELECT {db.joined(_FACTS)} FROM runs WHERE {ours} AND id {{}}"
    found = {}
    for (joined,) in db.among(sql, list(runs), [db.text(project)]):
        if joined:
            for run_id, *facts in map(str.split, joined.split(",")):
                found[run_id] = Facts(*map(int, facts))
    return found


# Projects that send events under one run's id


def _separate_foreign(db: SqlTransaction, events: list[Event]) -> Sequence[Event]:
    """Choose which of one project's events for others' runs to store, and under which ids."""

    def owners(run_ids: list[str]) -> dict[str, str]:
        sql = f"SELECT id, project FROM runs WHERE root > {ONLY_SCORES} AND id {{}}"
        return {run_id: as_str(project) for run_id, project in db.among(sql, run_ids)}

    def events_of(run_id: str) -> list[Event]:
        return next(load(db, runs_named(db, [run_id]), content=False))

    kept, moves = separate_projects(events, owners, events_of)
    for old, new in moves.items():
        # The new id can hold only scores, of someone who could not have been given it yet.
        db.run("DELETE FROM events WHERE run IN (SELECT key FROM runs WHERE id = ?)", [new])
        db.run("DELETE FROM runs WHERE id = ?", [new])
        drop_from_index(db, [key for (key,) in db.run("SELECT key FROM runs WHERE id = ?", [old])])
        db.run(
            f"UPDATE runs SET id = ?, writes = writes + 1, indexed = {PENDING} WHERE id = ?",
            [new, old],
        )
    return kept


def _drop_foreign_scores(db: SqlTransaction, key: int, project: str) -> None:
    """Delete the early scores of other projects, now that the run has arrived."""
    rows = db.run("SELECT id, body FROM events WHERE run = ? AND id > 's' AND id < 't'", [key])
    senders = {name: msgspec.json.decode(body)[0] for name, body in rows}
    foreign = [name for name, sender in senders.items() if sender not in (project, ANY_PROJECT)]
    db.among("DELETE FROM events WHERE run = ? AND id {}", foreign, [key])

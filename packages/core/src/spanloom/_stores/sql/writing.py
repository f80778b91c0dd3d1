"""Store events, within the caller's transaction. With `packing`, this is all that an app pays for.

Rows are locked in one order, runs and then texts, so that writers do not deadlock.
"""

import itertools
import time
from collections.abc import Sequence

from spanloom._schema.events import Event, Mark, SpanEnd, is_score, time_of
from spanloom._schema.times import to_micros
from spanloom._stores.sql.database import (
    AWAITED,
    ENDED,
    INDEX_TABLES,
    LISTED,
    ONLY_SCORES,
    PENDING,
    STARTED,
    SqlTransaction,
)
from spanloom._stores.sql.ownership import drop_foreign_scores, separate_foreign
from spanloom._stores.sql.packing import Facts, Packed, pack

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
_FACTS = "id || ' ' || key || ' ' || created_at || ' ' || writes || ' ' || indexed || ' ' || root"

Written = list[tuple[Facts, Packed]]


def insert(db: SqlTransaction, packed: list[Packed]) -> Written:
    written: dict[int, tuple[Facts, Packed]] = {}
    for project, group in itertools.groupby(packed, lambda run: run.project):
        runs = {run.run_id: run for run in group}
        found = _put_runs(db, project, runs).items()
        done = _put_events(db, [(now, runs.pop(run_id).following(now)) for run_id, now in found])
        if foreign := [event for run in runs.values() for event in run.events]:
            done += insert(db, pack(separate_foreign(db, foreign, drop_from_index), {}))
        written |= {now.key: (now, run) for now, run in done}
    return list(written.values())


def _put_events(db: SqlTransaction, runs: Written) -> Written:
    """The runs are of one project. Returns those that have more than scores."""
    events = [(now.key, *row) for now, run in runs for row in run.rows]
    db.insert("events", events, _MERGE_EVENTS, idempotent=True)
    threads = [(now.key, name, *row) for now, run in runs for name, row in run.threads.items()]
    db.insert("threads", threads, _MERGE_THREADS, idempotent=True)
    bodies = {name: body for _, run in runs for name, body in run.texts.items()}
    texts = [(bytes.fromhex(name), runs[0][1].project, bodies[name]) for name in sorted(bodies)]
    db.insert("texts", texts, "ON CONFLICT DO NOTHING", idempotent=True)
    links = [(now.key, bytes.fromhex("".join(run.texts))) for now, run in runs if run.texts]
    db.insert("run_texts", links)

    runs = [(now, run) for now, run in runs if now.root != ONLY_SCORES]
    for now, run in runs:
        if now.indexed == AWAITED:
            drop_foreign_scores(db, now.key, run.project)
    if outdated := [now.key for now, _ in runs if now.indexed >= LISTED]:
        drop_from_index(db, outdated)
        db.among(f"UPDATE runs SET indexed = {PENDING} WHERE key {{}}", outdated)
    return runs


def drop_from_index(db: SqlTransaction, keys: list[int]) -> None:
    for table in INDEX_TABLES:
        db.among(f"DELETE FROM {table} WHERE run {{}}", keys)
    db.among("DELETE FROM words WHERE rowid {}", keys)


def _put_runs(db: SqlTransaction, project: str, runs: dict[str, Packed]) -> dict[str, Facts]:
    """The facts of each run that is not another project's."""
    now, heads = time.time_ns() // 1000, []
    for _, run_id, events, *_ in runs.values():
        roots = [e for e in events if not isinstance(e, Mark) and e.span.parent_id is None]
        own: Sequence[Event] = roots or [event for event in events if not is_score(event)]
        root = 0 if not roots else ENDED if SpanEnd in map(type, roots) else STARTED
        root, indexed = (root, PENDING) if own else (ONLY_SCORES, AWAITED)
        began = to_micros(min(map(time_of, own or events)))
        heads.append((run_id, project, began, root, now, now, indexed))
    db.insert(_RUNS, heads, _MERGE_RUNS)

    # As one row, since Python gives up its lock for each, and a busy app is slow to hand it back.
    ours = f"(project = ? OR root = {ONLY_SCORES})"
    sql = f"SELECT {db.joined(_FACTS)} FROM runs WHERE {ours} AND id {{}}"
    found = {}
    for (joined,) in db.among(sql, list(runs), [db.text(project)]):
        for run_id, *facts in map(str.split, joined.split(",") if joined else ()):
            found[run_id] = Facts(*map(int, facts))
    return found

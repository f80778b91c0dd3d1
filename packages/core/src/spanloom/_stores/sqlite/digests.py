"""The tables that make lists, search and sums quick.

They are filled when someone needs them, so that a traced app never pays for it.
"""

import sqlite3
from datetime import datetime

import msgspec

from spanloom._runs.digest import SUMMED, digest
from spanloom._schema.sinks import Aggregate
from spanloom._stores.sqlite import reading, rows

RUNS_AT_ONCE = 50


def stale_runs(db: sqlite3.Connection, running_too: bool) -> list[tuple[int, str]]:
    sql = "SELECT key, id FROM runs WHERE stale AND (? OR status != 'running') LIMIT ?"
    return db.execute(sql, (running_too, RUNS_AT_ONCE)).fetchall()


def refresh(db: sqlite3.Connection, runs: list[tuple[int, str]]) -> None:
    for key, run_id in runs:
        made = digest(reading.events(db, run_id))
        forget(db, key)
        db.execute("INSERT INTO summaries VALUES (?, ?)", (key, msgspec.json.encode(made.summary)))
        db.execute("INSERT INTO words (rowid, body) VALUES (?, ?)", (key, " ".join(made.words)))
        at, project = rows.to_micros(made.summary.started_at), made.summary.project
        db.executemany(
            f"INSERT INTO figures VALUES (?, ?, ?, ?, ?, ?{', ?' * len(SUMMED)})",
            (
                (by, at, key, place, project, each.key, *(getattr(each, n) for n in SUMMED))
                for place, (by, each) in enumerate(made.figures)
            ),
        )
        db.execute("UPDATE runs SET stale = 0 WHERE key = ?", (key,))


def forget(db: sqlite3.Connection, key: int) -> None:
    if db.execute("DELETE FROM summaries WHERE run = ?", (key,)).rowcount:
        db.execute("DELETE FROM words WHERE rowid = ?", (key,))
        db.execute("DELETE FROM figures WHERE run = ?", (key,))


def aggregate(
    db: sqlite3.Connection,
    by: str,
    project: str | None,
    since: datetime | None,
    until: datetime | None,
    seconds: int | None,
) -> list[Aggregate]:
    found = db.execute(
        f"SELECT key, at / :step * :step, max(at), {', '.join(f'sum({n})' for n in SUMMED)}"
        " FROM figures WHERE kind = :by AND at >= :since AND at < :until"
        " AND (:project IS NULL OR project = :project) GROUP BY 1, 2",
        {
            "by": by,
            "project": project,
            "since": rows.to_micros(since) if since else -(2**62),
            "until": rows.to_micros(until) if until else 2**62,
            "step": seconds and seconds * 1_000_000,
        },
    )
    return [
        Aggregate(key, None if start is None else rows.to_time(start), rows.to_time(last), *sums)
        for key, start, last, *sums in found
    ]

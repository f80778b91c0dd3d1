"""Write and remove runs, within the caller's transaction."""

import sqlite3
from collections.abc import Iterable

from spanloom._runs.assemble import by_run, time_of
from spanloom._schema.events import Event, Mark, SpanEnd, SpanStart
from spanloom._stores.pooling import Packer
from spanloom._stores.sqlite import digests, rows

_MAX_PACKERS = 2000
_SPAN_NAMES = rows.SPAN_COLUMNS.split(", ")
_PUT_SPAN = (
    f"INSERT INTO spans (run, {rows.SPAN_COLUMNS}) VALUES (?{', ?' * len(_SPAN_NAMES)})"
    " ON CONFLICT (run, id) DO UPDATE"
    f" SET {', '.join(f'{n} = excluded.{n}' for n in _SPAN_NAMES[1:])}"
    " WHERE excluded.ended > ended"
)
_PUT_MARK = (
    f"INSERT INTO marks (run, {rows.MARK_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)"
    " ON CONFLICT (run, id) DO UPDATE SET at = excluded.at, attrs = excluded.attrs"
    " WHERE excluded.at > at"
)
_PUT_RUN = (
    "INSERT INTO runs (id, project, started_at) VALUES (?, ?, ?)"
    " ON CONFLICT (id) DO UPDATE SET started_at = min(started_at, excluded.started_at), stale = 1"
)


def insert(db: sqlite3.Connection, events: Iterable[Event], packers: dict[int, Packer]) -> None:
    """`packers` remembers, for each unfinished run, the texts that are stored already."""

    spans, marks, texts = [], [], []
    for run_id, latest in by_run(events).items():
        first = min(latest, key=time_of)
        db.execute(_PUT_RUN, (run_id, first.project, rows.to_micros(time_of(first))))
        key, project = db.execute(
            "SELECT key, project FROM runs WHERE id = ?", (run_id,)
        ).fetchone()
        if project != first.project:
            raise ValueError(f"the run {run_id} belongs to another project")
        packer = packers.setdefault(key, Packer())
        for event in latest:
            if isinstance(event, Mark):
                marks.append(rows.mark_row(key, event, packer))
                continue
            spans.append(rows.span_row(key, event, packer))
            if event.span.parent_id is None:
                _index_root(db, key, event)
                if isinstance(event, SpanEnd):
                    packers.pop(key, None)
        texts += [(key, project, bytes.fromhex(h), body) for h, body in packer.take_new().items()]

    db.executemany(_PUT_SPAN, spans)
    db.executemany(_PUT_MARK, marks)
    db.executemany(
        "INSERT OR IGNORE INTO texts (project, hash, body) VALUES (?, ?, CAST(? AS TEXT))",
        (text[1:] for text in texts),
    )
    db.executemany(
        "INSERT OR IGNORE INTO run_texts SELECT ?, key FROM texts WHERE project = ? AND hash = ?",
        (text[:3] for text in texts),
    )
    while len(packers) > _MAX_PACKERS:
        del packers[next(iter(packers))]


def _index_root(db: sqlite3.Connection, key: int, event: SpanStart | SpanEnd) -> None:
    changed = db.execute(
        "UPDATE runs SET status = ?, session_id = ? WHERE key = ? AND status = 'running'",
        (event.span.status, event.run and event.run.session_id, key),
    ).rowcount
    if changed and event.run:
        db.executemany(
            "INSERT OR REPLACE INTO threads VALUES (?, ?, ?, ?)",
            [(key, thread.key, thread.resumed, thread.paused) for thread in event.run.threads],
        )


def remove(db: sqlite3.Connection, run_id: str) -> None:
    for (key,) in db.execute("SELECT key FROM runs WHERE id = ?", (run_id,)).fetchall():
        for table in ("spans", "marks", "run_texts", "threads"):
            db.execute(f"DELETE FROM {table} WHERE run = ?", (key,))
        digests.forget(db, key)
        db.execute("DELETE FROM runs WHERE key = ?", (key,))


def remove_unused(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM texts WHERE key NOT IN (SELECT text FROM run_texts)")
    # The index holds on to deleted words until it is merged.
    db.execute("INSERT INTO words (words) VALUES ('optimize')")

"""A file's format, which `user_version` holds.

The step from format 1 only sets its tables aside. Readers move the runs out of them, some at a
time, so the app that comes first is not held up.
"""

import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from spanloom._schema.errors import StoreError
from spanloom._schema.events import Event, Mark, RunInfo, SpanEnd, SpanStart, to_time
from spanloom._schema.span import Billing, Error, Span, Usage
from spanloom._stores.sql.database import OLD
from spanloom._stores.sql.event_rows import thread_hash
from spanloom._stores.sql.tables import sql_tables
from spanloom._stores.sqlite import words
from spanloom._stores.texts import Unpacker

APPLICATION_ID = int.from_bytes(b"SPLM")
FORMAT = 3
OLDEST_READABLE = 2
"""Format 3 adds only what writers need, so a reader leaves a file of format 2 as it is."""
OLDEST_SQLITE = (3, 24)

_OLD_INDEX = ("summaries", "words", "figures")
_OLD_TABLES = ("runs", "spans", "marks", "texts", "run_texts", "threads", *_OLD_INDEX)
_KEY = "integer PRIMARY KEY AUTOINCREMENT"
_WORDS = "CREATE VIRTUAL TABLE words USING fts5(body, tokenize=ascii, detail=none, columnsize=0)"


def check_library() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StoreError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and a store needs"
            f" {'.'.join(map(str, OLDEST_SQLITE))} or later; use a newer Python, or a .jsonl file"
        )


def version_of(db: sqlite3.Connection, path: Path) -> int:
    """Read the format, which is 0 for an empty file. Refuse a file that we must not touch."""
    owner, version, objects = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != APPLICATION_ID and (owner or version or objects):
        raise StoreError(f"{path} is another program's database; choose another path")
    if version > FORMAT:
        raise StoreError(
            f"{path} was written by a newer Spanloom (format {version}); upgrade spanloom"
        )
    return int(version)


def must_migrate_to_read(db: sqlite3.Connection, version: int) -> bool:
    """Tell whether even a reader needs the file in the current format."""
    if version in (0, FORMAT):
        return False
    return version < OLDEST_READABLE or words.is_broken(db)


def migrate(db: sqlite3.Connection, path: Path) -> None:
    """Bring a file to the current format. Call within a write transaction, which is the lock."""
    version = version_of(db, path)
    if version == FORMAT:
        return
    if version == 0:
        db.execute("CREATE TABLE api_keys (id TEXT PRIMARY KEY, body BLOB NOT NULL)")
    else:
        # Older releases left deleted text in places that only a VACUUM reaches.
        db.execute("CREATE TABLE needs_vacuum (since integer)")
        if words.is_broken(db):
            words.mend(db)
    if version == 1:
        for table in _OLD_TABLES:
            db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    for statement in sql_tables(
        key=_KEY,
        int64="integer",
        text="text",
        ascii="text",
        blob="blob",
        clustered="WITHOUT ROWID",
        after=version,
    ):
        db.execute(statement)
    if version < 2:
        db.execute(_WORDS)
    if version == 1:
        db.execute(
            "INSERT INTO runs SELECT key, id, project, started_at, 0, 0, 0, 0, ?, NULL"
            " FROM old_runs",
            (OLD,),
        )
        db.create_function("hash", 1, thread_hash)
        db.execute("INSERT INTO threads SELECT run, hash(key), resumed, paused FROM old_threads")
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT}")


def drop_old_tables(db: sqlite3.Connection) -> None:
    for table in _OLD_TABLES:
        db.execute(f"DROP TABLE IF EXISTS old_{table}")


# Reading format 1


_TYPES = {"billing": Billing, "error": Error, "run_info": RunInfo}


def old_events(db: sqlite3.Connection, run: int) -> list[Event]:
    """Read a run from the tables of format 1."""
    [(run_id, project)] = db.execute("SELECT id, project FROM old_runs WHERE key = ?", (run,))
    linked = "SELECT hash, body FROM old_run_texts JOIN old_texts ON key = text WHERE run = ?"
    unpacker = Unpacker({name.hex(): body for name, body in db.execute(linked, (run,))}.get)
    found: list[Event] = []
    for fields in _old_rows(db, "old_marks", run, unpacker):
        found.append(Mark(run_id=run_id, project=project, **fields))
    for fields in _old_rows(db, "old_spans", run, unpacker):
        cls = SpanEnd if fields.pop("ended") else SpanStart
        info = fields.pop("run_info", None)
        tokens = [fields.pop(name) for name in Usage.__struct_fields__ if name in fields]
        span = Span(**fields, usage=Usage(*tokens) if tokens else None)
        found.append(cls(run_id=run_id, project=project, span=span, run=info))
    return found


def _old_rows(
    db: sqlite3.Connection, table: str, run: int, unpacker: Unpacker
) -> Iterator[dict[str, Any]]:
    """Read a run's rows as fields, without the first column, which is the run, and empty cells."""
    cursor = db.execute(f"SELECT * FROM {table} WHERE run = ?", (run,))
    names = [column[0] for column in cursor.description]
    for row in cursor.fetchall():
        cells = zip(names[1:], row[1:], strict=True)
        yield {name: _old_value(name, cell, unpacker) for name, cell in cells if cell is not None}


def _old_value(column: str, cell: Any, unpacker: Unpacker) -> Any:
    if column in ("at", "started_at"):
        return to_time(cell)
    if column in _TYPES:
        return msgspec.json.decode(cell, type=_TYPES[column])
    if column in ("attrs", "input", "output"):
        return unpacker.unpack(msgspec.json.decode(cell))
    return cell

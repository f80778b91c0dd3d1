"""A file's format, which `user_version` holds.

The step from format 1 only sets its tables aside. Readers move the runs out of them, some at a
time, so the app that comes first is not held up.
"""

import sqlite3
from pathlib import Path

from spanloom._schema.errors import StoreError
from spanloom._stores.sql.database import OLD
from spanloom._stores.sql.packing import thread_hash
from spanloom._stores.sql.tables import sql_tables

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
    """0 for an empty file. Refuses, without writing, a file that we must not touch."""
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


def migrate(db: sqlite3.Connection, path: Path) -> None:
    """Call within a write transaction, which is the lock."""
    if (version := version_of(db, path)) == FORMAT:
        return
    if version == 0:
        db.execute("CREATE TABLE api_keys (id TEXT PRIMARY KEY, body BLOB NOT NULL)")
    else:
        # Older releases left deleted text in places that only a VACUUM reaches.
        db.execute("CREATE TABLE needs_vacuum (since integer)")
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

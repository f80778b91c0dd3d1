"""The tables. Steps only ever get added; `user_version` counts those that a file has had."""

import sqlite3
from pathlib import Path

from spanloom._schema.errors import StoreError

APPLICATION_ID = int.from_bytes(b"SPLM")

STEPS = [
    [
        # A key is never used again, so a writer can tell that a run was rewritten under it.
        """CREATE TABLE runs (
            key INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            project TEXT NOT NULL,
            started_at INTEGER NOT NULL,
            session_id TEXT,
            status TEXT NOT NULL DEFAULT 'running',
            stale INTEGER NOT NULL DEFAULT 1
        )""",
        "CREATE INDEX runs_by_time ON runs (started_at, id)",
        "CREATE INDEX runs_by_project ON runs (project, started_at, id)",
        "CREATE INDEX runs_by_session ON runs (session_id) WHERE session_id IS NOT NULL",
        "CREATE INDEX stale_runs ON runs (key) WHERE stale",
        """CREATE TABLE spans (
            run INTEGER NOT NULL,
            id TEXT NOT NULL,
            ended INTEGER NOT NULL,
            parent_id TEXT,
            kind TEXT NOT NULL,
            name TEXT NOT NULL,
            status TEXT NOT NULL,
            actor TEXT NOT NULL,
            started_at INTEGER NOT NULL,
            duration_ms REAL,
            model TEXT,
            cost_usd REAL,
            price_source TEXT,
            cost_note TEXT,
            input_tokens INTEGER,
            output_tokens INTEGER,
            cache_read_tokens INTEGER,
            cache_write_tokens INTEGER,
            reasoning_tokens INTEGER,
            billing TEXT,
            error TEXT,
            run_info TEXT,
            attrs TEXT,
            input TEXT,
            output TEXT,
            UNIQUE (run, id)
        )""",
        """CREATE TABLE marks (
            run INTEGER NOT NULL,
            id TEXT NOT NULL,
            span_id TEXT,
            name TEXT NOT NULL,
            actor TEXT NOT NULL,
            at INTEGER NOT NULL,
            attrs TEXT,
            UNIQUE (run, id)
        )""",
        """CREATE TABLE texts (
            key INTEGER PRIMARY KEY,
            project TEXT NOT NULL,
            hash BLOB NOT NULL,
            body TEXT NOT NULL,
            UNIQUE (hash, project)
        )""",
        """CREATE TABLE run_texts (
            run INTEGER NOT NULL, text INTEGER NOT NULL, PRIMARY KEY (run, text)
        ) WITHOUT ROWID""",
        """CREATE TABLE threads (
            run INTEGER NOT NULL,
            key TEXT NOT NULL,
            resumed INTEGER NOT NULL,
            paused INTEGER NOT NULL,
            PRIMARY KEY (run, key)
        ) WITHOUT ROWID""",
        "CREATE INDEX threads_by_key ON threads (key)",
        "CREATE TABLE api_keys (id TEXT PRIMARY KEY, body BLOB NOT NULL)",
        # The rest is derived from the above, for each run that is not stale.
        "CREATE TABLE summaries (run INTEGER PRIMARY KEY, body BLOB NOT NULL)",
        "CREATE VIRTUAL TABLE words USING fts5(body, tokenize=ascii, detail=none, columnsize=0)",
        """CREATE TABLE figures (
            kind TEXT NOT NULL,
            at INTEGER NOT NULL,
            run INTEGER NOT NULL,
            place INTEGER NOT NULL,
            project TEXT NOT NULL,
            key TEXT,
            count INTEGER NOT NULL,
            errors INTEGER NOT NULL,
            ended INTEGER NOT NULL,
            duration_ms REAL NOT NULL,
            calls INTEGER NOT NULL,
            unpriced INTEGER NOT NULL,
            input_tokens INTEGER NOT NULL,
            output_tokens INTEGER NOT NULL,
            known_usd REAL NOT NULL,
            PRIMARY KEY (kind, at, run, place)
        ) WITHOUT ROWID""",
        "CREATE INDEX figures_by_run ON figures (run)",
    ],
]


def version_of(db: sqlite3.Connection, path: Path) -> int:
    """0 for an empty file. Refuses, without writing, a file that we must not touch."""
    owner, version, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != APPLICATION_ID and (owner or version or tables):
        raise StoreError(f"{path} is another program's database; choose another path")
    if version > len(STEPS):
        raise StoreError(
            f"{path} was written by a newer Spanloom (format {version}); upgrade spanloom"
        )
    return int(version)


def migrate(db: sqlite3.Connection, path: Path) -> None:
    """Call within a write transaction, which is the lock."""
    if steps := STEPS[version_of(db, path) :]:
        for step in steps:
            for statement in step:
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(STEPS)}")

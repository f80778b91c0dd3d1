"""The tables, in the schema `spanloom`. Steps only ever get added.

Text from a trace is kept as bytes, since PostgreSQL's text and jsonb cannot hold a NUL.
"""

from typing import Any

from psycopg import Connection

from spanloom import StoreError

_LOCK = int.from_bytes(b"SPLMmigr")

STEPS = [
    """
    CREATE SCHEMA IF NOT EXISTS spanloom;
    CREATE TABLE spanloom.migrations (step integer PRIMARY KEY);
    CREATE TABLE spanloom.runs (
        key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        id text COLLATE "C" NOT NULL UNIQUE,
        project text NOT NULL,
        started_at timestamptz NOT NULL,
        session_id bytea,
        status bytea NOT NULL,
        stale boolean NOT NULL DEFAULT true
    );
    CREATE INDEX ON spanloom.runs (started_at, id);
    CREATE INDEX ON spanloom.runs (project, started_at, id);
    CREATE INDEX ON spanloom.runs USING hash (session_id);
    CREATE INDEX ON spanloom.runs (key) WHERE stale;
    CREATE TABLE spanloom.events (
        run bigint NOT NULL,
        id text COLLATE "C" NOT NULL,
        rank bigint NOT NULL,
        body bytea NOT NULL,
        PRIMARY KEY (run, id)
    );
    CREATE TABLE spanloom.texts (
        hash uuid NOT NULL, project text NOT NULL, body bytea NOT NULL, PRIMARY KEY (hash, project)
    );
    CREATE TABLE spanloom.run_texts (run bigint, hash uuid, PRIMARY KEY (run, hash));
    CREATE INDEX ON spanloom.run_texts (hash);
    CREATE TABLE spanloom.threads (
        run bigint, key uuid, resumed boolean NOT NULL, paused boolean NOT NULL,
        PRIMARY KEY (run, key)
    );
    CREATE INDEX ON spanloom.threads (key);
    CREATE TABLE spanloom.api_keys (id text PRIMARY KEY, body bytea NOT NULL);

    -- The rest is derived from the above, for each run that is not stale.
    CREATE TABLE spanloom.summaries (run bigint PRIMARY KEY, body bytea NOT NULL);
    CREATE TABLE spanloom.words (run bigint PRIMARY KEY, body tsvector NOT NULL);
    CREATE INDEX ON spanloom.words USING gin (body);
    CREATE TABLE spanloom.figures (
        run bigint NOT NULL,
        kind text NOT NULL,
        at timestamptz NOT NULL,
        project text NOT NULL,
        key bytea,
        count bigint NOT NULL,
        errors bigint NOT NULL,
        ended bigint NOT NULL,
        duration_ms float8 NOT NULL,
        calls bigint NOT NULL,
        unpriced bigint NOT NULL,
        input_tokens bigint NOT NULL,
        output_tokens bigint NOT NULL,
        known_usd float8 NOT NULL
    );
    CREATE INDEX ON spanloom.figures (run);
    CREATE INDEX ON spanloom.figures (kind, at);
    """,
]


def _version(db: Connection[Any]) -> int:
    if not db.execute(
        "SELECT 1 FROM pg_tables WHERE schemaname = 'spanloom' AND tablename = 'migrations'"
    ).fetchall():
        return 0
    [[version]] = db.execute("SELECT max(step) FROM spanloom.migrations")
    if version > len(STEPS):
        raise StoreError(
            f"the database was written by a newer Spanloom (format {version}); upgrade"
        )
    return int(version)


def migrate(db: Connection[Any]) -> None:
    if _version(db) == len(STEPS):
        return
    db.execute("SELECT pg_advisory_xact_lock(%s)", [_LOCK])
    for step in range(_version(db), len(STEPS)):
        db.execute(STEPS[step].encode())
        db.execute("INSERT INTO spanloom.migrations VALUES (%s)", [step + 1])

"""The tables."""

from spanloom._stores.sql.database import LISTED, PENDING

SUMMED_COLUMNS = {
    "damaged": "integer",
    "calls": "integer",
    "timed": "integer",
    "unpriced": "integer",
    "usd": "float8",
    "input_tokens": "bigint",
    "output_tokens": "bigint",
    "cache_read_tokens": "bigint",
    "cache_write_tokens": "bigint",
    "reasoning_tokens": "bigint",
    "count": "integer",
    "errors": "integer",
    "ended": "integer",
    "duration_ms": "float8",
}
"""The figures of a run or of a part of it, named as in `Tally`, with their types."""


def sql_tables(
    *, key: str, int64: str, text: str, ascii: str, blob: str, clustered: str = "", after: int = 0
) -> list[str]:
    """Give the statements that make a `SqlStore`'s tables, all but `words` and `api_keys`.

    They use the given types of a database.

    With `after`, only those that a store of that format lacks.
    """
    sums = ", ".join(f"{name} {kind}" for name, kind in SUMMED_COLUMNS.items())
    sorts = "by_cost float8, by_duration float8, by_tokens bigint"
    format_2 = f"""
        -- `writes` and `created_at` tell a writer or an indexer that a run changed under it.
        CREATE TABLE runs (
            key {key}, id {ascii} NOT NULL UNIQUE, project {text} NOT NULL,
            started_at bigint NOT NULL, root integer NOT NULL,
            created_at bigint NOT NULL, written_at bigint NOT NULL,
            writes bigint NOT NULL DEFAULT 1, indexed integer NOT NULL DEFAULT {PENDING}
        );
        CREATE INDEX runs_unlisted ON runs (started_at, id) WHERE indexed < {LISTED};
        CREATE INDEX runs_without_words ON runs (started_at, id) WHERE indexed = {LISTED};
        -- `id` is a span's, or m and a mark's, s and a score's, or t and an unshared text's hash.
        CREATE TABLE events (
            run bigint, id {ascii}, rank bigint NOT NULL, body {blob} NOT NULL,
            PRIMARY KEY (run, id)
        );
        CREATE TABLE texts (
            hash {blob}, project {text}, body {blob} NOT NULL, PRIMARY KEY (hash, project)
        );
        -- The hashes of the texts that one batch brought to a run, end to end.
        CREATE TABLE run_texts (run bigint NOT NULL, hashes {blob} NOT NULL);
        CREATE INDEX run_texts_by_run ON run_texts (run);
        CREATE TABLE threads (
            run bigint, key {ascii}, resumed integer NOT NULL, paused integer NOT NULL,
            PRIMARY KEY (run, key)
        ) {clustered};
        CREATE INDEX threads_by_hash ON threads (key);

        -- The rest is the index. It holds only runs that no passing of time can change.
        CREATE TABLE summaries (run {int64} PRIMARY KEY, body {blob} NOT NULL);
        CREATE TABLE run_rows (
            run {int64} PRIMARY KEY, started_at bigint, {sorts}, {sums},
            project {text}, status {text}, id {ascii}, sources {ascii}, call_ms {ascii}
        );
        CREATE INDEX run_rows_by_time ON run_rows (started_at);
        CREATE TABLE span_rows (
            run bigint, place integer, started_at bigint, {sorts},
            kind {text}, name {text}, status {text}, model {text}, run_id {ascii}, id {ascii},
            PRIMARY KEY (run, place)
        ) {clustered};
        -- The largest values among a run's spans of one kind and status. They tell which runs to
        -- look in, at far less cost to a writer than an index on each value.
        CREATE TABLE span_peaks (
            run bigint, kind {text}, status {text}, started_at bigint, {sorts},
            PRIMARY KEY (run, kind, status)
        ) {clustered};
        CREATE TABLE labels (
            run bigint, name {text}, value {text}, PRIMARY KEY (run, name, value)
        ) {clustered};
        CREATE INDEX labels_by_value ON labels (name, value, run);
        -- A run's sums for each model, agent, node and tool. `keyed` is 0 for calls under none.
        -- With the run's start and project, most sums need no other table.
        CREATE TABLE span_sums (
            run bigint, kind {text}, keyed integer, key {text}, {sums}, call_ms {ascii},
            started_at bigint, project {text},
            PRIMARY KEY (kind, keyed, key, run)
        ) {clustered};
        CREATE INDEX span_sums_of_run ON span_sums (run);
        -- The latest score of each name on a run, where `span_id` is empty, and on each span.
        -- It has a `number`, which for a bool is 1 or 0, or else a `label`.
        CREATE TABLE scores (
            run bigint, name {text}, span_id {ascii}, scored_at bigint, is_bool integer,
            number float8, label {text}, PRIMARY KEY (run, name, span_id)
        ) {clustered};
        CREATE INDEX scores_by_name ON scores (name, number, run)
    """
    format_3 = f"""
        -- Null until the run is rewritten. Then the ids of the spans that were open, and
        -- a word for it if its content has been removed.
        ALTER TABLE runs ADD COLUMN open_at_edit {ascii};
        CREATE TABLE erased_runs (
            id {blob}, project_hash bigint, with_user integer NOT NULL,
            PRIMARY KEY (id, project_hash)
        ) {clustered};
        CREATE TABLE erased_users (hash {blob} PRIMARY KEY, erased_at bigint NOT NULL) {clustered};
        -- One row, once a user has been erased. `latest` is the largest `erased_at`.
        CREATE TABLE user_salt (salt {blob} NOT NULL, latest bigint NOT NULL);
        -- The response ids. After `run`, each row is a `Sighting`.
        CREATE TABLE replies (
            run bigint, span bigint, reply bigint NOT NULL, started_at bigint NOT NULL,
            ended_at bigint NOT NULL, witness integer NOT NULL, input_tokens bigint NOT NULL,
            output_tokens bigint NOT NULL, trust integer NOT NULL, PRIMARY KEY (run, span)
        ) {clustered};
        CREATE INDEX replies_by_id ON replies (reply, started_at);
        -- A run's calls that share a model, agent, node and provider. Here `damaged` is 0.
        CREATE TABLE call_sums (
            run bigint, place integer, model {text}, agent {text}, node {text}, provider {text},
            {sums}, call_ms {ascii}, PRIMARY KEY (run, place)
        ) {clustered};
        -- One row. The runs up to this key are of format 2, and not yet in the two tables above.
        CREATE TABLE unread (last bigint);
        INSERT INTO unread SELECT max(key) FROM runs;
        CREATE TABLE shared_values (name {text} PRIMARY KEY, value {text} NOT NULL);
        -- A shared budget in one period. `id` is a hash, and `label` the masked key.
        CREATE TABLE budgets (
            id {blob} PRIMARY KEY, project {text} NOT NULL, per {ascii}, ends_at bigint,
            limits {blob} NOT NULL, label {text}, user_id {text}, nanos bigint NOT NULL DEFAULT 0,
            tokens bigint NOT NULL DEFAULT 0, calls bigint NOT NULL DEFAULT 0
        ) {clustered};
        CREATE INDEX budgets_by_end ON budgets (ends_at);
        -- What each process has added to it, and the numbers of the reports that said so.
        CREATE TABLE budget_shares (
            budget {blob}, id {ascii}, nanos bigint NOT NULL, tokens bigint NOT NULL,
            calls bigint NOT NULL, number bigint NOT NULL, calls_number bigint NOT NULL,
            PRIMARY KEY (budget, id)
        ) {clustered};
        -- What removed runs have left for the next sweep: their events, and their texts.
        CREATE TABLE loose_runs (run {int64} PRIMARY KEY);
        CREATE TABLE loose_texts (
            hash {blob}, project {text}, listing bigint NOT NULL, PRIMARY KEY (hash, project)
        ) {clustered}
    """
    steps = {2: format_2, 3: format_3}
    return [each for number, step in steps.items() if number > after for each in step.split(";")]

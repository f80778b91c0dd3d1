"""The tables. Rows are only appended; of those with one sorting key, the highest version counts."""

from typing import NamedTuple

FORMAT = 3

SCANNED = "~"
"""The last row of `scans`. It sorts after every run's id."""

SPAN_GROUPINGS = ("model", "agent", "node", "tool")
OWN_COLUMNS = ("user", "session", "tag")
"""The labels that are kept apart from the others, since they are asked for most."""
METADATA = "meta."
"""Begins the names of the labels in the column `meta`."""

WORD_START = "W"
"""Begins each stored word, which is in lower case. The index finds only parts of words."""

_WRITTEN = "written_at DateTime64(6) DEFAULT now64(6)"
_NAME = "LowCardinality(String)"
_MAYBE_NAME = "LowCardinality(Nullable(String))"
_TOKENS = ("input", "output", "cache_read", "cache_write", "reasoning")
SUMS = {
    **dict.fromkeys(("count", "errors", "ended", "calls", "unpriced"), "UInt32"),
    "duration_ms": "Float64",
    "usd": "Nullable(Float64)",
    **{f"{name}_tokens": "Nullable(Int64)" for name in _TOKENS},
    "call_ms": "Array(Float64)",
}
_SUMS = ", ".join(map(" ".join, SUMS.items()))
CALLS = f"call Nested(names {_NAME}, key {_MAYBE_NAME}, second_key {_MAYBE_NAME}, {_SUMS})"
"""The column that format 3 adds to `runs`: the `calls` of a `Digest`."""
SORTS = {"cost": "by_cost", "duration": "by_duration", "tokens": "by_tokens"}
_SPAN = (
    f"kind {_NAME}, name {_NAME}, status {_NAME}, model {_MAYBE_NAME},"
    " by_cost Float64, by_duration Float64, by_tokens Int64"
)


class Table(NamedTuple):
    columns: str
    order: str
    engine: str = "ReplacingMergeTree(written_at)"
    month_of: str | None = None
    expiry: str = ""
    granule: int = 1024
    """The fewest rows that can be read."""


TABLES = {
    # An event's month is its own, so it never depends on which event of a run came first.
    # `edition` is 0, or tells the events of a rewrite from those that it replaces.
    "events": Table(
        f"run String, project {_NAME}, edition Int64, id String, rank Int64, at Int64,"
        f" body String CODEC(ZSTD), {_WRITTEN}",
        "run, project, edition, id",
        "ReplacingMergeTree(rank)",
        "at",
    ),
    "texts": Table(
        f"project {_NAME}, hash UUID, body String CODEC(ZSTD), {_WRITTEN}", "project, hash"
    ),
    "run_texts": Table(
        f"run String, project {_NAME}, edition Int64, hash UUID, {_WRITTEN}",
        "run, project, edition, hash",
    ),
    # The response ids. Each row begins with a `Sighting`.
    "replies": Table(
        "run String, span String, reply Int64, started_at Int64, ended_at Int64, witness Int32,"
        f" input_tokens Int64, output_tokens Int64, trust UInt16, edition Int64, {_WRITTEN},"
        " INDEX by_run run TYPE bloom_filter(0.001) GRANULARITY 1",
        "reply, run, span, edition",
    ),
    # How far the runs of format 2 have been read for `replies`, in order of their ids.
    "scans": Table("last String", "last", "ReplacingMergeTree"),
    # A row for each run of each batch, which the opposite `sign` cancels once the index has it.
    "writes": Table(
        f"run String, batch UInt64, sign Int8, ended UInt8, {_WRITTEN}",
        "run",
        "VersionedCollapsingMergeTree(sign, batch)",
        expiry="TTL toDateTime(written_at) + INTERVAL 1 DAY WHERE sign < 0",
    ),
    # An erasure takes several statements, so how far it has come is noted.
    "erasures": Table(
        f"edition Int64, runs Array(String), step UInt8, {_WRITTEN}",
        "edition, cityHash64(runs)",
        "ReplacingMergeTree(step)",
    ),
    # Each rewrite announces itself here, and adds a row to show that it lives or is over.
    "edits": Table(
        f"edition Int64, runs Array(String), is_over UInt8, {_WRITTEN}",
        "edition",
        "ReplacingMergeTree(is_over)",
        expiry="TTL toDateTime(written_at) + INTERVAL 1 DAY",
    ),
    "erased_runs": Table(
        "id String CODEC(ZSTD), project_hash Int64 CODEC(ZSTD), with_user UInt8",
        "id, project_hash",
        "ReplacingMergeTree(with_user)",
    ),
    "erased_users": Table(
        f"hash String, salt {_NAME}, erased_at Int64", "hash", "ReplacingMergeTree(erased_at)"
    ),
    "api_keys": Table(f"id String, body String, {_WRITTEN}", "id"),
    # The index, with one row a run. In order of time, parts seldom overlap, and FINAL costs little.
    # A `peak` has the largest figures among the spans of one kind, name, status and model.
    "runs": Table(
        f"""started_at Int64, id String, version Int64, is_deleted UInt8,
        project {_NAME}, status {_NAME}, by_cost Float64, by_duration Float64, by_tokens Int64,
        damaged UInt8, {_SUMS}, sources Array({_NAME}),
        user Array(String), session Array(String), tag Array({_NAME}),
        meta Map({_NAME}, Array({_NAME})), labels Map({_NAME}, Array({_NAME})),
        words String CODEC(ZSTD),
        thread Nested(key String, resumed UInt8, paused UInt8),
        span Nested({_SPAN}, started_at Int64), peak Nested({_SPAN}),
        score Nested(
            name {_NAME}, span_id String, scored_at Int64, is_bool UInt8,
            number Nullable(Float64), label Nullable(String)
        ),
        {", ".join(f"{by} Nested(key {_MAYBE_NAME}, {_SUMS})" for by in SPAN_GROUPINGS)},
        {CALLS},
        last_span_at Int64 MATERIALIZED arrayMax(span.started_at),
        INDEX by_id id TYPE bloom_filter(0.001),
        INDEX by_session session TYPE bloom_filter(0.001),
        INDEX by_thread thread.key TYPE bloom_filter,
        INDEX by_last_span last_span_at TYPE minmax,
        INDEX by_word words TYPE text(tokenizer = splitByNonAlpha)""",
        "started_at, id",
        "ReplacingMergeTree(version, is_deleted)",
        "started_at",
    ),
    # What a list shows. It is read a few rows at a time, so its granules are small.
    "summaries": Table(
        "started_at Int64, id String, version Int64, summary String CODEC(ZSTD),"
        " resumed Array(String), spans String CODEC(ZSTD)",
        "started_at, id",
        "ReplacingMergeTree(version)",
        "started_at",
        granule=32,
    ),
    "format": Table("number UInt32", "number", "ReplacingMergeTree"),
}


def creation(name: str, is_replicated: bool) -> str:
    """In a Replicated database, the server gives each table its path and its replicas."""
    columns, order, engine, month_of, expiry, granule = TABLES[name]
    month = f"toYYYYMM(fromUnixTimestamp64Micro({month_of}, 'UTC'))" if month_of else "tuple()"
    # Erased text stays on disk as long as the parts that a mutation has replaced.
    return (
        f"CREATE TABLE IF NOT EXISTS spanloom_{name} ({columns})"
        f" ENGINE = {'Replicated' * is_replicated}{engine}"
        f" PARTITION BY {month} ORDER BY ({order}) {expiry}"
        f" SETTINGS index_granularity = {granule}, old_parts_lifetime = 30"
    )

"""Questions to ten million spans in ClickHouse, embedded. It needs the package chdb.

A hundredth of the runs are stored as usual, and the engine copies them under other ids and times.
Given a folder, the store stays there, and a later run within a day asks it again.
"""

import sys

import clickhouse_connect
from clickhouse_connect.driver import Client

from benchmarks._common import median_ms, report
from benchmarks._questions import questions
from benchmarks._sample_runs import RUNS, RUNS_A_BATCH, SPANS_A_RUN, batch
from benchmarks.queries import folder_of_stores
from spanloom.stores import QueryStore, RunQuery, open_store

COPIES = 100
RUNS_AN_INSERT = 10 * RUNS_A_BATCH
# The first runs take up 15 hours, and the last copy comes 110 hours after them.
LATER = "{copy:Int64} * 4000000000"


def copying(table: str, column: str, *also: str) -> str:
    new = f"lower(hex(sipHash128(t.{column}, {{copy:Int64}})))"
    changes = ", ".join([f"{new} AS {column}", *also]).replace("NEW", new)
    return (
        f"INSERT INTO spanloom_{table} SELECT * REPLACE ({changes})"
        f" FROM first_{table} t SETTINGS prefer_column_name_to_alias = 1"
    )


def moved(json: str) -> str:
    """With the copy's id and times. A run's spans begin in its first second, or in the next."""
    second = "formatDateTime(fromUnixTimestamp64Micro(t.started_at + {}, 'UTC'), '%FT%T')".format
    for offset in 0, 10**6:
        json = f"replaceAll({json}, {second(offset)}, {second(f'{offset} + {LATER}')})"
    return f"replaceAll({json}, t.id, NEW)"


STATEMENTS = {
    "events": copying("events", "run", "replaceOne(body, t.run, NEW) AS body"),
    "run_texts": copying("run_texts", "run"),
    "runs": copying(
        "runs",
        "id",
        f"started_at + {LATER} AS started_at",
        f"arrayMap(at -> at + {LATER}, span.started_at) AS `span.started_at`",
        "arrayMap(name -> concat(name, '-', {copy:Int64}), session) AS session",
    ),
    "summaries": copying(
        "summaries",
        "id",
        f"started_at + {LATER} AS started_at",
        *(f"{moved(column)} AS {column}" for column in ("summary", "spans")),
    ),
}


def fill(client: Client, store: QueryStore) -> None:
    for first in range(0, RUNS // 10, RUNS_AN_INSERT):
        starts = range(first, first + RUNS_AN_INSERT, RUNS_A_BATCH)
        store.emit([event for start in starts for event in batch(start)])
    store.search(RunQuery(limit=1))
    for table, statement in STATEMENTS.items():
        rows = f"SELECT * FROM spanloom_{table} FINAL"
        client.command(f"CREATE TABLE first_{table} ENGINE = Memory AS {rows}")
        for copy in range(1, COPIES):
            client.command(statement, {"copy": copy})
        client.command(f"DROP TABLE first_{table}")
    # Otherwise its merges would share the cores with the questions.
    for table in "runs", "summaries":
        client.command(f"OPTIMIZE TABLE spanloom_{table} FINAL")


if __name__ == "__main__":
    with folder_of_stores(sys.argv[1] if sys.argv[1:] else None) as folder:
        path = str(folder / "clickhouse")
        client = clickhouse_connect.get_client(interface="chdb", path=path)
        with open_store(f"clickhouse://localhost/default?interface=chdb&path={path}") as store:
            assert isinstance(store, QueryStore)
            if not store.aggregate("project"):
                fill(client, store)
            report("ClickHouse: spans", store.aggregate("project")[0].count * SPANS_A_RUN, "")
            for what, question in questions(store).items():
                report(f"ClickHouse: {what}", median_ms(question), "ms")
        client.close()

"""A program that upgrades stores, and is killed before a commit of its choice.

Each line of its input is a URI and the number of commits to let through. It answers with the exit
status of a child that has tried.
"""

import itertools
import os
import signal
import sqlite3
import sys

import psycopg

import spanloom_postgres._database  # noqa: F401  Each child would import it again.
from spanloom._stores.sql import index
from spanloom.stores import CostQuery, RunQuery, open_store, queryable


def upgrade(uri):
    """Do all that an older store is owed: its tables, its index and its first erasure."""
    with open_store(uri) as store:
        store.emit([])
        queryable(store).costs(CostQuery(by="provider"))
        store.search(RunQuery(words="parcel"))
        store.delete_user("nobody")


def before_each_commit(act):
    """Call `act` where a driver is about to make a change last."""
    connect, end, replace = sqlite3.connect, psycopg.Transaction.__exit__, os.replace

    def traced_connect(*arguments, **options):
        def trace(statement):
            nonlocal has_written
            if statement.startswith("VACUUM") or (statement == "COMMIT" and has_written):
                act()
            if statement.startswith(("CREATE", "DROP", "INSERT", "UPDATE", "DELETE", "COMMIT")):
                has_written = statement != "COMMIT"

        has_written = False
        db = connect(*arguments, **options)
        db.set_trace_callback(trace)
        return db

    def traced_end(transaction, *error):
        if transaction.connection.execute("SELECT pg_current_xact_id_if_assigned()").fetchone()[0]:
            act()
        return end(transaction, *error)

    def traced_replace(*paths):
        act()
        replace(*paths)

    sqlite3.connect = traced_connect
    psycopg.Transaction.__exit__ = traced_end
    os.replace = traced_replace


def upgrade_until(uri, commits):
    count = itertools.count()

    def kill_if_due():
        if next(count) == commits:
            os.kill(os.getpid(), signal.SIGKILL)

    before_each_commit(kill_if_due)
    upgrade(uri)


if __name__ == "__main__":
    # So that the few runs take several steps.
    index.RUNS_AT_ONCE = 3
    for line in sys.stdin:
        uri, commits = line.rsplit(maxsplit=1)
        child = os.fork()
        if not child:
            upgrade_until(uri, int(commits))
            sys.exit()
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)

"""Remove and replace runs, within a transaction that no other writer shares."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from spanloom import _progress
from spanloom._schema.events import Event
from spanloom._stores.sql import writing
from spanloom._stores.sql.database import SqlTransaction
from spanloom._stores.sql.loading import RUNS_AT_ONCE, hashes_in, load, runs_named
from spanloom._stores.sql.packing import pack

Edit = Callable[[list[Event]], list[Event]]


def replace(db: SqlTransaction, run_ids: Sequence[str], edit: Edit | None) -> None:
    runs = runs_named(db, run_ids)
    freed: defaultdict[Any, set[bytes]] = defaultdict(set)
    for first in range(0, len(runs), RUNS_AT_ONCE):
        _progress.show(f"{'Rewriting' if edit else 'Deleting'}: {first:,} of {len(runs):,} runs")
        some = runs[first : first + RUNS_AT_ONCE]
        loaded = load(db, some, content=True) if edit else ()
        new = [event for old in loaded if edit and old for event in edit(old)]
        projects = {run.key: run.project for run in some}
        keys = list(projects)
        for key, joined in db.among("SELECT run, hashes FROM run_texts WHERE run {}", keys):
            freed[projects[key]].update(hashes_in(joined))
        writing.drop_from_index(db, keys)
        for table in ("events", "run_texts", "threads"):
            db.among(f"DELETE FROM {table} WHERE run {{}}", keys)
        db.among("DELETE FROM runs WHERE key {}", keys)
        writing.insert(db, pack(new, {}))
    for project, hashes in freed.items():
        sql = "SELECT hashes FROM run_texts JOIN runs ON runs.key = run WHERE project = ?"
        for (joined,) in db.stream(sql, [project]):
            hashes.difference_update(hashes_in(joined))
        db.among("DELETE FROM texts WHERE project = ? AND hash {}", sorted(hashes), [project])


def holding(db: SqlTransaction, spellings: Sequence[str]) -> list[str]:
    """The runs that brought a text whose JSON has one of these, even if they no longer use it."""
    search = re.compile("|".join(map(re.escape, spellings)), re.I).search
    texts = db.stream("SELECT hash, body FROM texts")
    if not (hashes := {name for name, body in texts if search(body.decode())}):
        return []
    links = db.stream("SELECT id, hashes FROM run_texts JOIN runs ON runs.key = run")
    return [run_id for run_id, joined in links if not hashes.isdisjoint(hashes_in(joined))]

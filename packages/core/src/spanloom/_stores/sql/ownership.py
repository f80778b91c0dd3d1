"""Keep projects apart that send events under one run's id, within the caller's transaction."""

from collections.abc import Callable, Sequence

import msgspec

from spanloom._runs.ownership import separate_projects
from spanloom._schema.events import Event
from spanloom._schema.scores import ANY_PROJECT
from spanloom._stores.sql.database import ONLY_SCORES, PENDING, SqlTransaction, as_str
from spanloom._stores.sql.loading import load, runs_named


def separate_foreign(
    db: SqlTransaction,
    events: list[Event],
    drop_from_index: Callable[[SqlTransaction, list[int]], None],
) -> Sequence[Event]:
    """Of one project's events for the runs of others, those to store, under the ids to use."""

    def owners(run_ids: list[str]) -> dict[str, str]:
        sql = f"SELECT id, project FROM runs WHERE root > {ONLY_SCORES} AND id {{}}"
        return {run_id: as_str(project) for run_id, project in db.among(sql, run_ids)}

    def events_of(run_id: str) -> list[Event]:
        return next(load(db, runs_named(db, [run_id]), content=False))

    kept, moves = separate_projects(events, owners, events_of)
    for old, new in moves.items():
        # The new id can hold only scores, of someone who could not have been given it yet.
        db.run("DELETE FROM events WHERE run IN (SELECT key FROM runs WHERE id = ?)", [new])
        db.run("DELETE FROM runs WHERE id = ?", [new])
        drop_from_index(db, [key for (key,) in db.run("SELECT key FROM runs WHERE id = ?", [old])])
        db.run(
            f"UPDATE runs SET id = ?, writes = writes + 1, indexed = {PENDING} WHERE id = ?",
            [new, old],
        )
    return kept


def drop_foreign_scores(db: SqlTransaction, key: int, project: str) -> None:
    """The run has arrived, and so it is known whose early scores count."""
    rows = db.run("SELECT id, body FROM events WHERE run = ? AND id > 's' AND id < 't'", [key])
    senders = {name: msgspec.json.decode(body)[0] for name, body in rows}
    foreign = [name for name, sender in senders.items() if sender not in (project, ANY_PROJECT)]
    db.among("DELETE FROM events WHERE run = ? AND id {}", foreign, [key])

"""The records of erasure, within the caller's transaction."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence

from spanloom._runs.erasures import ErasedRun, Erasures, RunKey
from spanloom._stores.sql.database import SqlTransaction

_STATE = """SELECT
    EXISTS (SELECT 1 FROM erased_runs), EXISTS (SELECT 1 FROM loose_texts),
    (SELECT salt FROM user_salt), (SELECT latest FROM user_salt)"""
_MERGE_RUNS = """ON CONFLICT (id, project_hash) DO UPDATE
    SET with_user = old.with_user | excluded.with_user"""
_MERGE_USERS = """ON CONFLICT (hash) DO UPDATE SET erased_at = excluded.erased_at
    WHERE excluded.erased_at > old.erased_at"""


class SqlErasures(Erasures):
    """The erased runs and users.

    Only a transaction that is `alone` adds records, so they hold for the whole of any other.
    """

    def __init__(self, db: SqlTransaction) -> None:
        self._db = db
        [(self._has_runs, self.has_loose_texts, salt, latest)] = db.run(_STATE)
        if salt is not None:
            self.salts = [salt]
            self.latest = latest

    def find_runs(self, run_ids: list[str]) -> Iterator[ErasedRun]:
        sql = "SELECT id, project_hash, with_user FROM erased_runs WHERE id {}"
        for name, project_hash, with_user in self._db.among(sql, _as_bytes(run_ids)):
            yield ErasedRun(name.hex(), project_hash, bool(with_user))

    def find_users(self, hashes: list[bytes]) -> dict[bytes, int]:
        sql = "SELECT hash, erased_at FROM erased_users WHERE hash {}"
        return {row[0]: row[1] for row in self._db.among(sql, hashes)}

    def erased(self, runs: Iterable[RunKey]) -> dict[RunKey, ErasedRun]:
        return super().erased(runs) if self._has_runs else {}

    def add_user(self, user_id: str, project: str | None) -> int:
        """Remember that a user is erased, and return the time of that."""
        now = time.time_ns() // 1000
        [salt] = self.salts or [os.urandom(16)]
        self._db.run("DELETE FROM user_salt")
        self._db.insert("user_salt", [(salt, max(now, self.latest))])
        name = self.user_hash(salt, user_id, project)
        self._db.insert("erased_users", [(name, now)], _MERGE_USERS)
        return now

    def restore(self, runs: Iterable[RunKey]) -> None:
        sql = "DELETE FROM erased_runs WHERE id = ? AND project_hash = ? AND with_user = 0"
        for record in self.erased(runs).values():
            self._db.run(sql, [bytes.fromhex(record.id), record.project_hash])


def remember_runs(db: SqlTransaction, runs: Iterable[RunKey], with_user: bool) -> None:
    records = {ErasedRun.of(project, run_id, with_user) for project, run_id in runs}
    rows = [
        (name, record.project_hash, int(with_user))
        for record in sorted(records)
        for name in _as_bytes([record.id])
    ]
    db.insert("erased_runs", rows, _MERGE_RUNS)


def _as_bytes(run_ids: Sequence[str]) -> list[bytes]:
    """Convert ids, and leave out any that is not hexadecimal, since no run has it."""
    found = []
    for run_id in run_ids:
        try:
            found.append(bytes.fromhex(run_id))
        except ValueError:
            continue
    return found

"""The records of erased runs and users."""

import os
from collections.abc import Iterable, Iterator

from spanloom.stores import ErasedRun, Erasures
from spanloom_clickhouse._database import Database, in_pieces

_STATE = """SELECT toUnixTimestamp64Micro(now64(6)), (SELECT count() FROM spanloom_erased_runs),
    (SELECT groupUniqArray(salt) FROM spanloom_erased_users),
    (SELECT max(erased_at) FROM spanloom_erased_users)"""


class Records(Erasures):
    def __init__(self, db: Database) -> None:
        db.upgrade()
        self._db = db
        [(self.read_at, self._has_runs, salts, self.latest)] = db.rows(_STATE)
        self.salts = [bytes.fromhex(salt) for salt in sorted(salts)]

    def find_runs(self, run_ids: list[str]) -> Iterator[ErasedRun]:
        sql = (
            "SELECT id, project_hash, max(with_user) FROM spanloom_erased_runs"
            " WHERE id IN {ids:Array(String)} GROUP BY id, project_hash"
        )
        for some in in_pieces(run_ids) if self._has_runs else ():
            for run_id, project_hash, with_user in self._db.rows(sql, ids=some):
                yield ErasedRun(run_id, project_hash, bool(with_user))

    def find_users(self, hashes: list[bytes]) -> dict[bytes, int]:
        sql = (
            "SELECT hash, max(erased_at) FROM spanloom_erased_users"
            " WHERE hash IN {hashes:Array(String)} GROUP BY hash"
        )
        return {
            bytes.fromhex(name): erased_at
            for some in in_pieces(each.hex() for each in hashes)
            for name, erased_at in self._db.rows(sql, hashes=some)
        }

    def add_runs(self, runs: Iterable[tuple[str, str]], with_user: bool) -> None:
        self._db.append("erased_runs", [ErasedRun.of(*run, with_user) for run in runs])

    def add_user(self, user_id: str, project: str | None) -> int:
        """Returns the time of the erasure."""
        salt = self.salts[0] if self.salts else os.urandom(16)
        name, now = self.user_hash(salt, user_id, project), self._db.now()
        self._db.append("erased_users", [(name.hex(), salt.hex(), now)])
        return now

    def restore(self, runs: Iterable[tuple[str, str]]) -> None:
        records = [each[:2] for each in self.erased(runs).values() if not each.with_user]
        for some in in_pieces(records):
            test = "(id, project_hash) IN %(records)s AND with_user = 0"
            self._db.erase("erased_runs", test, records=some)

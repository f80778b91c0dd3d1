"""Erase runs, and remember what was erased.

There are no transactions, so an erasure that is cut short is finished later.
"""

import os
from collections.abc import Iterable, Iterator, Sequence

from spanloom.stores import ErasedRun, Erasures
from spanloom_clickhouse import _replies
from spanloom_clickhouse._database import THESE, Database, Row, in_pieces

_BEGUN, _EVENTS_GONE, _DONE = range(3)


def erase(db: Database, run_ids: list[str], edition: int) -> None:
    """Erase what was stored of these runs before an edition of them, which is a time."""
    begin(db, run_ids, edition)
    _carry_out(db, run_ids, edition)


def begin(db: Database, run_ids: list[str], edition: int) -> None:
    """Only note such an erasure, for `finish`."""
    db.append("erasures", [(edition, run_ids, _BEGUN)])


def unfinished(db: Database, older_than_seconds: int = 0) -> Sequence[Row]:
    return db.rows(
        "SELECT edition, runs FROM spanloom_erasures FINAL"
        f" WHERE step < {_DONE} AND edition <= {db.now() - older_than_seconds * 10**6}"
        " ORDER BY edition"
    )


def finish(db: Database, older_than_seconds: int = 0) -> None:
    for edition, run_ids in unfinished(db, older_than_seconds):
        _carry_out(db, run_ids, edition)


def _carry_out(db: Database, run_ids: list[str], edition: int) -> None:
    """Do an erasure. It is safe to repeat, since it spares whatever has been stored since."""
    old = f"run IN %(ids)s AND edition < {edition}"
    old += f" AND toUnixTimestamp64Micro(written_at) <= {edition}"
    db.erase("events", old, ids=run_ids)
    # A writer stores its links before its texts, so a text that it needs never looks unused.
    links = "SELECT project, hash FROM spanloom_run_texts WHERE"
    unused = f"(project, hash) IN ({links} {old}) AND (project, hash) NOT IN ({links} NOT ({old}))"
    db.erase("texts", unused, ids=run_ids)
    db.erase("run_texts", old, ids=run_ids)
    rivals = _replies.rivals(db, run_ids)
    db.erase("replies", old, ids=run_ids)
    db.note_writes(rivals, ended=rivals)
    db.append("erasures", [(edition, run_ids, _EVENTS_GONE)])
    _index_anew(db, run_ids)
    db.append("erasures", [(edition, run_ids, _DONE)])


def _index_anew(db: Database, run_ids: list[str]) -> None:
    """Drop the runs from the index. They are pending first, so none can drop out of sight."""
    now = db.now()
    db.note_writes(run_ids, ended=set(run_ids))
    for table in "runs", "summaries":
        db.erase(table, f"id IN %(ids)s AND version <= {now}", ids=run_ids)


def undo_indexing(db: Database, run_ids: Iterable[str], version: int) -> None:
    """Drop the rows that an indexer wrote after the erasure of runs that it had read before."""
    overlapping = db.rows(
        "SELECT DISTINCT run FROM spanloom_erasures FINAL ARRAY JOIN runs AS run"
        f" WHERE step >= {_EVENTS_GONE} AND toUnixTimestamp64Micro(written_at) >= {version}"
        f" AND {THESE}",
        ids=list(run_ids),
    )
    if overlapping:
        _index_anew(db, [run_id for (run_id,) in overlapping])


def holding(db: Database, spellings: Sequence[str]) -> list[str]:
    """Find the runs whose stored JSON has one of these, also in rows that no longer count."""
    has = "multiSearchAnyCaseInsensitiveUTF8(body, {spellings:Array(String)})"
    rows = db.rows(
        f"SELECT run FROM spanloom_events WHERE {has} UNION DISTINCT"
        " SELECT run FROM spanloom_run_texts WHERE (project, hash) IN"
        f" (SELECT project, hash FROM spanloom_texts WHERE {has})",
        spellings=list(spellings),
    )
    return [run_id for (run_id,) in rows]


# The records of erased runs and users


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
        if not self._has_runs:
            return
        for some in in_pieces(run_ids):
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
        """Remember that a user is erased, and return the time of that."""
        salt = self.salts[0] if self.salts else os.urandom(16)
        name = self.user_hash(salt, user_id, project)
        now = self._db.now()
        self._db.append("erased_users", [(name.hex(), salt.hex(), now)])
        return now

    def restore(self, runs: Iterable[tuple[str, str]]) -> None:
        records = [each[:2] for each in self.erased(runs).values() if not each.with_user]
        for some in in_pieces(records):
            test = "(id, project_hash) IN %(records)s AND with_user = 0"
            self._db.erase("erased_runs", test, records=some)

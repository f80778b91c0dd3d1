"""Erase runs. There are no transactions, so an erasure that is cut short is finished later."""

from collections.abc import Iterable, Sequence

from spanloom_clickhouse import _replies
from spanloom_clickhouse._database import THESE, Database, Row

_BEGUN, _EVENTS_GONE, _DONE = range(3)


def erase(db: Database, run_ids: list[str], edition: int) -> None:
    """What was stored of these runs before an edition of them, which is a time."""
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
    """Safe to repeat at any later time, since it spares whatever has been stored since."""
    old = f"run IN %(ids)s AND edition < {edition}"
    old += f" AND toUnixTimestamp64Micro(written_at) <= {edition}"
    db.erase("events", old, ids=run_ids)
    # A writer stores its links before its texts, so a text that it needs never looks unused.
    links = "(project, hash) {} (SELECT project, hash FROM spanloom_run_texts WHERE {})".format
    db.erase("texts", f"{links('IN', old)} AND {links('NOT IN', f'NOT ({old})')}", ids=run_ids)
    db.erase("run_texts", old, ids=run_ids)
    rivals = _replies.rivals(db, run_ids)
    db.erase("replies", old, ids=run_ids)
    db.note_writes(rivals, ended=rivals)
    db.append("erasures", [(edition, run_ids, _EVENTS_GONE)])
    _index_anew(db, run_ids)
    db.append("erasures", [(edition, run_ids, _DONE)])


def _index_anew(db: Database, run_ids: list[str]) -> None:
    """The runs are pending before their rows go, so none that remains can drop out of sight."""
    now = db.now()
    db.note_writes(run_ids, ended=set(run_ids))
    for table in "runs", "summaries":
        db.erase(table, f"id IN %(ids)s AND version <= {now}", ids=run_ids)


def undo_indexing(db: Database, run_ids: Iterable[str], version: int) -> None:
    """An indexer may have read a run before its erasure, and written the row afterwards."""
    overlapping = db.rows(
        "SELECT DISTINCT run FROM spanloom_erasures FINAL ARRAY JOIN runs AS run"
        f" WHERE step >= {_EVENTS_GONE} AND toUnixTimestamp64Micro(written_at) >= {version}"
        f" AND {THESE}",
        ids=list(run_ids),
    )
    if overlapping:
        _index_anew(db, [run_id for (run_id,) in overlapping])


def holding(db: Database, spellings: Sequence[str]) -> list[str]:
    """The runs whose stored JSON has one of these, also in rows that no longer count."""
    has = "multiSearchAnyCaseInsensitiveUTF8(body, {spellings:Array(String)})"
    rows = db.rows(
        f"SELECT run FROM spanloom_events WHERE {has} UNION DISTINCT"
        " SELECT run FROM spanloom_run_texts WHERE (project, hash) IN"
        f" (SELECT project, hash FROM spanloom_texts WHERE {has})",
        spellings=list(spellings),
    )
    return [run_id for (run_id,) in rows]

"""The index of response ids, which finds the copies of a call in other runs.

Writers fill it, so whoever loads a run learns at once which of its calls another run pays for.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from spanloom._calls.bill import MOST_COMPARED, Sighting
from spanloom._runs.copies import sightings_in
from spanloom._schema.events import Event
from spanloom._stores.sql.database import Row, SqlTransaction

_FIGURES = ("reply", "started_at", "ended_at", "witness", "input_tokens", "output_tokens", "trust")
_NEVER = 2**62
_SPAN_IDS = 2**63
"""Taken from a span's id, to make it fit a signed integer."""


def _nearest(side: str, order: str, otherwise: int) -> str:
    return f"""coalesce((
        SELECT near.started_at FROM replies near
        WHERE near.reply = mine.reply AND near.started_at {side} mine.started_at
        ORDER BY near.started_at {order} LIMIT 1 OFFSET {MOST_COMPARED}
    ), {otherwise})"""


# The pairs that may be one call. Only the nearest are looked at, since a mock has a single id.
_PAIRS = f"""replies mine CROSS JOIN replies other WHERE other.reply = mine.reply
    AND other.started_at >= {_nearest("<=", "DESC", -_NEVER)}
    AND other.started_at <= {_nearest(">=", "ASC", _NEVER)}
    AND other.started_at <= mine.ended_at AND mine.started_at <= other.ended_at
    AND (other.witness <> mine.witness OR mine.witness = 0)"""


def rows_of(key: int, events: Iterable[Event]) -> list[Row]:
    return [(key, int(each.span_id, 16) - _SPAN_IDS, *each[2:]) for each in sightings_in(events)]


def add(db: SqlTransaction, rows: Sequence[Row]) -> None:
    db.insert("replies", rows, "ON CONFLICT DO NOTHING", idempotent=True)


def rivals(db: SqlTransaction, keys: Sequence[int], ended_since: int = -_NEVER) -> set[int]:
    """Find the runs whose bills may depend on these runs' calls, and the reverse."""
    sql = f"""SELECT DISTINCT mine.run, other.run FROM {_PAIRS}
        AND other.run <> mine.run AND mine.ended_at >= ? AND mine.run {{}}"""
    return {key for pair in db.among(sql, keys, [ended_since]) for key in pair}


def contested(db: SqlTransaction, keys: Sequence[int]) -> dict[int, set[Sighting]]:
    """Find each run's sightings that may have a copy, and those copies."""
    figures = ", ".join(f"other.{name}" for name in _FIGURES)
    sql = f"""SELECT mine.run, mine.span, other.run, other.span, {figures} FROM {_PAIRS}
        AND (other.run <> mine.run OR other.span <> mine.span) AND mine.run {{}}"""
    pairs = db.among(sql, keys)
    found: defaultdict[int, set[Sighting]] = defaultdict(set)
    contested_keys = list({row[0] for row in pairs if row[0] != row[2]})
    if not contested_keys:
        return found
    sql = f"SELECT run, span, {', '.join(_FIGURES)} FROM replies WHERE run {{}}"
    rows = [(row[0], row) for row in db.among(sql, contested_keys)]
    rows += [(row[0], row[2:]) for row in pairs]
    named = db.among("SELECT key, id FROM runs WHERE key {}", list({row[0] for _, row in rows}))
    ids = {row[0]: row[1] for row in named}
    for key, (run, span, *rest) in rows:
        found[key].add(Sighting(ids[run], f"{span + _SPAN_IDS:016x}", *rest))
    return found


def last_unread(db: SqlTransaction) -> int:
    """Give the key up to which runs are of format 2, and their replies and calls not indexed."""
    [(last,)] = db.run("SELECT coalesce(max(last), 0) FROM unread")
    return int(last)

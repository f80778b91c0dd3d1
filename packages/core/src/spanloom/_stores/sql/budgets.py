"""The budgets that processes share: a row for each key and period, and one for each share of it."""

import hashlib
import time
from collections.abc import Sequence

import msgspec

from spanloom._runs.edits import text_scrubber
from spanloom._schema.budgets import (
    BudgetAnswer,
    BudgetReport,
    BudgetStatus,
    Limits,
    Spending,
    names_user,
)
from spanloom._schema.events import to_micros, to_time
from spanloom._stores.sql.database import Row, SqlDatabase, SqlTransaction, as_str

# Whole billionths of a dollar add up without drift.
_NANOS = 10**9
# For the processes whose clocks are behind the store's.
_KEPT_MICROS = 24 * 3600 * 10**6

_OPEN = """INSERT INTO budgets (id, project, per, ends_at, limits) VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (id) DO NOTHING"""
_READ = """SELECT b.nanos, b.tokens, b.calls, s.nanos, s.tokens, s.calls, s.number, s.calls_number
    FROM budgets b LEFT JOIN budget_shares s ON s.budget = b.id AND s.id = ? WHERE b.id = ?"""
_PUT_SHARE = """INSERT INTO budget_shares VALUES (?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (budget, id) DO UPDATE SET nanos = excluded.nanos, tokens = excluded.tokens,
    calls = excluded.calls, number = excluded.number, calls_number = excluded.calls_number"""
_PUT_TOTAL = "UPDATE budgets SET nanos = ?, tokens = ?, calls = ?, limits = ? WHERE id = ?"
_CURRENT = """SELECT project, label, per, ends_at, limits, nanos, tokens, calls FROM budgets
    WHERE (ends_at IS NULL OR ends_at > ?)"""


def spend(database: SqlDatabase, reports: Sequence[BudgetReport]) -> list[BudgetAnswer]:
    """Take the reports in one transaction."""
    ids = list(map(_id_of, reports))
    answers = {}
    with database.writing() as db:
        # Rows are locked in one order, so that no two processes wait for each other.
        for place in sorted(range(len(ids)), key=ids.__getitem__):
            answers[place] = _take(db, ids[place], reports[place])
        if any(report.key is not None for report in reports):
            prune(db)
    return [answers[place] for place in range(len(ids))]


def _id_of(report: BudgetReport) -> bytes:
    ends_at = report.ends_at and to_micros(report.ends_at)
    name = ascii((report.project, report.key_hash, report.per, ends_at))
    return hashlib.sha256(name.encode()).digest()[:16]


def _take(db: SqlTransaction, budget: bytes, report: BudgetReport) -> BudgetAnswer:
    """Replace a share's totals, unless a later report has, and grant the calls that fit."""
    limits = msgspec.json.encode(report.limits)
    if not report.is_known:
        ends_at = report.ends_at and to_micros(report.ends_at)
        db.run(_OPEN, [budget, db.text(report.project), report.per, ends_at, limits])
    if db.skip_locked:
        # Here several write at once. The next statement then sees what the last of them left.
        db.run("SELECT 1 FROM budgets WHERE id = ? FOR UPDATE", [budget])
    rows = db.run(_READ, [report.share, budget])
    if not rows or (report.is_known and rows[0][3] is None):
        return BudgetAnswer(Spending(), [], is_erased=True)
    all_nanos, all_tokens, all_calls, *share = rows[0]
    nanos, tokens, calls, number, calls_number = (each or 0 for each in share)
    other_nanos = all_nanos - nanos
    others = Spending(other_nanos / _NANOS, all_tokens - tokens, all_calls - calls)

    if report.number > number:
        number = report.number
        nanos = round(report.spent.usd * _NANOS)
        tokens = report.spent.tokens
    granted = [False] * len(report.wanted or ())
    if report.wanted is not None and report.number > calls_number:
        calls_number = report.number
        calls = report.spent.calls
        for place, wanted in enumerate(report.wanted):
            if wanted.used(others + Spending(nanos / _NANOS, tokens, calls)) < 1:
                granted[place] = True
                calls += 1

    db.run(_PUT_SHARE, [budget, report.share, nanos, tokens, calls, number, calls_number])
    total = other_nanos + nanos, others.tokens + tokens, others.calls + calls
    db.run(_PUT_TOTAL, [*total, limits, budget])
    for column, text in ("label", report.key), ("user_id", report.user_id):
        if text is not None:
            _put_text(db, budget, column, text)
    return BudgetAnswer(others, granted)


def _put_text(db: SqlTransaction, budget: bytes, column: str, text: str) -> None:
    db.run(f"UPDATE budgets SET {column} = ? WHERE id = ?", [db.text(text), budget])


def current(database: SqlDatabase, project: str | None) -> list[BudgetStatus]:
    """List the budgets whose period has not ended, those nearest their limit first."""
    with database.reading() as db:
        # A reader leaves an older format as it is.
        if db is None or not db.has_table("budgets"):
            return []
        rows = _in_project(db, _CURRENT, [time.time_ns() // 1000], project)
    found = list(map(_status, rows))
    return sorted(found, key=lambda each: (-each.used, each.project, each.key or ""))


def _status(row: Row) -> BudgetStatus:
    project, label, per, ends_at, stored_limits, nanos, tokens, calls = row
    limits = msgspec.json.decode(stored_limits, type=Limits)
    spent = Spending(nanos / _NANOS, tokens, calls)
    resets_at = None if ends_at is None else to_time(ends_at)
    used = limits.used(spent)
    return BudgetStatus(as_str(project), as_str(label), per, resets_at, spent, limits, used)


def _in_project(db: SqlTransaction, sql: str, values: Row, project: str | None) -> list[Row]:
    if project is None:
        return db.run(sql, values)
    return db.run(f"{sql} AND project = ?", [*values, db.text(project)])


def _labelled(db: SqlTransaction, project: str | None) -> list[tuple[bytes, str, str | None]]:
    sql = "SELECT id, label, user_id FROM budgets WHERE label IS NOT NULL"
    rows = _in_project(db, sql, [], project)
    return [(budget, as_str(label), as_str(user_id)) for budget, label, user_id in rows]


def delete_user(db: SqlTransaction, user_id: str, project: str | None) -> None:
    """Delete the budgets whose key names a user."""
    theirs = [
        budget
        for budget, label, owner in _labelled(db, project)
        if owner == user_id or (owner is None and names_user(label, user_id))
    ]
    _delete(db, theirs)


def scrub(db: SqlTransaction, text: str, project: str | None) -> None:
    """Replace a text in the keys, and in the ids of their users."""
    scrubbed = text_scrubber([text])
    for budget, label, owner in _labelled(db, project):
        for column, old in ("label", label), ("user_id", owner):
            new = old and scrubbed(old)
            if new and new != old:
                _put_text(db, budget, column, new)


def prune(db: SqlTransaction) -> None:
    """Delete the periods that ended over a day ago."""
    sql = f"SELECT id FROM budgets WHERE ends_at < ? {db.skip_locked}"
    _delete(db, [budget for (budget,) in db.run(sql, [time.time_ns() // 1000 - _KEPT_MICROS])])


def _delete(db: SqlTransaction, budgets: list[bytes]) -> None:
    db.among("DELETE FROM budgets WHERE id {}", budgets)
    db.among("DELETE FROM budget_shares WHERE budget {}", budgets)

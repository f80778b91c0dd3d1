"""How the rows of a sum are told apart."""

from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from spanloom._runs.days import utc_offsets
from spanloom._runs.labels import as_key
from spanloom._runs.sums import SPAN_GROUPINGS, Key
from spanloom._schema.sinks import RunQuery
from spanloom._stores.sql.database import Row, SqlTransaction, as_str
from spanloom._stores.sql.filters import Where, where_listed, where_summed

COST = "coalesce(round(sum(r.usd) * 1e9), -1)"
"""What rows are ranked by: whole nanodollars, whatever the order in which they were added."""

_MICROS_A_DAY = 86_400_000_000


class Groups(NamedTuple):
    by: str | None
    columns: list[str]
    source: str
    """The table whose columns are added up is `r`."""
    where: Where

    def select(self, what: Iterable[str], *also_by: str) -> tuple[str, Row]:
        """Each row has the `columns`, and then `what`."""
        sql = f"SELECT {', '.join([*self.columns, *what])} FROM {self.source} {self.where}"
        keys = ", ".join([*self.columns, *also_by])
        return sql + (keys and f" GROUP BY {keys}"), self.where.values

    def split(self, row: Row) -> tuple[Key, Row]:
        """A row's key, and the rest of it."""
        key, detail, *_ = *map(as_str, row[: len(self.columns)]), None, None
        if self.by in SPAN_GROUPINGS:
            key, detail = detail if key else None, None
        elif self.by == "day":
            key = date.fromordinal(min(max(row[0] + 1, 1), date.max.toordinal())).isoformat()
        return (key, detail), row[len(self.columns) :]


def sums(names: Iterable[str]) -> list[str]:
    return ["count(*)", *(f"sum(r.{name})" for name in names)]


def groups(db: SqlTransaction, runs: RunQuery, by: str | None, zone: str = "UTC") -> Groups:
    """By a label, this leaves out the runs that lack it."""
    if by in (None, "project", "day"):
        columns = [_day(db, zone)] if by == "day" else ["r.project"] * bool(by)
        return Groups(by, columns, "run_rows r", where_listed(db, runs))
    name = db.text(as_key(by or ""))
    if by in SPAN_GROUPINGS:
        where = where_summed(db, runs).add("r.kind = ?", name)
        return Groups(by, ["r.keyed", "r.key"], "span_sums r", where)
    columns = ["l.value", *["r.project"] * (by == "session")]
    where = where_listed(db, runs).add("l.name = ?", name)
    return Groups(by, columns, "run_rows r JOIN labels l ON l.run = r.run", where)


def unlabelled(db: SqlTransaction, runs: RunQuery, by: str) -> Groups:
    """They are added up apart, so that the others can be read in the order of an index."""
    lacks = "NOT EXISTS (SELECT 1 FROM labels l WHERE l.run = r.run AND l.name = ?)"
    return Groups(by, [], "run_rows r", where_listed(db, runs).add(lacks, db.text(as_key(by))))


def _day(db: SqlTransaction, zone: str) -> str:
    """Counts from the year 1, since division rounds towards zero."""
    ends = (f"(SELECT {end}(started_at) FROM run_rows)" for end in ("min", "max"))
    first, last = (int(end or 0) // 10**6 for end in db.run(f"SELECT {', '.join(ends)}")[0])
    found = reversed(utc_offsets(zone, first, last))
    cases = (f"WHEN r.started_at >= {at * 10**6} THEN {by * 10**6}" for at, by in found)
    to_1970 = (date(1970, 1, 1) - date.min).days * _MICROS_A_DAY
    return f"(r.started_at + {to_1970} + CASE {' '.join(cases)} END) / {_MICROS_A_DAY}"

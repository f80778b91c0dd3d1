"""The cost of a period, beside that of the period before."""

from datetime import UTC, date, datetime, time, timedelta

from msgspec import Struct, structs

from spanloom._runs.days import zone_named
from spanloom._schema.errors import SettingError
from spanloom._schema.queries import CostKey, CostQuery, CostReport, CostRow
from spanloom._schema.span import Usage

_NOTHING = CostRow(None, 0, Usage(), 0.0, True, None, None, None, None)


class Compared(Struct, frozen=True):
    now: CostRow
    previous: CostRow


def period_of(query: CostQuery) -> tuple[datetime, datetime]:
    """Give the start and the end of a query's period. Raises SettingError if it has none."""
    since = query.runs.since
    until = query.runs.until or datetime.now(UTC)
    if since is None or since >= until:
        raise SettingError("--compare needs a period, such as --since 7d")
    return since, until


def period_before(query: CostQuery) -> CostQuery:
    """Make the query for every row of the period before, which is as long.

    A period from midnight goes by the clock on the wall.
    """
    since, until = period_of(query)
    zone = zone_named(query.zone)
    first, last = (each.astimezone(zone).replace(tzinfo=None) for each in (since, until))
    try:
        if first.time() == time():
            start = (first - (last - first)).replace(tzinfo=zone).astimezone(UTC)
        else:
            start = since.astimezone(UTC) - (until - since.astimezone(UTC))
    except (OverflowError, ValueError):
        raise SettingError("--compare needs a shorter period") from None
    runs = structs.replace(query.runs, since=start, until=since)
    return structs.replace(query, runs=runs, limit=None)


def side_by_side(query: CostQuery, now: CostReport, previous: CostReport) -> list[Compared]:
    """Pair the rows of two periods, and each day with its counterpart.

    A row that only the earlier period has comes last.
    """
    since, until = period_of(query)
    days = timedelta(days=round((until - since) / timedelta(days=1)))

    def place(row: CostRow) -> tuple[CostKey, str | None]:
        if isinstance(row.key, tuple):
            first, second = row.key
            return (moved(query.by, first), moved(query.then_by, second)), row.project
        return moved(query.by, row.key), row.project

    def moved(by: str | None, key: str | None) -> str | None:
        if by == "day" and key:
            return (date.fromisoformat(key) + days).isoformat()
        return key

    earlier = {place(row): row for row in previous.rows}
    keyed = {(row.key, row.project): row for row in now.rows}
    rows = [Compared(row, earlier.pop(key, _empty(*key))) for key, row in keyed.items()]
    rows += [Compared(_empty(*key), row) for key, row in earlier.items()]
    return rows[: query.limit]


def _empty(key: CostKey, project: str | None) -> CostRow:
    return structs.replace(_NOTHING, key=key, project=project, failed_runs=0, scores={})

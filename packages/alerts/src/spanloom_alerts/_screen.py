"""The alerts that are firing, for the live viewer's overview."""

from collections.abc import Mapping
from datetime import UTC, datetime

from msgspec import Struct

from spanloom import Store
from spanloom.stores import RunQuery
from spanloom_alerts._figures import Group
from spanloom_alerts._messages import Writer
from spanloom_alerts._rules import Rule, Where
from spanloom_alerts._state import REFRESH, Record, State

_MOST_ROWS = 20


class AlertRow(Struct, frozen=True):
    title: str
    statement: str
    """The first line of its message."""
    fired_at: datetime
    unchecked_since: datetime | None
    """Set if checks have stopped, or its rule is gone, so that it may be over."""
    runs: str | None
    """The viewer's address for its runs, after the "#"."""


class AlertList(Struct, frozen=True):
    rows: list[AlertRow]
    """The newest first."""
    count: int


def alerts_view(store: Store, runs: RunQuery, options: Mapping[str, str]) -> AlertList:
    """List the alerts that are firing. Of the filters, only the project counts."""
    found = [
        (record, group)
        for record, group in State(store, read_only=True).firing()
        if runs.project in (None, _project_of(record, group))
    ]
    now = datetime.now(UTC)
    rows = [_row(store, record, group, now) for record, group in reversed(found)]
    rows.sort(key=lambda row: row.unchecked_since is not None)
    return AlertList(rows[:_MOST_ROWS], len(rows))


def _project_of(record: Record, group: Group) -> str | None:
    """Name the one project whose runs make up an alert's figure. None if it may span several."""
    if record.alert.by == "project":
        return group.key
    return group.project or record.alert.project


def _row(store: Store, record: Record, group: Group, now: datetime) -> AlertRow:
    alert = record.alert
    writer = Writer(store, _rule_of(record), viewer="")
    is_stale = now - alert.checked_at > 2 * REFRESH
    # Without all of the rule's filters, a link would lead to other runs.
    has_link = record.where is not None and alert.by != "provider"
    return AlertRow(
        title=writer.title(group),
        statement=writer.breach(record.reading, alert.fired_at),
        fired_at=alert.fired_at,
        unchecked_since=alert.checked_at if is_stale else None,
        runs=writer.address(group, record.reading, alert.fired_at) if has_link else None,
    )


def _rule_of(record: Record) -> Rule:
    """Rebuild the rule as it fired. Another process may have checked it, from its own file."""
    alert = record.alert
    has_fallen = (alert.value or 0) < (alert.limit or 0)
    return Rule(
        name=alert.rule,
        metric=alert.metric,
        window=alert.window,
        by=alert.by,
        above=None if has_fallen else alert.limit,
        below=alert.limit if has_fallen else None,
        where=record.where or Where(),
    )

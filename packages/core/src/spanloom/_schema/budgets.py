"""Budgets that processes share: what a process reports, what a store answers, and what it lists."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, Protocol, runtime_checkable

from msgspec import Meta, Struct

Per = Literal["hour", "day", "week", "month"]
LONGEST_KEY = 500
MOST_REPORTS = 200
"""How many reports a server takes in one request."""

_Count = Annotated[int, Meta(ge=0, le=10**15)]
_Text = Annotated[str, Meta(max_length=4 * LONGEST_KEY)]
_Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16,32}\Z")]


class Spending(Struct, frozen=True):
    """What model calls have used."""

    usd: Annotated[float, Meta(ge=0, le=10**9)] = 0.0
    tokens: _Count = 0
    calls: _Count = 0

    def __add__(self, other: "Spending") -> "Spending":
        usd = round(self.usd + other.usd, 9)
        return Spending(usd, self.tokens + other.tokens, self.calls + other.calls)


class Limits(Struct, frozen=True):
    """A budget's limits. None is no limit."""

    usd: Annotated[float, Meta(ge=0)] | None = None
    tokens: Annotated[int, Meta(ge=0)] | None = None
    calls: Annotated[int, Meta(ge=0)] | None = None

    def used(self, spent: Spending) -> float:
        """The share that is spent of the nearest limit. From 1 on, calls are refused."""
        pairs = (spent.usd, self.usd), (spent.tokens, self.tokens), (spent.calls, self.calls)
        shares = [part / limit if limit else 1.0 for part, limit in pairs if limit is not None]
        return max(shares, default=0.0)


class BudgetReport(Struct, frozen=True, kw_only=True):
    """One process's share of a key's spending in one period, and the calls that it wants to make.

    The figures are totals, so a report that comes twice counts once.
    """

    project: _Text
    key_hash: _Hash
    per: Per | None
    ends_at: Annotated[datetime, Meta(tz=True)] | None
    limits: Limits
    share: _Hash
    """A random id."""
    number: _Count
    """Rises with each report of the share, so that one which comes late changes nothing."""
    is_known: bool
    """Whether the store has confirmed this share before. If it is gone, it was erased."""
    spent: Spending
    wanted: Annotated[list[Limits], Meta(max_length=1000)] | None = None
    """The limits of each call that waits. With None, the report says nothing of calls."""
    key: _Text | None = None
    """Masked. It is sent once."""
    user_id: _Text | None = None
    """The user whom the key names, as their runs have it."""


class BudgetAnswer(Struct, frozen=True):
    """A store's answer to a `BudgetReport`."""

    others: Spending
    """The sum of all other shares."""
    granted: list[bool]
    """For each wanted call, whether it may be made. If so, it is counted."""
    is_erased: bool = False
    """If true, the report was dropped."""


class BudgetStatus(Struct, frozen=True):
    """A shared budget in its current period, with the limits that were last given for it."""

    project: str
    key: str | None
    """Masked like a user id. None until a process has reported it."""
    per: Per | None
    resets_at: datetime | None
    spent: Spending
    limits: Limits
    used: float
    """The share that is spent of the nearest limit."""


@runtime_checkable
class BudgetStore(Protocol):
    """A store that keeps the budgets which processes share."""

    def spend(self, reports: Sequence[BudgetReport]) -> list[BudgetAnswer]:
        """Take the reports, and grant the calls that fit, with no other process in between."""

    def budgets(self, project: str | None = None) -> list[BudgetStatus]:
        """The budgets whose period has not ended, those nearest their limit first."""

    def scrub_budgets(self, text: str, project: str | None = None) -> None:
        """Take a text, in any case, out of the keys. Their spending stays."""


def period_end(per: Per | None, now: datetime) -> datetime | None:
    """Return when the period that holds `now` ends, in UTC. A week begins on Monday."""
    if per is None:
        return None
    hour = now.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
    day = hour.replace(hour=0)
    if per == "hour":
        return hour + timedelta(hours=1)
    if per == "day":
        return day + timedelta(days=1)
    if per == "week":
        return day + timedelta(days=7 - day.weekday())
    return (day.replace(day=1) + timedelta(days=31)).replace(day=1)


def names_user(key: str, user_id: str) -> bool:
    """Whether a key holds a user's id, with no letter or digit right before or after it."""
    if user_id not in key:
        return False
    return re.search(rf"(?<![^\W_]){re.escape(user_id)}(?![^\W_])", key) is not None

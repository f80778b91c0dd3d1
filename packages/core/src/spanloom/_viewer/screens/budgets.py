"""The overview's shared budgets."""

from datetime import datetime

from msgspec import Struct

from spanloom._reports.budgets import budget_words
from spanloom._schema.budgets import BudgetStatus, BudgetStore
from spanloom._schema.errors import StoreError
from spanloom._schema.sinks import Store

_MOST_BUDGETS = 5


class Budget(Struct, frozen=True, kw_only=True):
    key: str
    project: str
    per: str | None
    resets_at: datetime | None
    used: float
    """The share that is spent of the nearest limit."""
    used_text: str
    amounts: list[str]
    """What is spent of each limit that it has."""


class Budgets(Struct, frozen=True):
    rows: list[Budget]
    """Those nearest their limit."""
    count: int | None
    """Of all. None if they could not be read."""


def budgets(store: Store, project: str | None) -> Budgets:
    """List the budgets of the present period that are nearest their limit."""
    if not isinstance(store, BudgetStore):
        return Budgets([], 0)
    try:
        found = store.budgets(project)
    except StoreError:
        # Such as a server whose own store keeps none. The rest of the overview is still true.
        return Budgets([], None)
    return Budgets(list(map(_budget, found[:_MOST_BUDGETS])), len(found))


def _budget(status: BudgetStatus) -> Budget:
    words = budget_words(status)
    amounts = [
        (status.limits.usd, words.cost),
        (status.limits.tokens, f"{words.tokens} tokens"),
        (status.limits.calls, f"{words.calls} calls"),
    ]
    return Budget(
        key=words.key,
        project=status.project,
        per=status.per,
        resets_at=status.resets_at,
        used=status.used,
        used_text=words.used,
        amounts=[text for limit, text in amounts if limit is not None],
    )

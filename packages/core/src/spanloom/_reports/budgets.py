"""A shared budget's spending, in words."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from spanloom._reports.formats import money
from spanloom._schema.budgets import BudgetStatus


class BudgetWords(Struct, frozen=True):
    """Each amount comes with its limit, if it has one, as in "$4.00 of $5.00"."""

    key: str
    used: str
    cost: str
    tokens: str
    calls: str


def budget_words(budget: BudgetStatus) -> BudgetWords:
    """Put a budget's figures into words."""
    spent = budget.spent
    limits = budget.limits
    # Only a budget that refuses calls may read 100%.
    used = budget.used if budget.used >= 1 else min(budget.used, 0.99)
    return BudgetWords(
        key=budget.key or "(unknown)",
        used=f"{used:.0%}",
        cost=_against(spent.usd, limits.usd, money),
        tokens=_against(spent.tokens, limits.tokens, "{:,}".format),
        calls=_against(spent.calls, limits.calls, "{:,}".format),
    )


def _against(spent: float, limit: float | None, write: Callable[[Any], str]) -> str:
    return write(spent) if limit is None else f"{write(spent)} of {write(limit)}"

"""The usage that the app states for a call of its own."""

import contextlib
from collections.abc import Sequence
from typing import Any

from spanloom._safety.guard import warn_once
from spanloom._schema.span import Billing, Usage
from spanloom._values.snapshot import as_name

_LARGEST = 10**12


def _number(value: Any) -> float | None:
    """Counts may come from NumPy, and dollars as a Decimal."""
    if not isinstance(value, str | bytes | bool):
        with contextlib.suppress(Exception):
            return number if 0 <= (number := float(value)) <= _LARGEST else None
    return None


def stated_bill(model: Any, counts: Sequence[Any], provider: Any, usd: Any) -> dict[str, Any]:
    """Arguments for `OpenSpan.end`. A wrong figure leaves the cost unknown, and says so."""
    tokens = [0.0 if count is None else _number(count) for count in counts]
    stated = None if usd is None else _number(usd)
    wrong = [
        f"{name} must be a whole number, 0 or more"
        for name, number in zip(Usage.__struct_fields__, tokens, strict=True)
        if number is None or not number.is_integer()
    ]
    wrong += ["cost_usd must be a number, 0 or more"] if usd is not None and stated is None else []
    problem = f"set_usage: {wrong[0]}" if wrong else None
    if problem:
        warn_once(f"{problem}, so the call's cost is unknown")
    is_counted = not problem and any(count is not None for count in counts)
    return {
        "model": as_name(model) if model else None,
        "usage": Usage(*(int(number or 0) for number in tokens)) if is_counted else None,
        "billing": Billing(
            provider=None if provider is None else as_name(provider),
            reported_usd=None if problem else stated,
            missing=problem,
        ),
    }

"""The status that an exception stands for."""

from collections.abc import Callable

from spanloom._schema.errors import BudgetExceeded

Outcome = Callable[[BaseException], str | None]

_outcomes: list[Outcome] = []


def register_outcome(outcome: Outcome) -> None:
    """Teach every span a framework's exceptions: `outcome` returns a status, or None."""
    if outcome not in _outcomes:
        _outcomes.append(outcome)


def status_of(error: BaseException) -> str:
    """The status of a span that `error` ends."""
    if isinstance(error, BudgetExceeded) or isinstance(error.__cause__, BudgetExceeded):
        return "blocked"
    for outcome in _outcomes:
        if status := outcome(error):
            return status
    if isinstance(error, BaseExceptionGroup):
        statuses = set(map(status_of, error.exceptions))
        return statuses.pop() if len(statuses) == 1 else "error"
    if isinstance(error, SystemExit):
        return "error" if error.code else "ok"
    # `asyncio.timeout` turns the cancellation that it caused into a TimeoutError.
    cause = error.__cause__ if isinstance(error, TimeoutError) else error
    stopped = isinstance(cause, KeyboardInterrupt | GeneratorExit) or (
        type(cause).__name__ in ("CancelledError", "Cancelled")
    )
    return "cancelled" if stopped else "error"

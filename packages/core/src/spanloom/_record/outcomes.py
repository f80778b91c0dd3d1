"""The status that an exception, or a result, stands for."""

from collections.abc import Callable
from typing import Any

from spanloom._schema.errors import BudgetExceeded
from spanloom._schema.span import Error

Outcome = Callable[[BaseException], str | None]

_outcomes: list[Outcome] = []


def register_outcome(outcome: Outcome) -> None:
    """Teach every span a framework's exceptions: `outcome` returns a status, or None."""
    if outcome not in _outcomes:
        _outcomes.append(outcome)


def status_of(error: BaseException) -> str:
    """Give the status of a span that `error` ends."""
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


def error_in_result(output: Any, shows_content: bool) -> Error | None:
    """An MCP client raises nothing when a tool fails, and a tool may pass its result on."""
    if type(output).__name__ != "CallToolResult":
        return None
    if not (getattr(output, "is_error", None) or getattr(output, "isError", None)):
        return None
    texts = (getattr(part, "text", None) for part in getattr(output, "content", ()))
    return Error("ToolError", "\n".join(filter(None, texts)) if shows_content else "")

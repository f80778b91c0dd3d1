"""How a span ended. The SDK's spans hold no exception, and their errors are loose text."""

from typing import Any, NamedTuple

from agents import (
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
)
from agents.tracing import SpanError

from spanloom import Error
from spanloom.adapter import status_of
from spanloom_openai_agents import _internals

_TRIPWIRES = (
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
)


class Outcome(NamedTuple):
    status: str
    error: BaseException | Error | None = None


OK = Outcome("ok")
PAUSED = Outcome("paused")


def tripwire_status(error: BaseException) -> str | None:
    return "blocked" if isinstance(error, _TRIPWIRES) else None


def tripped(guardrail: str) -> Outcome:
    return Outcome("blocked", Error("GuardrailTripwireTriggered", f"{guardrail} tripped"))


def of_exception(error: BaseException, shows_content: bool) -> Outcome:
    """Return an exception's outcome, without its text if the SDK was told to withhold content."""
    if isinstance(error, _TRIPWIRES):
        source: Any = getattr(error, "guardrail_result", error)
        return tripped(source.guardrail.get_name())
    status = status_of(error)
    if shows_content or status not in ("error", "blocked"):
        return Outcome(status, error)
    return Outcome(status, Error(type(error).__name__, "the SDK withholds the details"))


def of_span_error(error: SpanError, kind: str) -> Outcome:
    """Return the outcome that the error on one of the SDK's spans stands for."""
    message = error["message"]
    data = error.get("data") or {}
    if "guardrail" in data:
        return tripped(data["guardrail"])
    if "max_turns" in data:
        text = f"Max turns ({data['max_turns']}) exceeded"
        return Outcome("error", Error("MaxTurnsExceeded", text))
    if _internals.is_cancellation(error):
        return Outcome("cancelled")
    if _internals.is_rejection(error):
        return Outcome("blocked", Error("ApprovalRejected", message))
    return Outcome("error", Error(f"{kind.title()}Error", _internals.detail_of(error) or message))


def stops_the_run(outcome: Outcome) -> bool:
    return outcome.status == "blocked" or getattr(outcome.error, "type", "") == "MaxTurnsExceeded"

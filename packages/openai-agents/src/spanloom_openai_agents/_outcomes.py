"""How a span ended. The SDK's spans hold no exception, and their errors are loose text."""

import inspect
import traceback
from typing import Any, NamedTuple

from agents import (
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    RunResultStreaming,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
)
from agents.tracing import SpanError

from spanloom import Error
from spanloom.adapter import status_of

_TRIPWIRES = (
    InputGuardrailTripwireTriggered,
    OutputGuardrailTripwireTriggered,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
)
_REDACTED = "are redacted"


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
    """An exception's text can hold what the SDK was told to withhold."""
    if isinstance(error, _TRIPWIRES):
        source: Any = getattr(error, "guardrail_result", error)
        return tripped(source.guardrail.get_name())
    status = status_of(error)
    if shows_content or status not in ("error", "blocked"):
        return Outcome(status, error)
    return Outcome(status, Error(type(error).__name__, "the SDK withholds the details"))


def detail_of(error: SpanError | None) -> str | None:
    """The error's own text, if the SDK lets it be seen."""
    detail = ((error and error.get("data")) or {}).get("error")
    return detail if isinstance(detail, str) and _REDACTED not in detail else None


def of_span_error(error: SpanError, kind: str) -> Outcome:
    message, data, detail = error["message"], error.get("data") or {}, detail_of(error)
    if "guardrail" in data:
        return tripped(data["guardrail"])
    if message == "Max turns exceeded":
        text = f"Max turns ({data.get('max_turns')}) exceeded"
        return Outcome("error", Error("MaxTurnsExceeded", text))
    if message in ("Function span cancelled", "Tool execution cancelled"):
        return Outcome("cancelled")
    if detail and detail.endswith("manually rejected by user."):
        return Outcome("blocked", Error("ApprovalRejected", message))
    return Outcome("error", Error(f"{kind.title()}Error", detail or message))


def stops_the_run(outcome: Outcome) -> bool:
    return outcome.status == "blocked" or getattr(outcome.error, "type", "") == "MaxTurnsExceeded"


def reader_will_raise() -> bool:
    """Whether this is a streamed run without a result: it fails only later, in its reader.

    No span says so. An error handler's result looks the same there, as does an unstreamed run.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__", "").startswith("agents."):
            for value in list(frame.f_locals.values()):
                if type(value) is RunResultStreaming:
                    return value.final_output is None
    return False

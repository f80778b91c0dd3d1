"""Events that hold everything a sink must cope with."""

from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import structs

from spanloom._schema.events import Event, Mark, ResumePoint, RunInfo, SpanEnd, SpanStart
from spanloom._schema.span import Billing, Error, Span, Usage
from spanloom._schema.values import Shared

EPOCH = datetime(2026, 1, 1, 0, 0, 0, 123456, tzinfo=UTC)
AWKWARD: dict[str, Any] = {
    "$": "not a reference",
    "nested": {"$": {"$": "0" * 32, "+": []}},
    "text": "'; DROP TABLE spans; -- %_ \\ \" \x00 \n\r \u2028 ß 日本語 🙂",
    "long": "long text " * 100,
    "numbers": [0, -1, 2**62, 0.1, 1e300, True, None, [], {}],
}


def message(role: str, text: str) -> Shared:
    return Shared({"role": role, "parts": [{"type": "text", "content": text}]})


def sample_run(
    number: int = 1,
    *,
    project: str = "shop",
    status: str = "ok",
    question: str = "Where is my parcel?",
    thread: ResumePoint | None = None,
) -> list[Event]:
    """A run that began `number` minutes after `EPOCH`, with a model call, a tool and a mark."""
    at = EPOCH + timedelta(minutes=number)
    ids: dict[str, Any] = {"run_id": f"{number:032x}", "project": project}
    asked = [message("system", "Be brief."), message("user", question)]
    root = Span(id="a" * 16, kind="agent", name="desk", started_at=at, input=asked)
    info = RunInfo(session_id=f"s{number}", tags=["beta"], threads=(thread,) if thread else ())

    def child(digit: int, kind: str, **fields: Any) -> Span:
        began = at + timedelta(milliseconds=digit)
        return Span(
            id=str(digit) * 16, parent_id=root.id, kind=kind, name=kind, started_at=began, **fields
        )

    call = child(1, "model", input=asked, model="gpt-5")
    tool = child(2, "tool", input=AWKWARD)
    answered = structs.replace(
        call,
        status="ok",
        duration_ms=0.5,
        output=[message("assistant", "On its way.")],
        usage=Usage(1000, 100, 600, 0, 40),
        billing=Billing(provider="openai", units={"web_searches": 1}),
        cost_usd=0.011575,
        price_source="sample",
    )
    error = Error("KeyError", "'id'", "Traceback")
    failed = structs.replace(tool, status="error", duration_ms=0.25, error=error, attrs=AWKWARD)
    return [
        SpanStart(span=root, run=info, **ids),
        SpanStart(span=call, **ids),
        SpanEnd(span=answered, **ids),
        SpanStart(span=tool, **ids),
        Mark(id="3" * 16, span_id=tool.id, name="retry", at=at, attrs=AWKWARD, **ids),
        SpanEnd(span=failed, **ids),
        SpanEnd(span=structs.replace(root, status=status, duration_ms=3.0), run=info, **ids),
    ]

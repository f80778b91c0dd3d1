"""A run as a flat list of what happened."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct

from spanloom._reports.previews import error_text
from spanloom._reports.stories import end_of
from spanloom._schema.run import Run
from spanloom._schema.span import Span


class Moment(Struct, frozen=True):
    type: str
    actor: str
    at: datetime
    span_id: str | None
    attrs: dict[str, Any]


def timeline(run: Run) -> list[Moment]:
    moments = [moment for span in run.spans for moment in _moments(span)]
    moments += [Moment(m.name, m.actor, m.at, m.span_id, m.attrs) for m in run.marks]
    return sorted(moments, key=lambda moment: moment.at)


def _moments(span: Span) -> Iterator[Moment]:
    def moment(kind: str, at: datetime, attrs: dict[str, Any]) -> Moment:
        return Moment(
            kind, span.actor, at, span.id, {"name": span.name} | attrs | {"name": span.name}
        )

    ended_at = end_of(span)
    if span.kind == "handoff":
        yield moment("agent.handoff", span.started_at, span.attrs)
    elif span.kind == "guardrail":
        yield moment("agent.guardrail", ended_at, span.attrs)
    else:
        yield moment(f"{span.kind}.start", span.started_at, span.attrs)
        if span.duration_ms is not None:
            result: dict[str, Any] = {"status": span.status, "duration_ms": span.duration_ms}
            if span.error:
                result["error"] = error_text(span.error)
            if span.kind == "model":
                result |= {"model": span.model, "usage": span.usage, "cost_usd": span.cost_usd}
            yield moment(f"{span.kind}.end", ended_at, result)

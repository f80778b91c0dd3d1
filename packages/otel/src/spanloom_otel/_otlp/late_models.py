"""Price the calls of Codex whose model is named only in a later request.

Codex counts a call's tokens on one span, and names its model on a span around that, which ends
later. The call is stored at once, without a cost. When the model comes, a priced span is added
within the first, and the bill's rule takes the two for one call.
"""

import itertools
import threading

from msgspec import structs

from spanloom_otel._conventions import derived_id
from spanloom_otel._spans.dialects.coding_agents import CODEX, model_around
from spanloom_otel._spans.model import USAGE, OtelSpan

_MOST_CALLS = 10_000
_MOST_COUNTS = 20
_LONGEST_NAME = 100


class LateModels:
    """Remembers the latest calls that lack a model, by the outer span that each waits for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[tuple[str | None, str, str], OtelSpan] = {}

    def complete(self, spans: list[OtelSpan], project: str | None) -> list[OtelSpan]:
        """Take a request's spans, still unread. Returns the earlier calls that now have a model."""
        of_codex = [span for span in spans if span.scope.startswith(CODEX.scopes)]
        completed = []
        with self._lock:
            for span in sorted(of_codex, key=lambda span: span.end):
                # It stays in the table, since a request may be sent again.
                call = self._waiting.get((project, span.trace_id, span.id))
                if call and "model" in span.attributes:
                    completed.append(_with_model(call, span))
                elif call:
                    self._wait(call, span, project)
                elif USAGE + "input_tokens" in span.attributes and model_around(span) is None:
                    self._wait(_counts_of(span), span, project)
        return completed

    def _wait(self, call: OtelSpan, span: OtelSpan, project: str | None) -> None:
        """Have a call wait for the parent of `span`."""
        if (len(span.trace_id), len(span.id), len(span.parent_id)) != (32, 16, 16):
            return
        self._waiting[project, span.trace_id, span.parent_id] = call
        if len(self._waiting) > _MOST_CALLS:
            del self._waiting[next(iter(self._waiting))]


def _counts_of(span: OtelSpan) -> OtelSpan:
    """Make a span within `span` that has only its counts, so that the table stays small."""
    counts = (
        (name, count)
        for name, count in span.attributes.items()
        if ".usage." in name and len(name) <= _LONGEST_NAME and type(count) is int
    )
    return OtelSpan(
        name="call",
        attributes=dict(itertools.islice(counts, _MOST_COUNTS)),
        start=span.start,
        end=span.end,
        trace_id=span.trace_id,
        id=derived_id(span.id, "priced"),
        parent_id=span.id,
    )


def _with_model(call: OtelSpan, outer: OtelSpan) -> OtelSpan:
    attributes = call.attributes | {"gen_ai.request.model": outer.attributes["model"]}
    return structs.replace(call, attributes=attributes, scope=outer.scope, resource=outer.resource)

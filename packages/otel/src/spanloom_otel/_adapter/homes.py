"""Lead an exported span to the run that it was made in, if the app exports to our server too.

A trace that starts within a run has another id than the run, so its spans would make a second
one, without the user. Such a span is exported with the entry `spanloom=RUN:PARENT:PROJECT` in its
trace state, where W3C Trace Context lets a tracer note its own position. No request carries it.
"""

from urllib.parse import quote

from opentelemetry.trace import SpanContext, TraceState

import spanloom
from spanloom.adapter import OpenSpan

_KEY = "spanloom"
_LONGEST_VALUE = 256
_DEFAULT_PROJECT = "default"


class Home:
    """Where one of the SDK's spans belongs. `outer` is its parent's.

    `around` is our span that is current at its start. `is_copy` tells whether another adapter
    records the same work.
    """

    def __init__(self, around: OpenSpan | None, outer: "Home | None", is_copy: bool) -> None:
        self._outer = outer
        self._is_copy = is_copy
        self._project = spanloom.get_project()
        self._run_id: str | None = outer._run_id if outer else None
        self._around: OpenSpan | None = outer._around if outer else None
        self._parent_id = ""
        """The span to take for its parent, if not its own."""
        if around is not None and around is not self._around:
            self._run_id = around.run_id
            self._around = around
            self._parent_id = around.id

    def context_to_export(
        self, context: SpanContext, parent: SpanContext | None, own: OpenSpan | None
    ) -> SpanContext:
        """Return the context with our entry, if the span needs one. Call this once, at its end.

        `own` is our span for it, if it has one.
        """
        trace_id = f"{context.trace_id:032x}"
        if own is not None and own.parent is None:
            self._run_id = own.run_id
            self._parent_id = ""
        self._take_in_outer_spans(trace_id)
        if parent is not None and self._parent_id == f"{parent.span_id:016x}":
            self._parent_id = ""
        project = "" if self._project == _DEFAULT_PROJECT else quote(self._project, safe="")
        is_moved = self._run_id != trace_id or (self._parent_id and own is None)
        if self._run_id is None or not (is_moved or project):
            return context
        value = f"{self._run_id}:{self._parent_id}:"
        if len(value + project) <= _LONGEST_VALUE:
            value += project
        others = [entry for entry in context.trace_state.items() if entry[0] != _KEY]
        state = TraceState([(_KEY, value), *others])
        return SpanContext(
            context.trace_id, context.span_id, context.is_remote, context.trace_flags, state
        )

    def _take_in_outer_spans(self, trace_id: str) -> None:
        """Pass the run on to the spans above that began before it, and are a part of it."""
        outer = self._outer
        self._outer = None
        while self._run_id is not None and outer is not None and outer._run_id is None:
            if not (outer._is_copy or self._run_id == trace_id):
                return
            outer._run_id = self._run_id
            is_top_copy = outer._is_copy and not (outer._outer and outer._outer._is_copy)
            if is_top_copy and self._around is not None:
                outer._parent_id = _root_of(self._around).id
            outer = outer._outer


def _root_of(span: OpenSpan) -> OpenSpan:
    while span.parent is not None:
        span = span.parent
    return span

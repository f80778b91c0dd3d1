"""See each span that a tracer starts, whichever provider it is from, or if there is none.

A provider can be set only once, and that is the app's to do. So this sets none, and adds no
processor: it wraps the SDK's tracer, and the tracer that the API gives while there is no provider.
"""

import contextlib
import functools
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import SpanKind

from spanloom.adapter import current_span, guarded, register_resolver
from spanloom_otel._adapter import scopes, steps
from spanloom_otel._adapter.homes import Home
from spanloom_otel._adapter.stand_in import StandIn
from spanloom_otel._adapter.steps import Step

_STEP = "_spanloom_step"
# A request or a message that nobody traces is no part of an agent's work.
_WORTH_KEEPING = (SpanKind.INTERNAL, SpanKind.CLIENT)
# The parameters of `start_as_current_span` after the first six, which are the span's.
_BLOCK_OPTIONS = ("record_exception", "set_status_on_exception", "end_on_exit")

is_on = False
_wrapped: set[type] = set()
_homes: "weakref.WeakKeyDictionary[Step, Home]" = weakref.WeakKeyDictionary()


def wrap_tracers() -> None:
    """Wrap the API, and the SDK if the app has imported it. The wrappers stay, even when off."""
    if trace.ProxyTracer not in _wrapped:
        _wrapped.add(trace.ProxyTracer)
        _wrap_proxy(trace.ProxyTracer)
    sdk: Any = sys.modules.get("opentelemetry.sdk.trace")
    # The SDK imports the API, so it may be half made.
    if hasattr(sdk, "TracerProvider") and sdk.Tracer not in _wrapped:
        _wrapped.add(sdk.Tracer)
        _wrap_sdk(sdk.Tracer, sdk.Span)


def _wrap_proxy(proxy: Any) -> None:
    find_tracer = proxy._tracer.fget

    def tracer(self: Any) -> Any:
        found = find_tracer(self)
        if is_on and found is self._noop_tracer:
            return _Tracer(found, self._instrumenting_module_name)
        return found

    proxy._tracer = property(tracer)


class _Tracer:
    """Takes the place of the tracer that does nothing."""

    def __init__(self, idle: trace.Tracer, scope: str) -> None:
        self._idle = idle
        self._scope = scope

    def start_span(self, *given: Any, **named: Any) -> Any:
        span = self._idle.start_span(*given, **named)
        return _follow(span, self._scope, *given, **named) or span

    @contextlib.contextmanager
    def start_as_current_span(self, *given: Any, **named: Any) -> Iterator[Any]:
        options = dict(zip(_BLOCK_OPTIONS, given[6:], strict=False))
        for name in _BLOCK_OPTIONS:
            options.setdefault(name, named.pop(name, True))
        with trace.use_span(self.start_span(*given[:6], **named), **options) as span:
            yield span


def _wrap_sdk(tracer: Any, span_class: Any) -> None:
    start = tracer.start_span
    set_all = span_class.set_attributes
    end_span = span_class.end

    @functools.wraps(start)
    def start_span(self: Any, *given: Any, **named: Any) -> Any:
        span = start(self, *given, **named)
        if not is_on:
            return span
        scope = getattr(self._instrumentation_scope, "name", "")
        return _follow(span, scope, *given, **named) or span

    @functools.wraps(set_all)
    def set_attributes(self: Any, attributes: Any) -> None:
        set_all(self, attributes)
        if hasattr(self, _STEP):
            getattr(self, _STEP).look()

    @functools.wraps(end_span)
    def end(self: Any, *given: Any, **named: Any) -> None:
        step = getattr(self, _STEP, None)
        if step is None:
            return end_span(self, *given, **named)  # type: ignore[no-any-return]
        context = self._context
        # The processors get a copy of the span, so it has this context only for the moment.
        self._context = _context_to_export(self, step) or context
        try:
            end_span(self, *given, **named)
        finally:
            self._context = context
            step.end()

    tracer.start_span = start_span
    span_class.set_attributes = set_attributes
    span_class.end = end


@guarded
def _follow(
    span: Any,
    scope: str,
    name: str,
    context: Any = None,
    kind: SpanKind = SpanKind.INTERNAL,
    attributes: Any = None,
    links: Any = None,
    start_time: int | None = None,
    *others: Any,
    **named: Any,
) -> Any:
    """Follow a span that has just started. Returns a stand-in if the span itself keeps nothing."""
    above = trace.get_current_span(context)
    parent = steps.step_of(above)
    if span.is_recording():
        register_resolver(steps.resolve)
        step = Step(span, scope, parent)
        setattr(span, _STEP, step)
        around = current_span(parent.nearest_span() if parent else None)
        outer = _homes.get(parent) if parent else None
        _homes[step] = Home(around, outer, is_copy=scopes.has_adapter(scope))
        step.look()
        return span
    # The wire has all that Anthropic's client would tell of a request.
    is_request = scope == scopes.ANTHROPIC and kind is SpanKind.CLIENT
    if is_request or kind not in _WORTH_KEEPING or scopes.is_repeated(scope):
        return span
    register_resolver(steps.resolve)
    caller = above.get_span_context()
    parent_ids = caller if caller.is_valid else None
    ids = span.get_span_context()
    stand_in = StandIn(name, scope, ids, parent_ids, kind, attributes, start_time)
    stand_in.listener = Step(stand_in, scope, parent)
    stand_in.listener.look()
    return stand_in


@guarded
def _context_to_export(span: Any, step: Step) -> trace.SpanContext | None:
    home = _homes.get(step)
    if home is None or not span.is_recording():
        return None
    step.look()
    return home.context_to_export(span.get_span_context(), span.parent, step.span)

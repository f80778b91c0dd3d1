"""The spans that the app makes itself."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType, TracebackType
from typing import Any, Self

from msgspec import structs

from spanloom._privacy.policy import Anonymizer
from spanloom._record import budgets, context, handoffs, tools
from spanloom._record.context import current as app_span
from spanloom._record.context import find_span
from spanloom._record.live_span import LiveSpan
from spanloom._record.parents import continue_run, start_for_other_user, start_span
from spanloom._record.scope import RunOptions
from spanloom._safety.guard import guarded, muted, warn_once
from spanloom._schema.span import Billing, Usage
from spanloom._settings.watchers import keep_private
from spanloom._values.snapshot import as_name, snapshot

_LARGEST = 10**12


class Block:
    """A span around a `with` or `async with` block. Made by `start_run` and `span`."""

    def __init__(self, kind: str, name: str, traceparent: object = None, **start: Any) -> None:
        self._kind = kind
        self._name = name
        self._traceparent = traceparent
        self._start = start
        self._span: LiveSpan | None = None
        self._outer: LiveSpan | None = None
        self._generator: FrameType | None = None
        self._output: Any = None
        self._attrs: dict[str, Any] = {}
        self._bill: dict[str, Any] = {}
        self._charged_usd = 0.0
        self._is_left = False

    @property
    def id(self) -> str:
        """The run's id for `start_run`, and otherwise the span's. Empty before the block."""
        if self._span is None:
            return ""
        return self._span.run_id if self._kind == "run" else self._span.id

    def set_output(self, value: Any) -> None:
        """Record `value`, as it is now, as the result."""
        if self._span is None or self._span.scope.keeps_content:
            self._output = snapshot(value)
        self._add_to_end()

    def set_attrs(self, /, **attrs: Any) -> None:
        """Add attributes to the span, as they are now. They count as content."""
        if self._span is None or self._span.scope.keeps_content:
            self._attrs.update({name: snapshot(value) for name, value in attrs.items()})
        self._add_to_end()

    def set_usage(
        self,
        *,
        model: str | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        provider: str | None = None,
        cost_usd: float | None = None,
    ) -> None:
        """Bill a `span(kind="model")`. `model` defaults to the span's name.

        The input includes cache reads and writes, and the output includes reasoning. `provider`
        says whose prices apply, and `cost_usd` takes the place of any.

        Any other span, such as a tool that costs money, takes only `cost_usd` and `provider`.
        That is its own cost, which is added to that of the spans within it.
        """
        counts = (
            input_tokens,
            output_tokens,
            cache_read_tokens,
            cache_write_tokens,
            reasoning_tokens,
        )
        if self._kind == "model":
            self._bill = stated_bill(model, counts, provider, cost_usd)
        elif model is not None or any(count is not None for count in counts):
            # Even the cost may then be a total of the calls within, which are billed already.
            warn_once(
                f'set_usage with a model or tokens is for a span(kind="model"), so that of a '
                f"{self._kind} is ignored. Any span takes cost_usd alone"
            )
        elif cost_usd is not None:
            self._bill = stated_bill(None, counts, provider, cost_usd)
            self._charge()
        self._add_to_end()

    @guarded
    def _charge(self) -> None:
        """Charge the budgets what is new of the cost of a span that is no model call."""
        if self._span is None or self._span.ended or self._kind == "model":
            return
        usd = self._bill["billing"].reported_usd or 0.0
        budgets.charge_cost(self._span, usd - self._charged_usd)
        self._charged_usd = usd

    def _add_to_end(self) -> None:
        """Pass on what a stream that was made in the block says after the block is left."""
        if self._is_left:
            self._end()

    def _end(self, error: BaseException | None = None) -> None:
        if self._span is not None:
            self._span.end(output=self._output, error=error, details=self._attrs, **self._bill)

    def __enter__(self) -> Self:
        if self._kind == "tool" and tools.interceptor is not None:
            tools.interceptor.enter(as_name(self._name))
        generator = context.entering_generator()
        self._generator = generator
        if generator is not None:
            context.leave_sibling_generators(generator)
        self._is_left = False
        self._span = self._open()
        if self._bill:
            self._charged_usd = 0.0
            self._charge()
        self._outer = app_span.get()
        app_span.set(self._span)
        if generator is not None:
            context.hold_span_in_generator(generator, self._span, self._outer)
        return self

    def _open(self) -> LiveSpan:
        """Start the span: in another process's run, another user's, or under the current span."""
        span = None
        if self._traceparent is not None:
            span = continue_run(self._traceparent, self._name, **self._start)
        if span is None and self._start.get("user_id") is not None:
            span = start_for_other_user(self._name, **self._start)
        return span or start_span(self._kind, self._name, actor="app", **self._start)

    def __exit__(
        self, cls: type[BaseException] | None, error: BaseException | None, tb: TracebackType | None
    ) -> None:
        # A generator may be closed from another context, where no token could be reset.
        if app_span.get() is self._span:
            app_span.set(self._outer)
        if self._generator is not None:
            context.release_from_generator(self._generator, self._span)
            self._generator = None
        self._is_left = True
        self._end(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, cls: type[BaseException] | None, error: BaseException | None, tb: TracebackType | None
    ) -> None:
        self.__exit__(cls, error, tb)


def start_run(
    name: str,
    session_id: str | None = None,
    tags: Any = None,
    *,
    input: Any = None,
    anonymizer: Anonymizer | None = None,
    user_id: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    traceparent: str | bytes | None = None,
) -> Block:
    """Make one run of everything in a block. Inside another run, it is a span of that run.

    With what `traceparent()` gave in another process, it continues that process's run. A value
    that is missing or malformed is ignored.
    """
    options = None if anonymizer is None else RunOptions(anonymizer=anonymizer)
    labels = {"session_id": session_id, "user_id": user_id, "tags": tags, "metadata": metadata}
    return Block("run", name, traceparent, input=input, options=options, **labels)


def app_kind(kind: object) -> str:
    """Return the kind of a span that the app makes. What cannot be one becomes `custom`."""
    return kind if type(kind) is str and kind.isidentifier() and kind != "run" else "custom"


def span(name: str, /, *, kind: str = "custom", input: Any = None, **attrs: Any) -> Block:
    """Record a block as a span. Outside any run, it is a run of its own."""
    return Block(app_kind(kind), name, input=input, details=attrs)


def log_event(name: str, /, **attrs: Any) -> None:
    """Mark this moment in the current span, or outside any run, in a run of its own."""
    if muted.get():
        return
    current = find_span()
    if current is not None:
        current.mark(name, attrs, actor="app")
    else:
        alone = start_span("custom", name, actor="app")
        alone.mark(name, attrs, actor="app")
        alone.end()


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Record nothing that starts in this block, or in the work that it hands off."""
    handoffs.install_wrappers()
    keep_private()
    outer = muted.get()
    muted.set(True)
    generator = context.entering_generator()
    if generator is not None:
        # Whatever starts under a muted span is muted too.
        silent = start_span("custom", "untraced")
        context.hold_span_in_generator(generator, silent, None)
    try:
        yield
    finally:
        muted.set(outer)
        if generator:
            context.release_from_generator(generator, silent)


def _number(value: Any) -> float | None:
    """Read a count or an amount, which may come from NumPy or be a Decimal. None if it is none."""
    if isinstance(value, str | bytes | bool):
        return None
    try:
        number = float(value)
    except Exception:
        return None
    return number if 0 <= number <= _LARGEST else None


def stated_bill(model: Any, counts: Sequence[Any], provider: Any, usd: Any) -> dict[str, Any]:
    """Turn what `set_usage` was given into arguments for `OpenSpan.end`.

    A wrong figure leaves the cost unknown, and says so.
    """
    billing = Billing(
        provider=None if provider is None else as_name(provider),
        missing=_wrong_figure(counts, usd),
    )
    usage = None
    if billing.missing:
        warn_once(f"{billing.missing}, so the call's cost is unknown")
    else:
        billing = structs.replace(billing, reported_usd=_number(usd))
        if any(count is not None for count in counts):
            usage = Usage(*(int(_number(count) or 0) for count in counts))
    return {"model": as_name(model) if model else None, "usage": usage, "billing": billing}


def _wrong_figure(counts: Sequence[Any], usd: Any) -> str | None:
    """Say what is wrong with the first figure that cannot be used."""
    for name, count in zip(Usage.__struct_fields__, counts, strict=True):
        number = 0.0 if count is None else _number(count)
        if number is None or not number.is_integer():
            return f"set_usage: {name} must be a whole number, 0 or more"
    if usd is not None and _number(usd) is None:
        return "set_usage: cost_usd must be a number, 0 or more"
    return None

"""A span as an adapter sees it, and the status that an exception or a result gives it."""

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from spanloom._schema.errors import BudgetExceeded
from spanloom._schema.span import Billing, Error, Usage

if TYPE_CHECKING:
    from spanloom._record.scope import RunOptions


Outcome = Callable[[BaseException], str | None]

Fields = Mapping[str, Any] | None

_outcomes: list[Outcome] = []


class TraceIds(NamedTuple):
    """Where another tracer has put a span, as W3C ids in hex.

    The span takes `span_id`. If it starts a run, that is the trace, under the remote `parent_id`.
    """

    trace_id: str
    parent_id: str | None = None
    span_id: str | None = None


class OpenSpan:
    """A span that has started, to mark and to end. Made by `open_span`.

    No method raises. One that is dropped unended ends as cancelled. `kind` may be set until the
    end, for a span that shows only late what it is.
    """

    __slots__ = ("__weakref__", "ended", "id", "kind", "name", "parent")

    ended: bool
    id: str
    kind: str
    name: str
    parent: "OpenSpan | None"

    @property
    @abstractmethod
    def run_id(self) -> str:
        """The id of the run that the span is in."""

    @property
    @abstractmethod
    def elapsed_ms(self) -> float:
        """The time since the span started."""

    @property
    def is_on_wire(self) -> bool:
        """Whether the wire has this model span's request and reply, so that `end` needs neither."""
        return False

    @abstractmethod
    def apply(self, options: "RunOptions") -> None:
        """Add the options of a second handler that has seen the same start."""

    @abstractmethod
    def label(
        self,
        *,
        session_id: object = None,
        user_id: object = None,
        tags: Any = None,
        metadata: Fields = None,
    ) -> None:
        """Give the run those of these labels that it lacks, as `open_span` would have."""

    @abstractmethod
    def join_thread(self, key: str, *, resumed: bool = False) -> None:
        """Say that this invocation belongs to a line of work that can pause.

        If `resumed`, its run resumes the last run with the same key, if that one paused.
        """

    @abstractmethod
    def admit(self) -> BudgetExceeded | None:
        """Ask the budgets whether this model call may be made. Raise what this returns.

        A refusal ends the span.
        """

    def join_reply(self, read: Callable[[], Mapping[str, Any]]) -> None:
        """Let a provider's reply correct this model span, which another adapter will end.

        `read` is called at the end. It returns what `ModelCall.ending` does.
        """

    @abstractmethod
    def defer(
        self, end: Callable[[], object], seconds: float, until: Callable[[], bool] | None = None
    ) -> None:
        """Call `end` after `seconds`, or once `until` is true, for an outcome that may yet change.

        A flush or the program's exit calls it sooner. It may be called on any thread.
        """

    @contextlib.contextmanager
    @abstractmethod
    def as_current(self) -> Iterator[Self]:
        """Nest the spans that start in this block under this one. Leaving does not end it."""

    @contextlib.contextmanager
    @abstractmethod
    def running(self) -> Iterator[Self]:
        """Like `as_current`, but leaving ends the span, with the exception if there is one.

        A model call first asks its budgets, and raises their refusal. If the provider refuses it,
        it costs nothing.
        """

    @abstractmethod
    def mark(self, name: str, attrs: Fields = None, *, actor: str = "framework") -> None:
        """Record a point in time. A name that begins with `spanloom.` gets `app.` in front."""

    @abstractmethod
    def end(
        self,
        *,
        output: Any = None,
        error: BaseException | Error | None = None,
        status: str | None = None,
        name: str | None = None,
        input: Any = None,
        attrs: Fields = None,
        details: Fields = None,
        model: str | None = None,
        usage: Usage | None = None,
        billing: Billing | None = None,
        duration_ms: float | None = None,
    ) -> None:
        """End the span; a second call does nothing. The status follows from `error` if not given.

        `name`, `input` and `model` replace those of the start; `attrs` and `details` add to them.
        `duration_ms` is for a span whose outcome became clear only after its end.

        If a streamed response or a background task was made in the app's span, the span ends when
        that is done. Until then, later calls add to this one.
        """


def register_outcome(outcome: Outcome) -> None:
    """Teach every span a framework's exceptions: `outcome` returns a status, or None."""
    if outcome not in _outcomes:
        _outcomes.append(outcome)


def status_of(error: BaseException) -> str:
    """Give the status of a span that `error` ends."""
    if isinstance(error, BudgetExceeded) or isinstance(error.__cause__, BudgetExceeded):
        return "blocked"
    for outcome in _outcomes:
        status = outcome(error)
        if status:
            return status
    if isinstance(error, BaseExceptionGroup):
        statuses = set(map(status_of, error.exceptions))
        return statuses.pop() if len(statuses) == 1 else "error"
    if isinstance(error, SystemExit):
        return "error" if error.code else "ok"
    # `asyncio.timeout` turns the cancellation that it caused into a TimeoutError.
    cause = error.__cause__ if isinstance(error, TimeoutError) else error
    if isinstance(cause, KeyboardInterrupt | GeneratorExit):
        return "cancelled"
    if type(cause).__name__ in ("CancelledError", "Cancelled"):
        return "cancelled"
    return "error"


def status_for(error: BaseException | Error | None) -> str:
    """Give the status of a span that ends with this `error`, or with none."""
    if error is None:
        return "ok"
    if isinstance(error, BaseException):
        return status_of(error)
    return "error" if error else "ok"


def error_in_result(output: Any, shows_content: bool) -> Error | None:
    """Return the failure that an MCP result reports. Its client raises nothing for one."""
    if type(output).__name__ != "CallToolResult":
        return None
    if not (getattr(output, "is_error", None) or getattr(output, "isError", None)):
        return None
    texts = (getattr(part, "text", None) for part in getattr(output, "content", ()))
    return Error("ToolError", "\n".join(filter(None, texts)) if shows_content else "")

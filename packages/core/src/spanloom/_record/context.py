"""What is in force where the app's code runs: the current span, the budgets and the switches.

`Context` carries these variables, and no others, to where the app hands work off.
"""

import contextlib
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, cast

from msgspec import Struct, structs

from spanloom._safety.guard import guarded, muted, report

if TYPE_CHECKING:
    from spanloom._record.budgets import Budget
    from spanloom._record.live_span import LiveSpan
    from spanloom._record.open_span import OpenSpan
    from spanloom._record.scope import Trace


class BudgetBlock(Struct, eq=False):
    """One `with` of a budget."""

    budget: "Budget"
    trace: "Trace | None"
    """The run in which it was entered."""
    order: int
    is_open: bool = True


class Job(Struct, eq=False):
    """Work that keeps its run and its budgets until it is done, even if their blocks end first."""

    trace: "Trace | None"
    is_done: bool = False


class Handoff(Struct, frozen=True):
    """What work that was handed off knows of the place that it came from."""

    job: Job | None = None
    hides_content: bool = False
    """Whether a framework's content switch was off there."""
    lent_budgets: tuple[BudgetBlock, ...] = ()
    """Those of a bare thread, which has them only while their block, its run or `job` lasts."""
    is_other_thread: bool = False


NO_HANDOFF = Handoff()

current: "ContextVar[LiveSpan | None]" = ContextVar("spanloom", default=None)
budget_blocks: ContextVar[tuple[BudgetBlock, ...]] = ContextVar("spanloom_budgets", default=())
handoff: ContextVar[Handoff] = ContextVar("spanloom_handoff", default=NO_HANDOFF)

resolvers: "list[Callable[[], LiveSpan | None]]" = [current.get]
"""The app's own comes first, and then one for each framework."""
pool_jobs: dict[int, Job] = {}
"""The job of each pool's thread. A job may switch to a copied context, which knows no handoff."""


def register_resolver(resolver: "Callable[[], OpenSpan | None]") -> None:
    """Tell the core how to find a framework's current span, so that other spans nest under it.

    `resolver` returns the span of its framework that is current in the caller's context.
    """
    if resolver not in resolvers:
        resolvers.append(cast("Callable[[], LiveSpan | None]", resolver))


def find_span(declared: "LiveSpan | None" = None) -> "LiveSpan | None":
    """Do the work of `current_span`, for the core, which knows spans as `LiveSpan`."""
    best = declared
    for found in _resolved():
        if best is not None and found.order <= best.order:
            continue
        if declared is not None:
            if _is_under(found, declared):
                best = found
        elif not found.scope.trace.ended or job_for(found.scope.trace) is not None:
            best = found
    return best


def current_span(declared: "OpenSpan | None" = None) -> "OpenSpan | None":
    """Give the latest started of all frameworks' current spans, but none outside `declared`."""
    # Every `OpenSpan` is a `LiveSpan`, and a `cast` would cost a call.
    return find_span(declared)  # type: ignore[arg-type]


def outlived_span() -> "LiveSpan | None":
    """Return the span in which this thread or task began, for where there is no current one."""
    return next(iter(_resolved()), None)


def _resolved() -> "list[LiveSpan]":
    """Ask each framework for its current span."""
    spans = []
    for resolver in resolvers:
        try:
            found = resolver()
        except Exception as error:
            report("a resolver", error)
            continue
        if found is not None:
            spans.append(found)
    return spans


def job_for(trace: "Trace | None") -> Job | None:
    """Return the unfinished job that the caller is doing for this run, or for no run."""
    for job in handoff.get().job, pool_jobs.get(threading.get_ident()):
        if job is not None and not job.is_done and job.trace is trace:
            return job
    return None


def current_worker() -> tuple[int, int]:
    """Identify the caller's thread and asyncio task, without keeping either alive."""
    try:
        task = sys.modules["asyncio"].current_task()
    except (KeyError, AttributeError, RuntimeError):
        task = None
    return threading.get_ident(), id(task)


def _is_under(span: "LiveSpan | None", ancestor: "LiveSpan") -> bool:
    while span is not None and span.order > ancestor.order:
        span = span.parent
    return span is ancestor


# A framework's own switch for content

content_switches: dict[Callable[[], bool], Callable[[], bool | None]] = {}


def register_content_switch(allows_content: Callable[[], bool]) -> None:
    """Make a framework's own privacy switch hold for every span that starts within its work.

    It is asked as a framework's or a client's span starts, in that context.

    Unless it returns true, that span and all under it are recorded without content.
    """
    content_switches[allows_content] = guarded(allows_content)


def is_content_off() -> bool:
    """Whether a switch is off here, or was where this work was handed off."""
    if handoff.get().hides_content:
        return True
    return not all(allows() for allows in tuple(content_switches.values()))


# Blocks that stay open across a generator's `yield`
#
# A server may run each step of a generator in a fresh copy of the context, which has forgotten what
# the last step set. So such a block is also found by the generator's frame, on the caller's stack.

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_CONTEXTLIB = vars(contextlib)
_PROTOCOL = frozenset({"__enter__", "__aenter__", "__exit__", "__aexit__"})

generator_blocks: dict[FrameType, tuple[object, ...]] = {}
"""The open spans and budgets of each generator, innermost first."""
_places: "dict[object, tuple[FrameType, LiveSpan | None]]" = {}
"""Each of those spans' generator, and the span that the context had before it."""


def entering_generator() -> FrameType | None:
    """Find the generator whose `with` is being entered or left, through any context managers."""
    frame = sys._getframe(2)
    while frame.f_back is not None:
        code = frame.f_code
        if code.co_flags & _GENERATOR:
            if frame.f_back.f_globals is not _CONTEXTLIB:
                return frame
        elif code.co_name not in _PROTOCOL and frame.f_globals is not _CONTEXTLIB:
            break
        frame = frame.f_back
    return frame if frame.f_code.co_flags & _GENERATOR else None


def hold_in_generator(frame: FrameType, value: object) -> None:
    generator_blocks[frame] = (value, *generator_blocks.get(frame, ()))


def hold_span_in_generator(frame: FrameType, span: "LiveSpan", outer: "LiveSpan | None") -> None:
    """Make `span` current whenever the generator runs, in any context, until it is released."""
    resolvers[0] = _app_span
    hold_in_generator(frame, span)
    _places[span] = frame, outer


def release_from_generator(frame: FrameType, value: object) -> None:
    rest = list(generator_blocks.pop(frame, ()))
    if value in rest:
        rest.remove(value)
    if rest:
        generator_blocks[frame] = tuple(rest)
    if value not in rest:
        _places.pop(value, None)


def running_generator_blocks() -> Iterator[Any]:
    """Yield what the generators on the caller's stack hold, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame in generator_blocks:
            yield from generator_blocks.get(frame, ())
        frame = frame.f_back


def leave_sibling_generators(frame: FrameType) -> None:
    """Leave the spans of other calls of this generator function, which are stepped in turn."""
    while True:
        span = current.get()
        place = _places.get(span)
        if place is None:
            return
        other, outer = place
        if other.f_code is not frame.f_code or span in running_generator_blocks():
            return
        current.set(outer)


def _app_span() -> "LiveSpan | None":
    """The app's current span: that of the context, unless a running generator's is nearer."""
    span = current.get()
    if not _places:
        return span
    spans = (each for each in running_generator_blocks() if each in _places)
    found: LiveSpan | None = next(spans, None)
    if found is None:
        return span
    if span is None or span.ended or span in _places:
        return found
    return span if span.order > found.order else found


# Work that is handed off


class Context(Struct, frozen=True):
    """All that follows the work. The span brings its run's labels, sinks and anonymizers."""

    span: "LiveSpan | None" = None
    budgets: tuple[BudgetBlock, ...] = ()
    is_untraced: bool = False
    handoff: Handoff = NO_HANDOFF
    trace: "Trace | None" = None
    """The run that the work is for. None if it had ended, and only its privacy is left."""

    def swap_in(self) -> "Context":
        """Put this context in force, and return the one that it replaces."""
        replaced = Context(current.get(), budget_blocks.get(), muted.get(), handoff.get())
        if self.span is not replaced.span:
            current.set(self.span)
        if self.budgets is not replaced.budgets:
            budget_blocks.set(self.budgets)
        if self.is_untraced is not replaced.is_untraced:
            muted.set(self.is_untraced)
        if self.handoff is not replaced.handoff:
            handoff.set(self.handoff)
        return replaced

    def for_job(self, job: Job, is_other_thread: bool) -> "Context":
        """Return the context of work that keeps all of this until `job` is done."""
        is_other_thread = is_other_thread or self.handoff.is_other_thread
        given = Handoff(job, self.handoff.hides_content, (), is_other_thread)
        return structs.replace(self, handoff=given)

    def for_thread(self) -> "Context":
        """Return the context of a bare thread, which may go on to work for others."""
        given = structs.replace(self.handoff, lent_budgets=self.budgets, is_other_thread=True)
        return structs.replace(self, handoff=given)


@guarded
def capture() -> Context | None:
    """Return the caller's context, or None if nothing is in force."""
    span = find_span()
    budgets = budgets_in_force(span)
    trace = span.scope.trace if span else None
    if span is None:
        # The privacy of a run that has ended still holds.
        span = outlived_span()
    hides_content = is_content_off()
    is_untraced = muted.get()
    if span is None and not (budgets or hides_content or is_untraced):
        return None
    given = Handoff(job_for(trace), hides_content, (), handoff.get().is_other_thread)
    return Context(span, budgets, is_untraced, given, trace)


def budgets_in_force(parent: "LiveSpan | None") -> tuple[BudgetBlock, ...]:
    """Return the budget blocks that cover new work under `parent`, besides the parent's own."""
    blocks = budget_blocks.get()
    if generator_blocks:
        blocks += tuple(
            each for each in running_generator_blocks() if isinstance(each, BudgetBlock)
        )
    if not blocks:
        return ()
    return tuple(each for each in blocks if each.is_open or _still_covers(each, parent))


def _still_covers(block: BudgetBlock, parent: "LiveSpan | None") -> bool:
    """Whether a block that has ended covers the caller, whose work was handed off in it."""
    if parent is not None:
        return block.trace is parent.scope.trace
    if block in handoff.get().lent_budgets:
        return job_for(None) is not None
    outlived = outlived_span()
    if outlived is None:
        return True
    return block.order > outlived.order and block.trace is not outlived.scope.trace

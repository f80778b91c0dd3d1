"""What is in force where the app's code runs, and how to find the current span in it.

`handoffs` carries these variables, and no others, to where the app hands work off.
"""

import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

from msgspec import Struct

from spanloom._safety.guard import report

if TYPE_CHECKING:
    from spanloom._record.budgets import Budget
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

current: "ContextVar[OpenSpan | None]" = ContextVar("spanloom", default=None)
budget_blocks: ContextVar[tuple[BudgetBlock, ...]] = ContextVar("spanloom_budgets", default=())
handoff: ContextVar[Handoff] = ContextVar("spanloom_handoff", default=NO_HANDOFF)

resolvers: "list[Callable[[], OpenSpan | None]]" = [current.get]
"""The app's own comes first, and then one for each framework."""
pool_jobs: dict[int, Job] = {}
"""The job of each pool's thread. A job may switch to a copied context, which knows no handoff."""


def register_resolver(resolver: "Callable[[], OpenSpan | None]") -> None:
    """Tell the core how to find a framework's current span, so that other spans nest under it.

    `resolver` returns the span of its framework that is current in the caller's context.
    """
    if resolver not in resolvers:
        resolvers.append(resolver)


def current_span(declared: "OpenSpan | None" = None) -> "OpenSpan | None":
    """Give the latest started of all frameworks' current spans, but none outside `declared`."""
    best = declared
    for resolver in resolvers:
        try:
            found = resolver()
        except Exception as error:
            report("a resolver", error)
            continue
        if found is None or (best is not None and found._order <= best._order):
            continue
        if declared is not None:
            if _is_under(found, declared):
                best = found
        elif not found._scope.trace.ended or job_for(found._scope.trace) is not None:
            best = found
    return best


def outlived_span() -> "OpenSpan | None":
    """Where there is no current span: the one in which this thread or task began, if any."""
    for resolver in resolvers:
        try:
            found = resolver()
        except Exception as error:
            report("a resolver", error)
            continue
        if found is not None:
            return found
    return None


def job_for(trace: "Trace | None") -> Job | None:
    """The unfinished job that the caller is doing for this run, or for no run."""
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


def _is_under(span: "OpenSpan | None", ancestor: "OpenSpan") -> bool:
    while span is not None and span._order > ancestor._order:
        span = span.parent
    return span is ancestor

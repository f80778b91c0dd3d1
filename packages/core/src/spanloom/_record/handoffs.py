"""Take the context where work is handed off, and put it in force where that work is done."""

from msgspec import Struct, structs

from spanloom._record import content_switches, generators
from spanloom._record.context import (
    NO_HANDOFF,
    BudgetBlock,
    Handoff,
    Job,
    budget_blocks,
    current,
    current_span,
    handoff,
    job_for,
    outlived_span,
)
from spanloom._record.open_span import OpenSpan
from spanloom._record.scope import Trace
from spanloom._safety.guard import guarded, muted


class Context(Struct, frozen=True):
    """All that follows the work. The span brings its run's labels, sinks and anonymizers."""

    span: OpenSpan | None = None
    budgets: tuple[BudgetBlock, ...] = ()
    is_untraced: bool = False
    handoff: Handoff = NO_HANDOFF
    trace: Trace | None = None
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
    span = current_span()
    budgets = budgets_in_force(span)
    trace = span._scope.trace if span else None
    if span is None:
        # The privacy of a run that has ended still holds.
        span = outlived_span()
    hides_content = content_switches.is_off()
    is_untraced = muted.get()
    if span is None and not (budgets or hides_content or is_untraced):
        return None
    given = Handoff(job_for(trace), hides_content, (), handoff.get().is_other_thread)
    return Context(span, budgets, is_untraced, given, trace)


def budgets_in_force(parent: OpenSpan | None) -> tuple[BudgetBlock, ...]:
    """Return the budget blocks that cover new work under `parent`, besides the parent's own."""
    blocks = budget_blocks.get()
    if generators.held:
        blocks += tuple(each for each in generators.running() if isinstance(each, BudgetBlock))
    if not blocks:
        return ()
    return tuple(each for each in blocks if each.is_open or _still_covers(each, parent))


def _still_covers(block: BudgetBlock, parent: OpenSpan | None) -> bool:
    """Whether a block that has ended covers the caller, whose work was handed off in it."""
    if parent is not None:
        return block.trace is parent._scope.trace
    if block in handoff.get().lent_budgets:
        return job_for(None) is not None
    outlived = outlived_span()
    if outlived is None:
        return True
    return block.order > outlived._order and block.trace is not outlived._scope.trace

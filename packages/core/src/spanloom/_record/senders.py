"""Who sent a message, for a reply that is read later, and perhaps by another thread or task."""

import contextvars
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import structs

from spanloom._record import handoffs, wire
from spanloom._record.open_span import OpenSpan
from spanloom._record.parents import open_span
from spanloom._schema.errors import BudgetExceeded

T = TypeVar("T")


class Sender:
    """The caller's context. Equal senders may see each other's content."""

    def __init__(self, session: OpenSpan | None = None, shows_content: bool = True) -> None:
        context = handoffs.capture() or handoffs.Context()
        if not wire.is_recorded_here():
            context = structs.replace(context, is_untraced=True)
        self.context = context
        self.session = session
        """The parent of its spans. None if that is its own current span."""
        self.shows_content = shows_content
        """False if an adapter has withheld it."""
        span = session or context.span
        self._privacy = (
            span and (span._scope.trace, span._scope.policy),
            context.is_untraced,
            context.handoff.hides_content,
            shows_content,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sender) and self._privacy == other._privacy

    def __hash__(self) -> int:
        return hash(self._privacy[1:])

    def run(self, work: Callable[[], T]) -> T:
        """Do `work` in this context."""

        def in_context() -> T:
            self.context.swap_in()
            return work()

        return contextvars.Context().run(in_context)

    def open_span(
        self, kind: str, name: str, parent: OpenSpan | None = None, **opening: Any
    ) -> OpenSpan:
        parent = parent or self.session
        return self.run(lambda: open_span(kind, name, parent=parent, actor="client", **opening))


def admit_late(span: OpenSpan) -> BudgetExceeded | None:
    """Ask the budgets about a call that is billed whatever they say, and leave its span open."""
    return span._meter.admit() if span._meter else None

"""The kinds of function that plug-ins offer."""

from collections.abc import Callable, Iterable

from spanloom._schema.events import Event
from spanloom._schema.run import Finding, Run

Processor = Callable[[Event], Event | None]
"""A function that changes a masked, priced event, or returns None to drop it."""
FindingRule = Callable[[Run], Iterable[Finding]]
"""A function that gives the findings of a run."""

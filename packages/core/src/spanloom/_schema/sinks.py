"""What sinks and stores promise."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Protocol, runtime_checkable

from msgspec import Struct

from spanloom._schema.events import Event
from spanloom._schema.run import RunSummary


@runtime_checkable
class TraceSink(Protocol):
    """Receives masked, priced events on a background thread, one call at a time."""

    def emit(self, events: Sequence[Event]) -> None:
        """Take a batch, which must not be changed. If this raises, the batch comes again."""

    def flush(self, timeout: float) -> bool:
        """Return whether everything emitted so far is stored."""

    def close(self) -> None:
        """Release resources."""


class RunQuery(Struct, frozen=True, kw_only=True):
    """Which runs to find. A field left as None matches every run."""

    id_prefix: str | None = None
    project: str | None = None
    session_id: str | None = None
    status: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    text: str | None = None
    limit: int | None = None


@runtime_checkable
class Store(TraceSink, Protocol):
    """A sink that can be read back."""

    def search(self, query: RunQuery) -> list[RunSummary]:
        """The matching runs, newest first."""

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        """A run's events. With `content=False`, inputs and outputs may be left out."""

    def rewrite(self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]]) -> None:
        """Replace each run's events by `edit(events)`, leaving no trace of the old ones."""

    def delete(self, run_ids: Sequence[str]) -> None:
        """Remove runs, and the text that no other run uses."""

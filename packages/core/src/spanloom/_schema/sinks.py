"""What sinks and stores promise."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Protocol, runtime_checkable

from msgspec import Struct

from spanloom._schema.events import Event
from spanloom._schema.queries import (
    Aggregate,
    CostQuery,
    CostReport,
    RunQuery,
    SpanQuery,
    SpanSummary,
)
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


def confirm(sink: TraceSink, timeout: float) -> bool:
    """Whether all that a command has emitted to a sink is stored.

    A sink whose class sets `commits_on_emit` is not flushed. Its `flush` answers for a spool that
    other programs have left, which is no fault of the command's.
    """
    return getattr(sink, "commits_on_emit", False) or sink.flush(timeout)


class ApiKey(Struct, frozen=True):
    """A server's key. Only its SHA-256 is kept."""

    id: str
    project: str
    role: str
    name: str
    sha256: str
    created_at: datetime


@runtime_checkable
class Store(TraceSink, Protocol):
    """A sink that can be read back."""

    def search(self, query: RunQuery) -> list[RunSummary]:
        """The matching runs, newest first."""

    def aggregate(
        self,
        by: str,
        *,
        project: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        seconds: int | None = None,
    ) -> list[Aggregate]:
        """Sums by model, agent, node, project or session, in periods of `seconds` if given."""

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        """A run's events. With `content=False`, inputs and outputs may be left out."""

    def rewrite(self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]]) -> None:
        """Replace each run's events by `edit(events)`, leaving no trace of the old ones.

        Events that arrive meanwhile are kept, and a run that is deleted meanwhile stays so.
        `edit` is called again if another edit has come first.
        """

    def delete(self, run_ids: Sequence[str]) -> None:
        """Remove runs, and the text that no other run uses."""


@runtime_checkable
class QueryStore(Store, Protocol):
    """A store that answers questions across runs itself. Any other is read run by run.

    Its `search` honours every field of the query.
    """

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        """The matching spans, largest or newest first."""

    def costs(self, query: CostQuery) -> CostReport: ...

    def holding(self, spellings: Sequence[str]) -> list[str]:
        """For `scrub`: the runs that brought JSON with one of these texts, in any case.

        What a run still shows may be left out, since `search` finds that.
        """


@runtime_checkable
class ErasingStore(Store, Protocol):
    """A store that remembers what it has deleted. Its `emit` drops what comes for that later.

    A run is named by its project and its id.
    """

    def delete_user(self, user_id: str, project: str | None = None) -> list[RunSummary]:
        """Remove and return a user's runs. Others that have begun by now are dropped later."""

    def erased(self, runs: Sequence[tuple[str, str]]) -> dict[str, bool]:
        """The ids of those runs that are dropped, each with whether it went with its user."""

    def restore(self, runs: Sequence[tuple[str, str]]) -> None:
        """Take events for these runs again, unless they went with their user."""


@runtime_checkable
class SharedStore(Store, Protocol):
    """A store fit for a server with keys.

    Its `emit` raises ValueError, and stores nothing, if a root's run is in another project already.
    """

    def catch_up(self) -> bool:
        """Bring some runs' indexes up to date, ahead of need. Returns whether more may be left."""

    def api_keys(self) -> list[ApiKey]: ...

    def add_api_key(self, key: ApiKey) -> None: ...

    def remove_api_key(self, key_id: str) -> None: ...


@runtime_checkable
class ValueStore(Store, Protocol):
    """A store that also keeps a few named texts, through which its processes agree.

    Erasing a user or a text does not look at them, so they must hold nothing personal.
    """

    def shared_values(self, prefix: str) -> dict[str, str]:
        """The values whose names begin with `prefix`, by name."""

    def swap_value(self, name: str, old: str | None, new: str | None) -> bool:
        """Replace a value if it is still `old`, and return whether it was. None is no value."""


@runtime_checkable
class Spooling(Protocol):
    """A sink that can keep events on disk for the next start."""

    def keep_for_later(self, events: Sequence[Event]) -> str | None:
        """At exit, keep what could not be delivered. Returns where, or None if there is no room."""

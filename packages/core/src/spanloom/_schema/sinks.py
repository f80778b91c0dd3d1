"""What sinks and stores promise."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Protocol, runtime_checkable

from msgspec import Struct

from spanloom._schema.events import Event
from spanloom._schema.run import RunSummary

ScoreFilter = tuple[str, str, float | str]
"""A name, one of < <= = >= >, and a number or, after =, a label."""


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


class RunQuery(Struct, frozen=True, kw_only=True):
    """Which runs to find. A field left as None matches every run."""

    id_prefix: str | None = None
    project: str | None = None
    session_id: str | None = None
    status: str | None = None
    """A run's status, or `failed` for both error and lost."""
    since: datetime | None = None
    until: datetime | None = None
    text: str | None = None
    """Stands anywhere in the run, case and accents aside. Every run must be read to tell."""
    words: str | None = None
    """Each of these begins a word of the run, and those in quotes stand together."""
    before: tuple[datetime, str] | None = None
    """The start and id of the last run on the previous page."""
    limit: int | None = None
    # Only a `QueryStore` is given the rest.
    user_id: str | None = None
    tags: tuple[str, ...] = ()
    """The run has each of these."""
    metadata: tuple[tuple[str, str], ...] = ()
    """The run has each of these keys and values. A value that is no text is written as JSON."""
    model: str | None = None
    tool: str | None = None
    min_cost: float | None = None
    labels: tuple[tuple[str, str], ...] = ()
    """The run has each of these labels of its `Digest`, such as ("finding", "loop")."""
    sort: str = "started"
    """Or cost, duration or tokens. The largest comes first, and an unknown one last."""
    before_value: float = 0
    """What the last run on the previous page was sorted by, if not its start; -1 if unknown."""
    scores: tuple[ScoreFilter, ...] = ()
    """The run has a score that passes each. Of one name on one span, the latest counts."""
    release: str | None = None
    """Any store but a `SumStore` is given this, and the status `failed`, among `labels`."""


class RunPage(Struct, frozen=True):
    """One page of runs from the HTTP API."""

    runs: list[RunSummary]
    next: str | None
    """Pass this as `before` to get the next page."""

    @staticmethod
    def cursor(started_at: datetime, run_id: str) -> str:
        return f"{started_at.isoformat()},{run_id}"


class Aggregate(Struct, frozen=True):
    """Sums for one key, over the runs that started in one period."""

    key: str | None
    period: datetime | None
    last_at: datetime
    count: int
    """Of runs for a project or session, and otherwise of spans of that kind."""
    errors: int
    ended: int
    duration_ms: float
    """The sum over those that have ended."""
    calls: int
    unpriced: int
    """The calls whose cost is unknown, or only a lower bound. Each damaged run adds one."""
    input_tokens: int
    output_tokens: int
    known_usd: float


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
class Spooling(Protocol):
    def keep_for_later(self, events: Sequence[Event]) -> str | None:
        """At exit, keep what could not be delivered. Returns where, or None if there is no room."""

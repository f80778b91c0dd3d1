"""The one grouped sum: what it is asked, and what it answers."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from msgspec import Struct, structs

from spanloom._schema.errors import SettingError
from spanloom._schema.queries import RunQuery
from spanloom._schema.sinks import QueryStore

Percentiles = tuple[float | None, float | None]
"""p50 and p95, by nearest rank."""

SPAN_KEYS = ("model", "agent", "node", "tool")
"""The keys that are kinds of span."""
CALL_KEYS = ("model", "agent", "node", "provider")
"""The keys of which each model call has one value."""
ORDERS = ("usd", "runs", "errors", "last_at")
USUAL_FIGURES = (
    "first_at",
    "last_at",
    "runs",
    "count",
    "errors",
    "calls",
    "unpriced",
    "usd",
    "input_tokens",
    "output_tokens",
)


class ScoreSum(Struct, frozen=True):
    """Sums some scores whose runs started in one period. Several may share a name and value."""

    name: str
    is_bool: bool
    label: str | None
    """None for numbers, and for bools, which count as 1 and 0."""
    period: int
    count: int
    total: float | None
    least: float | None


class Tally(Struct, frozen=True, omit_defaults=True):
    """The sums of one key, or of one pair of keys, in one period. None is unknown."""

    key: str | None = None
    detail: str | None = None
    """A session's project."""
    period: int = 0
    first_at: int = 0
    last_at: int = 0
    """The starts of the first and the last run, in microseconds."""
    runs: int = 0
    count: int = 0
    """Of spans for a model, agent, node, tool or provider, and otherwise of runs."""
    errors: int = 0
    """How many of those failed or were lost."""
    calls: int = 0
    unpriced: int = 0
    """The calls whose cost is unknown or a lower bound. A damaged run counts as at least one."""
    usd: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    ended: int = 0
    """How many of `count` have ended."""
    duration_ms: float = 0.0
    """The sum over those."""
    timed: int = 0
    """The calls that have a duration."""
    damaged: int = 0
    """The runs that lost something, so that calls may be missing."""
    failed_runs: int = 0
    second_key: str | None = None
    call_ms: Percentiles = (None, None)
    scores: tuple[ScoreSum, ...] = ()
    """Those of its runs."""
    price_sources: tuple[str, ...] = ()
    """Only a sum without keys has them."""

    def __add__(self, other: "Tally") -> "Tally":
        """Add up the numbers. All else is this one's."""
        numbers = {
            "first_at": min(self.first_at, other.first_at),
            "last_at": max(self.last_at, other.last_at),
        }
        for name in _ADDED:
            more = getattr(other, name)
            if more is not None:
                numbers[name] = (getattr(self, name) or 0) + more
        return structs.replace(self, **numbers)


_FIELDS = Tally.__struct_fields__
_NUMBERS = _FIELDS[_FIELDS.index("first_at") : _FIELDS.index("second_key")]
_ADDED = _NUMBERS[_NUMBERS.index("runs") :]
_FIGURES = (*_NUMBERS, "call_ms", "scores", "price_sources")


class Grouping(Struct, frozen=True, omit_defaults=True):
    """How to part some runs into the rows of a sum, and which figures are wanted of each."""

    by: str | None = None
    """One of model, agent, node, tool and project, or a label's name. None makes one row."""
    edges: tuple[int, ...] = ()
    """Where each period after the first begins, in microseconds."""
    order: str = "usd"
    """The field of `Tally` that ranks the keys: usd, runs, errors or last_at."""
    limit: int | None = None
    """Of keys."""
    # Only a `SumStore` is given the rest, and the keys provider and day.
    then_by: str | None = None
    figures: tuple[str, ...] = USUAL_FIGURES
    """The fields of `Tally` to work out."""
    seconds: int | None = None
    """In place of `edges`: the length of each period. They are numbered from 1970."""
    zone: str = "UTC"
    """Whose days count."""
    with_unlabelled: bool = False
    """Whether the runs that lack a label have a row too, whose key is None."""
    only_with_calls: bool = False
    """Whether to leave out what has no model call or cost. A row with a failed run stays."""

    def __post_init__(self) -> None:
        if self.order not in ORDERS:
            raise SettingError(f"rows cannot be ranked by {self.order!r}")
        for figure in self.figures:
            if figure not in _FIGURES or (figure == "price_sources" and self.by):
                raise SettingError(f"this sum has no figure {figure!r}")
        if self.then_by and self.by in (None, self.then_by):
            raise SettingError(f"to group by two keys, give another besides {self.then_by}")
        if "tool" in self.keys and len(self.part_keys) > 1:
            raise SettingError("model calls cannot be grouped by tool")
        if not all(abs(each or 0) < 2**62 for each in (*self.edges, self.limit)):
            raise SettingError("a sum's edges or its limit are out of range")
        if (self.limit or 0) < 0 or not 0 <= (self.seconds or 0) <= 10**12:
            raise SettingError("a sum's limit or the length of its periods is out of range")

    @property
    def keys(self) -> list[str]:
        """`by` and `then_by`, as far as they are given."""
        return [key for key in (self.by, self.then_by) if key]

    @property
    def part_keys(self) -> list[str]:
        """The keys that part a run's spans among rows. Any other puts a whole run in a row."""
        return [key for key in (*CALL_KEYS, "tool") if key in self.keys]

    @property
    def numbers(self) -> list[str]:
        """The numeric figures that are wanted, with those that the others depend on."""
        if self.figures == ("scores",) and self.limit is None and not self.only_with_calls:
            return []
        needed = {*self.figures, "runs"}
        if self.limit is not None:
            needed.add(self.order)
        if self.only_with_calls:
            needed.update(("calls", "usd", "failed_runs"))
        if "call_ms" in self.figures:
            needed.add("timed")
        return [name for name in _NUMBERS if name in needed]


class Tallied(Struct, frozen=True):
    """A store's answer for some groupings."""

    tallies: list[list[Tally]]
    """For each grouping, in any order. Keys past its limit may be among them."""
    run_ms: Percentiles = (None, None)
    """p50 and p95 of the runs' durations, by nearest rank, if they were asked for."""
    uninspected: int = 0
    """At most this many runs are missing from the findings, since the index has not come so far."""


@runtime_checkable
class OverviewStore(QueryStore, Protocol):
    """A store that adds up the viewer's figures itself. For a None, it is read run by run."""

    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied | None:
        """`timed` asks for the percentiles of the runs' durations too."""

    def score_sums(self, runs: RunQuery, edges: Sequence[int]) -> list[ScoreSum] | None:
        """`edges` says where each period after the first begins, in microseconds."""

    def resumers(self, run_ids: Sequence[str]) -> dict[str, str]:
        """For each of these paused runs that was resumed, the run that resumed it."""

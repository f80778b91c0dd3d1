"""Who spent the money. Each model call is in one row, tags apart, so the rows add up."""

import math
from collections.abc import Iterable, Sequence

from spanloom._runs.days import day_of, offsets_of
from spanloom._runs.labels import as_key, labels_of
from spanloom._runs.sums import SPAN_GROUPINGS, Key, Part, Sums, parts, whole
from spanloom._schema.errors import SettingError
from spanloom._schema.queries import GROUPINGS, METADATA, CostQuery, CostReport, CostRow
from spanloom._schema.run import Run
from spanloom._schema.span import Usage

Percentiles = tuple[float | None, float | None]

_MOST_SORTED = 10_000


def check_grouping(by: str) -> None:
    if by != by.encode(errors="replace").decode():
        raise SettingError("the key to group by is not valid UTF-8")
    if by not in GROUPINGS and not (by.startswith(METADATA) and by != METADATA):
        choices = ", ".join(map(repr, [*GROUPINGS, f"{METADATA}KEY"]))
        raise SettingError(f"cannot group by {by!r}; choose from {choices}")


class Costs:
    """Collects the answer to a `CostQuery`, from whole runs and from a database's sums."""

    def __init__(self, query: CostQuery) -> None:
        check_grouping(query.by)
        self._query, self._offsets = query, offsets_of(query.zone)
        self.total = Sums()
        self.price_sources: set[str] = set()
        self.parts: dict[Key, Part] = {}

    def add_runs(self, runs: Iterable[Run]) -> "Costs":
        for run in runs:
            self.total += (part := whole(run)).sums
            self.price_sources.update(run.price_sources)
            for key, share in self._shares(run, part):
                known = self.parts.setdefault(key, Part(Sums(), []))
                known.sums += share.sums
                known.call_ms += share.call_ms
        return self

    def _shares(self, run: Run, part: Part) -> list[tuple[Key, Part]]:
        if (by := self._query.by) in SPAN_GROUPINGS:
            return [((key, None), each) for _, key, each in parts(run, [by]) if each.sums.calls]
        if by in ("project", "day"):
            key = run.project if by == "project" else day_of(run.started_at, self._offsets)
            return [((key, None), part)]
        values = [value for name, value in labels_of(run) if name == as_key(by)]
        project = run.project if by == "session" else None
        return [((value, project), part) for value in values] or [((None, None), part)]

    def report(self, others: Iterable[tuple[Key, Sums, Percentiles]] = ()) -> CostReport:
        """`others` are rows that are complete, and not among `parts`."""
        own = ((key, part.sums, percentiles(part.call_ms)) for key, part in self.parts.items())
        found = sorted((row for row in (*others, *own) if row[1].calls), key=_order)
        return CostReport(
            [self._row(*each) for each in found[: self._query.limit]],
            self._row((None, None), self.total, (None, None)),
            sorted(self.price_sources),
            self.total.damaged,
        )

    def _row(self, key: Key, sums: Sums, times: Percentiles) -> CostRow:
        tokens = [getattr(sums, name) for name in Usage.__struct_fields__]
        return cost_row(
            *key,
            runs=sums.runs,
            calls=sums.calls,
            usage=None if sums.input_tokens is None else Usage(*tokens),
            usd=sums.usd,
            complete=not sums.unpriced,
            times=times,
            total_usd=self.total.usd,
        )


def cost_row(
    key: str | None,
    project: str | None,
    *,
    runs: int,
    calls: int,
    usage: Usage | None,
    usd: float | None,
    complete: bool,
    times: Percentiles,
    total_usd: float | None,
) -> CostRow:
    """Make a row from a database's sums, with its shares and means. `times` are p50 and p95."""
    usd, usage = (_rounded(usd), usage) if calls else (0.0, Usage())
    total_usd = _rounded(total_usd)
    tokens = usage.input_tokens + usage.output_tokens if usage else None
    return CostRow(
        key,
        calls,
        usage,
        usd,
        complete,
        usage.cache_read_tokens / usage.input_tokens if usage and usage.input_tokens else None,
        min(usd / total_usd, 1.0) if total_usd and usd is not None else None,
        *times,
        runs=runs,
        cost_per_run=_rounded(usd / runs) if usd is not None and runs else None,
        tokens_per_call=tokens / calls if tokens is not None and calls else None,
        project=project,
    )


def _rounded(usd: float | None) -> float | None:
    """The last digits of a long sum depend on the order of its terms."""
    return None if usd is None else float(f"{usd:.12g}")


def _order(row: tuple[Key, Sums, Percentiles]) -> tuple[float, str, bool, str]:
    (key, project), sums, _ = row
    nanodollars = -1 if sums.usd is None else round(sums.usd * 1e9)
    return -nanodollars, key or "", key is not None, project or ""


def ranks(count: int) -> Sequence[int]:
    """Where p50 and p95 stand in a sorted list. By nearest rank, so each was really measured."""
    return [math.ceil(count * percent / 100) - 1 for percent in (50, 95)]


def percentiles(times: list[float]) -> Percentiles:
    middle, high = ranks(len(times))
    if len(times) > _MOST_SORTED:
        # A sample tells where the two lie, so that only the times near them are sorted.
        sample = sorted(times[:: len(times) // 1000])
        low, above, top = (sample[len(sample) * percent // 100] for percent in (45, 55, 92))
        upper = [ms for ms in times if ms >= low]
        near = sorted([ms for ms in upper if ms <= above])
        last = sorted([ms for ms in upper if ms >= top])
        among_near, among_last = middle - len(times) + len(upper), high - len(times) + len(last)
        if 0 <= among_near < len(near) and among_last >= 0:
            return near[among_near], last[among_last]
    times.sort()
    return (times[middle], times[high]) if times else (None, None)

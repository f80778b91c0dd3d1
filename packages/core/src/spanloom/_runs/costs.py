"""Who spent the money: a view of the grouped sum.

Each cost is in one row, so the rows add up. Only tags and tools are otherwise.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

from spanloom._runs.days import offsets_of
from spanloom._runs.sums import ranked, tally_runs
from spanloom._schema.errors import SettingError
from spanloom._schema.queries import GROUPINGS, METADATA, CostKey, CostQuery, CostReport, CostRow
from spanloom._schema.run import Run
from spanloom._schema.span import Usage
from spanloom._schema.sums import Grouping, Percentiles, ScoreSum, Tallied, Tally

_FIGURES = ("calls", "unpriced", "usd", *Usage.__struct_fields__, "failed_runs", "scores")
_MOST_ROWS = 10**15


def cost_groupings(query: CostQuery) -> list[Grouping]:
    """Give the two sums that a report is made of: the total and the rows. Raises SettingError."""
    _check_key(query.by)
    if query.then_by is not None:
        _check_key(query.then_by)
    offsets_of(query.zone)
    total = Grouping(figures=(*_FIGURES, "timed", "damaged", "price_sources"))
    rows = Grouping(
        by=query.by,
        then_by=query.then_by,
        limit=query.limit and min(query.limit, _MOST_ROWS),
        figures=(*_FIGURES, "call_ms"),
        zone=query.zone,
        with_unlabelled=True,
        only_with_calls=True,
    )
    return [total, rows]


def _check_key(key: str) -> None:
    if key != key.encode(errors="replace").decode():
        raise SettingError("the key to group by is not valid UTF-8")
    names_metadata = key.startswith(METADATA) and key != METADATA
    if key not in GROUPINGS and not names_metadata:
        choices = ", ".join(map(repr, [*GROUPINGS, f"{METADATA}KEY"]))
        raise SettingError(f"cannot group by {key!r}; choose from {choices}")


def cost_report(groupings: list[Grouping], tallied: Tallied) -> CostReport:
    """Make the report from the answer to `cost_groupings`."""
    totals, tallies = tallied.tallies
    total = totals[0] if totals else Tally()
    grouping = groupings[1]
    rows = [_row(each, total, bool(grouping.then_by)) for each in ranked(grouping, tallies)]
    return CostReport(rows, _row(total, total, False), list(total.price_sources), total.damaged)


def costs_of_runs(runs: Iterable[Run], query: CostQuery) -> CostReport:
    """Make the report of these runs, whatever the query's filters say."""
    groupings = cost_groupings(query)
    return cost_report(groupings, tally_runs(runs, groupings))


def _row(tally: Tally, total: Tally, has_two_keys: bool) -> CostRow:
    return cost_row(
        (tally.key, tally.second_key) if has_two_keys else tally.key,
        tally.detail,
        runs=tally.runs,
        calls=tally.calls,
        usage=_usage_of(tally),
        usd=tally.usd,
        complete=not tally.unpriced,
        times=tally.call_ms,
        total_usd=total.usd,
        failed_runs=tally.failed_runs,
        scores=_means(tally.scores) if tally.scores else {},
    )


def _usage_of(tally: Tally) -> Usage | None:
    if tally.input_tokens is None:
        return None
    return Usage(
        tally.input_tokens,
        tally.output_tokens or 0,
        tally.cache_read_tokens or 0,
        tally.cache_write_tokens or 0,
        tally.reasoning_tokens or 0,
    )


def _means(scores: Iterable[ScoreSum]) -> dict[str, float]:
    """Work out each name's mean. True is 1 and false is 0. Labels have none."""
    by_name: defaultdict[str, list[ScoreSum]] = defaultdict(list)
    for each in scores:
        if each.label is None:
            by_name[each.name].append(each)
    return {name: mean_score(by_name[name]) for name in sorted(by_name)}


def mean_score(sums: list[ScoreSum]) -> float:
    """Work out the mean of some scores that are numbers or bools."""
    mean = math.fsum(each.total or 0 for each in sums) / sum(each.count for each in sums)
    return float(f"{mean:.9g}")


def cost_row(
    key: CostKey,
    project: str | None,
    *,
    runs: int,
    calls: int,
    usage: Usage | None,
    usd: float | None,
    complete: bool,
    times: Percentiles,
    total_usd: float | None,
    failed_runs: int | None = None,
    scores: dict[str, float] | None = None,
) -> CostRow:
    """Make a row from a database's sums, with its shares and means. `times` are p50 and p95."""
    if not calls:
        usd = usd or 0.0
        usage = Usage()
    usd = rounded(usd)
    total_usd = rounded(total_usd)
    cached_share = cost_share = cost_per_run = tokens_per_call = None
    if usage and usage.input_tokens:
        cached_share = usage.cache_read_tokens / usage.input_tokens
    if usage and calls:
        tokens_per_call = (usage.input_tokens + usage.output_tokens) / calls
    if usd is not None and total_usd:
        cost_share = min(usd / total_usd, 1.0)
    if usd is not None and runs:
        cost_per_run = rounded(usd / runs)
    return CostRow(
        key,
        calls,
        usage,
        usd,
        complete,
        cached_share,
        cost_share,
        *times,
        runs=runs,
        cost_per_run=cost_per_run,
        tokens_per_call=tokens_per_call,
        project=project,
        failed_runs=failed_runs,
        scores=scores,
    )


def rounded(usd: float | None) -> float | None:
    """Drop the last digits of a sum, which depend on the order of its terms."""
    return None if usd is None else float(f"{usd:.12g}")

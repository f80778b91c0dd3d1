"""`spanloom cost`"""

import sys
from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import structs
from typer import Option

from spanloom._cli import options, selection
from spanloom._cli.data_formats import csv_headings, csv_row, print_csv, print_json
from spanloom._cli.filters import NO_FILTERS, Filters, filtered
from spanloom._cli.tables import Row, print_fitted, token_cells
from spanloom._cli.terminal import local_time, print_line, print_wrapped, styled
from spanloom._queries import comparison, lookup
from spanloom._queries.comparison import Compared
from spanloom._queries.search import each_found
from spanloom._reports.formats import counted, duration, figure, harmless, money
from spanloom._reports.notes import prices_footer
from spanloom._runs.costs import cost_groupings, costs_of_runs
from spanloom._runs.days import zone_named
from spanloom._schema.errors import SettingError
from spanloom._schema.queries import GROUPINGS, CostQuery, CostReport, CostRow, RunQuery
from spanloom._schema.sinks import Store
from spanloom._stores.queries import queryable

_LONGEST_NAME = 24
_BAR_WIDTH = 10
_MOST_SCORES = 4
_FIGURES = CostRow.__struct_fields__[1:]


@filtered
def cost(
    run: options.OptionalRun = None,
    by: Annotated[
        list[str] | None,
        Option(
            metavar="ROW",
            help=f"{', '.join(GROUPINGS)} or meta.KEY. Twice, for each pair. By default, model.",
        ),
    ] = None,
    limit: Annotated[
        int | None, Option(metavar="N", min=1, help="Only the most expensive rows.")
    ] = None,
    compare: Annotated[
        bool, Option("--compare", help="Beside the period before. Needs --since.")
    ] = False,
    as_model: Annotated[
        str | None, Option(metavar="MODEL", help="Estimate the same tokens at its rates.")
    ] = None,
    filters: Filters = NO_FILTERS,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
    as_csv: options.CsvOption = False,
) -> None:
    """Add up costs by model, user, agent, day and more."""
    options.refuse_with_json(as_json, "--csv", as_csv)
    keys = by or ["model"]
    if len(keys) > 2:
        raise SettingError("give --by once or twice")
    query = CostQuery(
        by=keys[0], then_by=keys[1] if keys[1:] else None, zone=filters.zone, limit=limit
    )
    # This refuses a wrong key before the store is opened.
    cost_groupings(query)
    if as_model is not None:
        _check_priced(as_model)
    with selection.scope(run, uri, filters.query) as (store, runs):
        query = structs.replace(query, runs=runs)
        earlier = comparison.period_before(query) if compare else None
        reports = [_report(store, each, as_model) for each in (query, earlier) if each]

    now = reports[0]
    pairs = comparison.side_by_side(query, *reports) if earlier else None
    notes = _notes(query, earlier, reports, as_model)
    if as_json:
        _print_json(now.rows, pairs)
    elif as_csv:
        _print_csv(now.rows, pairs, len(keys))
    elif pairs:
        _print_compared(pairs, Compared(now.total, reports[1].total), keys)
    elif now.rows:
        _print_rows(now, keys)
    elif now.total.runs and "tool" in keys:
        print_line(f"No tool has a cost in {counted(now.total.runs, 'run')}.")
    elif now.total.runs:
        print_line(f"No model calls in {counted(now.total.runs, 'run')}.")
    else:
        print_line(selection.nothing_found("runs", store, filters.query != RunQuery()))

    if as_json or as_csv:
        for note in notes:
            print(harmless(note), file=sys.stderr)
    elif pairs or now.rows:
        print_wrapped("\n".join(notes), "dim")


def _check_priced(model: str) -> None:
    # The price data is slow to load, and only an estimate needs it.
    from spanloom._calls.prices import project_file
    from spanloom._queries import prices

    project_file.read()
    prices.check_priced(model)


def _report(store: Store, query: CostQuery, as_model: str | None) -> CostReport:
    if as_model is None:
        return queryable(store).costs(query)
    from spanloom._queries import prices

    runs = lookup.load(store, each_found(store, query.runs), content=False)
    return costs_of_runs((prices.as_model(run, as_model) for run in runs), query)


def _notes(
    query: CostQuery, earlier: CostQuery | None, reports: list[CostReport], as_model: str | None
) -> list[str]:
    """Say what the figures cover, and how far they can be trusted."""
    notes = []
    now = reports[0]
    if earlier:
        zone = zone_named(query.zone)
        since, until = comparison.period_of(earlier)
        period = f"from {local_time(since, zone)} to {local_time(until, zone)}"
        notes.append(f"The period before is {period}.")
    if "tool" in (query.by, query.then_by):
        notes.append("The rows have what tools cost themselves. The total covers all costs.")
    elif "tag" in (query.by, query.then_by):
        notes.append("A run with several tags is in several rows, and once in the total.")
    elif len(now.rows) == query.limit and _leaves_out_rows(now):
        notes.append(f"These are the most expensive {query.limit}; the total covers all.")
    sources = (source for report in reports for source in report.price_sources)
    prices = prices_footer(sources, any(map(_has_unpriced, reports)))
    if prices:
        notes.append(prices)
    if as_model is not None:
        notes.append(f"An estimate at the rates of {as_model}, which may count tokens differently.")
    damaged = sum(report.damaged_runs for report in reports)
    if damaged:
        notes.append(f"Calls may be missing: {counted(damaged, 'run')} lost events.")
    return notes


def _leaves_out_rows(report: CostReport) -> bool:
    calls = sum(row.calls for row in report.rows)
    usd = sum(row.cost_usd or 0 for row in report.rows)
    return calls < report.total.calls or round((report.total.cost_usd or 0) - usd, 9) > 0


def _has_unpriced(report: CostReport) -> bool:
    if report.damaged_runs:
        # Lost events make the total incomplete too.
        return any(row.cost_usd is None for row in report.rows)
    return not report.total.cost_complete


def _print_json(rows: list[CostRow], pairs: list[Compared] | None) -> None:
    if pairs is None:
        print_json(rows)
    else:
        print_json([msgspec.to_builtins(pair.now) | {"previous": pair.previous} for pair in pairs])


def _print_csv(rows: list[CostRow], pairs: list[Compared] | None, key_count: int) -> None:
    def cells(row: CostRow) -> list[object]:
        return [*_keys_of(row), *csv_row(row, _FIGURES)]

    headings = [*["key", "second_key"][:key_count], *csv_headings(_FIGURES)]
    if pairs is None:
        lines = [cells(row) for row in rows]
    else:
        headings += [f"previous_{heading}" for heading in headings]
        lines = [cells(pair.now) + cells(pair.previous) for pair in pairs]
    print_csv(headings, lines)


def _keys_of(row: CostRow) -> tuple[str | None, ...]:
    return row.key if isinstance(row.key, tuple) else (row.key,)


def _print_rows(report: CostReport, keys: list[str]) -> None:
    total = structs.replace(report.total, cached_share=None, cost_share=None)
    rows = [*report.rows, total]
    outcomes = _outcomes(rows)
    lines: list[Row] = []
    for number, row in enumerate(rows):
        # The total's name says how many runs it has.
        runs = "" if row is total else f"{row.runs:,}"
        lines.append([runs, *_figures(row), *(cells[number] for cells in outcomes.values())])
    counts = [">runs", ">calls", ">tokens in", ">out", ">cached"]
    spare = ["", ">p95", ">p50", ">cached", ">out", *reversed(outcomes), ">calls", ">tokens in"]
    _print_with_total(
        keys,
        rows,
        [*counts, ">cost", ">per run", ">share", "", ">p50", ">p95", *outcomes],
        lines,
        spare=[*spare, ">share", ">per run"],
    )


def _outcomes(rows: list[CostRow]) -> dict[str, list[str]]:
    """Make columns for the failed runs and the scores that the total, which is last, has."""
    columns = {}
    if rows[-1].failed_runs:
        columns[">failed"] = [f"{row.failed_runs:,}" for row in rows]
    for name in list(rows[-1].scores or {})[:_MOST_SCORES]:
        means = [(row.scores or {}).get(name) for row in rows]
        columns[f">mean {harmless(name)}"] = [_mean(mean) for mean in means]
    return columns


def _mean(mean: float | None) -> str:
    if mean is None:
        return ""
    return figure(mean)


def _figures(row: CostRow) -> Row:
    return [
        f"{row.calls:,}",
        *token_cells(row.usage, unknown="?"),
        _percent(row.cached_share),
        money(row.cost_usd, row.cost_complete),
        _per_run(row),
        _percent(row.cost_share),
        styled("█" * round((row.cost_share or 0) * _BAR_WIDTH), "blue"),
        duration(row.p50_ms),
        duration(row.p95_ms),
    ]


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def _per_run(row: CostRow) -> str:
    return "" if row.cost_per_run is None else money(row.cost_per_run, row.cost_complete)


def _print_compared(pairs: list[Compared], total: Compared, keys: list[str]) -> None:
    pairs = [*pairs, total]
    headings = [">change"]
    for heading in ">cost", ">runs", ">per run", ">tokens a call":
        headings += [heading, ">before"]
    lines = []
    for pair in pairs:
        line = [_change(pair.now, pair.previous)]
        for both in zip(_compared_figures(pair.now), _compared_figures(pair.previous), strict=True):
            line += both
        lines.append(line)
    _print_with_total(keys, [pair.now for pair in pairs], headings, lines, spare=())


def _compared_figures(row: CostRow) -> list[str]:
    tokens = "" if row.tokens_per_call is None else f"{row.tokens_per_call:,.0f}"
    return [money(row.cost_usd, row.cost_complete), f"{row.runs:,}", _per_run(row), tokens]


def _change(now: CostRow, before: CostRow) -> str:
    """Say how a cost has changed. Of two lower bounds, nobody knows which is the larger."""
    are_complete = now.cost_complete and before.cost_complete
    if now.cost_usd is None or before.cost_usd is None or not are_complete:
        return "?"
    if before.cost_usd:
        return f"{now.cost_usd / before.cost_usd - 1:+.0%}"
    return "" if before.calls else "new"


def _print_with_total(
    keys: list[str],
    rows: list[CostRow],
    headings: list[str],
    lines: Sequence[Row],
    spare: Sequence[str],
) -> None:
    """Print each line after the names of its row. The last of the rows is the total."""
    names = [_names(keys, row) for row in rows[:-1]]
    names.append([f"total of {counted(rows[-1].runs, 'run')}", ""][: len(keys)])
    if len({row.project for row in rows} - {None}) > 1:
        headings = ["~project", *headings]
        lines = [[row.project or "", *line] for row, line in zip(rows, lines, strict=True)]
    named: list[Row] = [[*own, *line] for own, line in zip(names, lines, strict=True)]
    named[-1] = [styled(str(cell), "bold") for cell in named[-1]]
    print_fitted([*(f"~{key}" for key in keys), *headings], named, spare, _LONGEST_NAME)


def _names(keys: list[str], row: CostRow) -> list[str]:
    values = zip(keys, _keys_of(row), strict=True)
    return [f"(no {key})" if value is None else value for key, value in values]

"""`spanloom cost`"""

import sys
from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import structs

from spanloom._cli import options, spreadsheets
from spanloom._cli.filters import NONE, Filters, filtered
from spanloom._cli.parameters import Option
from spanloom._queries import comparing, lookup
from spanloom._queries.comparing import Compared
from spanloom._queries.searching import each_found
from spanloom._reports.formatting import counted, duration, money
from spanloom._reports.notes import prices_footer
from spanloom._runs.costs import Costs, check_grouping
from spanloom._runs.days import zone_named
from spanloom._schema.queries import GROUPINGS, CostQuery, CostReport, CostRow
from spanloom._schema.sinks import RunQuery, Store
from spanloom._schema.span import Usage
from spanloom._stores.scanning import queryable
from spanloom._terminal import (
    Text,
    harmless,
    local_time,
    print_fitted,
    print_json,
    print_line,
    print_wrapped,
)

_LONGEST_NAME = 24
_BAR_WIDTH = 10
_FIELDS = CostRow.__struct_fields__


@filtered
def cost(
    run: options.OptionalRun = None,
    by: Annotated[
        str, Option("--by", metavar="ROW", help=f"{', '.join(GROUPINGS)} or meta.KEY.")
    ] = "model",
    limit: Annotated[
        int | None, Option("--limit", metavar="N", min=1, help="Only the most expensive rows.")
    ] = None,
    compare: Annotated[
        bool, Option("--compare", help="Beside the period before. Needs --since.")
    ] = False,
    as_model: Annotated[
        str | None,
        Option("--as-model", metavar="MODEL", help="Estimate the same tokens at its rates."),
    ] = None,
    filters: Filters = NONE,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
    as_csv: spreadsheets.CsvOption = False,
) -> None:
    """Add up model calls by model, user, agent, day and more."""
    spreadsheets.check_one_format(as_json, as_csv)
    check_grouping(by)
    if as_model is not None:
        from spanloom._calls.prices import project_file
        from spanloom._queries import repricing

        project_file.read()
        repricing.check_priced(as_model)
    with options.scope(run, uri, filters.query) as (store, runs):
        query = CostQuery(runs=runs, by=by, zone=filters.zone, limit=limit)
        earlier = comparing.period_before(query) if compare else None
        reports = [_report(store, each, as_model) for each in (query, earlier) if each]

    now, notes = reports[0], _notes(query, earlier, reports, as_model)
    pairs = comparing.side_by_side(query, *reports) if earlier else None
    if as_json or as_csv:
        (_print_json if as_json else _print_csv)(now.rows, pairs)
        for note in notes:
            print(harmless(note), file=sys.stderr)
    elif pairs or now.rows:
        if pairs:
            _print_compared([*pairs, Compared(now.total, reports[1].total)], by)
        else:
            _print_rows([*now.rows, now.total], by)
        print_wrapped("\n".join(notes), "dim")
    else:
        print_line(
            f"No model calls in {counted(now.total.runs, 'run')}."
            if now.total.runs
            else options.nothing_found("runs", store, filters.query != RunQuery())
        )


def _report(store: Store, query: CostQuery, as_model: str | None) -> CostReport:
    if as_model is None:
        return queryable(store).costs(query)
    from spanloom._queries import repricing

    runs = lookup.load(store, each_found(store, query.runs), content=False)
    return Costs(query).add_runs(repricing.as_model(run, as_model) for run in runs).report()


def _has_unpriced(report: CostReport) -> bool:
    if report.damaged_runs:
        # Lost events make the total incomplete too.
        return any(row.cost_usd is None for row in report.rows)
    return not report.total.cost_complete


def _notes(
    query: CostQuery, earlier: CostQuery | None, reports: list[CostReport], as_model: str | None
) -> list[str]:
    notes, now = [], reports[0]
    if earlier:
        since, until = (local_time(t, zone_named(query.zone)) for t in comparing.period_of(earlier))
        notes.append(f"The period before is from {since} to {until}.")
    if query.by == "tag":
        notes.append("A run with several tags is in several rows, and once in the total.")
    elif len(now.rows) == query.limit and sum(row.calls for row in now.rows) < now.total.calls:
        notes.append(f"These are the most expensive {query.limit}; the total covers all.")
    sources = (source for each in reports for source in each.price_sources)
    notes.append(prices_footer(sources, any(map(_has_unpriced, reports))))
    if as_model is not None:
        notes.append(f"An estimate at the rates of {as_model}, which may count tokens differently.")
    if damaged := sum(each.damaged_runs for each in reports):
        notes.append(f"Calls may be missing: {counted(damaged, 'run')} lost events.")
    return [note for note in notes if note]


def _print_json(rows: list[CostRow], pairs: list[Compared] | None) -> None:
    if pairs is None:
        print_json(rows)
    else:
        print_json([msgspec.to_builtins(p.now) | {"previous": p.previous} for p in pairs])


def _print_csv(rows: list[CostRow], pairs: list[Compared] | None) -> None:
    columns, cells = spreadsheets.headings(_FIELDS), spreadsheets.cells
    if pairs is None:
        spreadsheets.print_csv(columns, (cells(row, _FIELDS) for row in rows))
    else:
        lines = (cells(p.now, _FIELDS) + cells(p.previous, _FIELDS) for p in pairs)
        spreadsheets.print_csv([*columns, *(f"previous_{name}" for name in columns)], lines)


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def _counts(usage: Usage | None) -> list[str]:
    return [f"{usage.input_tokens:,}", f"{usage.output_tokens:,}"] if usage else ["?", "?"]


def _per_run(row: CostRow) -> str:
    return "" if row.cost_per_run is None else money(row.cost_per_run, row.cost_complete)


def _print_with_total(
    by: str,
    rows: Sequence[CostRow],
    columns: list[str],
    lines: list[list[str | Text]],
    spare: Sequence[str],
) -> None:
    """The last of the rows is the total."""
    names = [f"(no {by})" if row.key is None else row.key for row in rows[:-1]]
    names.append(f"total of {counted(rows[-1].runs, 'run')}")
    projects = len({row.project for row in rows} - {None}) > 1
    lines = [
        [name, *[row.project or ""] * projects, *line]
        for name, row, line in zip(names, rows, lines, strict=True)
    ]
    lines[-1] = [Text(str(cell), "bold") for cell in lines[-1]]
    print_fitted([f"~{by}", *["~project"] * projects, *columns], lines, spare, _LONGEST_NAME)


def _print_rows(rows: list[CostRow], by: str) -> None:
    rows[-1] = structs.replace(rows[-1], cached_share=None, cost_share=None)
    lines: list[list[str | Text]] = [
        [
            f"{row.runs:,}",
            f"{row.calls:,}",
            *_counts(row.usage),
            _percent(row.cached_share),
            money(row.cost_usd, row.cost_complete),
            _per_run(row),
            _percent(row.cost_share),
            Text("█" * round((row.cost_share or 0) * _BAR_WIDTH), "blue"),
            duration(row.p50_ms),
            duration(row.p95_ms),
        ]
        for row in rows
    ]
    lines[-1][0] = ""
    counts = [">runs", ">calls", ">tokens in", ">out", ">cached"]
    _print_with_total(
        by,
        rows,
        [*counts, ">cost", ">per run", ">share", "", ">p50", ">p95"],
        lines,
        ["", ">p95", ">p50", ">cached", ">out", ">calls", ">tokens in", ">share", ">per run"],
    )


def _change(pair: Compared) -> str:
    """Of two lower bounds, nobody knows which is the larger."""
    now, then = pair.now, pair.previous
    if now.cost_usd is None or then.cost_usd is None or not now.cost_complete & then.cost_complete:
        return "?"
    return f"{now.cost_usd / then.cost_usd - 1:+.0%}" if then.cost_usd else "new" * (not then.calls)


def _print_compared(pairs: list[Compared], by: str) -> None:
    def cells_of(row: CostRow) -> list[str]:
        tokens = "" if row.tokens_per_call is None else f"{row.tokens_per_call:,.0f}"
        return [money(row.cost_usd, row.cost_complete), f"{row.runs:,}", _per_run(row), tokens]

    lines: list[list[str | Text]] = []
    for pair in pairs:
        sides = zip(cells_of(pair.now), cells_of(pair.previous), strict=True)
        lines.append([_change(pair), *(cell for side in sides for cell in side)])
    named = (">cost", ">runs", ">per run", ">tokens a call")
    columns = [">change", *(column for name in named for column in (name, ">before"))]
    _print_with_total(by, [pair.now for pair in pairs], columns, lines, spare=())

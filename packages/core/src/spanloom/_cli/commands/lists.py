"""`spanloom runs` and `spanloom spans`"""

from datetime import UTC, date, datetime
from typing import Annotated, Literal

from msgspec import structs
from typer import Option

from spanloom._cli import options, selection
from spanloom._cli.data_formats import csv_headings, csv_row, print_csv, print_json
from spanloom._cli.filters import NO_FILTERS, Filters, filtered
from spanloom._cli.tables import Row, print_fitted, token_cells
from spanloom._cli.terminal import local_time, print_line, print_wrapped, screen_width, status_text
from spanloom._queries import lookup
from spanloom._queries.search import check_span_query, each_found
from spanloom._reports.formats import counted, duration, money
from spanloom._reports.notes import prices_footer
from spanloom._reports.previews import error_text
from spanloom._runs.days import zone_named
from spanloom._runs.order import time_so_far
from spanloom._schema.queries import RunQuery, SpanQuery, SpanSummary
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import Store

_SCREENFUL = 50
_WIDE_SCREEN = 120
_FIRST = {"started": "newest", "cost": "most expensive", "duration": "slowest", "tokens": "largest"}
_SORTED_BY = {"cost": [">cost"], "duration": [">time"], "tokens": [">tokens in", ">out"]}
_NOT_IN_CSV = ("price_sources", "cause_span_id", "losses")

Sort = Annotated[
    Literal["started", "cost", "duration", "tokens"],
    Option(help="The newest or largest comes first."),
]
Limit = Annotated[
    int | None,
    Option(metavar="N", min=1, help=f"By default {_SCREENFUL}, and all with --json or --csv."),
]


@filtered
def runs(
    filters: Filters = NO_FILTERS,
    sort: Sort = "started",
    limit: Limit = None,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
    as_csv: options.CsvOption = False,
) -> None:
    """List runs, newest first."""
    query = structs.replace(filters.query, sort=sort, limit=limit)
    _list(query, filters.zone, uri, as_json, as_csv)


@filtered
def spans(
    kind: Annotated[str | None, Option(help="Such as model, tool or agent.")] = None,
    name: Annotated[str | None, Option(help="Only spans of this name.")] = None,
    span_status: Annotated[
        str | None, Option(metavar="STATUS", help="The span's own; --status is its run's.")
    ] = None,
    filters: Filters = NO_FILTERS,
    sort: Sort = "started",
    limit: Limit = None,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
    as_csv: options.CsvOption = False,
) -> None:
    """List spans across runs, newest first."""
    query = SpanQuery(
        runs=structs.replace(filters.query, model=None),
        kind=kind,
        name=name,
        status=span_status,
        model=filters.query.model,
        sort=sort,
        limit=limit,
    )
    check_span_query(query)
    _list(query, filters.zone, uri, as_json, as_csv)


def _list(
    query: RunQuery | SpanQuery, zone: str, uri: str | None, as_json: bool, as_csv: bool
) -> None:
    options.refuse_with_json(as_json, "--csv", as_csv)
    with selection.open_existing(uri) as store:
        if as_json:
            print_json(each_found(store, query))
        elif as_csv:
            _print_csv(store, query)
        else:
            _print_page(store, query, zone)


def _print_csv(store: Store, query: RunQuery | SpanQuery) -> None:
    summary = RunSummary if isinstance(query, RunQuery) else SpanSummary
    fields = [field for field in summary.__struct_fields__ if field not in _NOT_IN_CSV]
    print_csv(csv_headings(fields), (csv_row(item, fields) for item in each_found(store, query)))


def _print_page(store: Store, query: RunQuery | SpanQuery, zone: str) -> None:
    """Print as many as `--limit` asks for. Without it, print a screenful and say if more match."""
    found = list(each_found(store, structs.replace(query, limit=query.limit or _SCREENFUL + 1)))
    if not found:
        noun = "runs" if isinstance(query, RunQuery) else "spans"
        unfiltered = type(query)(sort=query.sort, limit=query.limit)
        print_line(selection.nothing_found(noun, store, is_filtered=query != unfiltered))
        return
    shown = found[: query.limit or _SCREENFUL]
    if isinstance(query, RunQuery):
        _print_runs(store, shown, zone, query.sort)
    else:
        _print_spans(shown, zone, query.sort)
    if len(shown) < len(found):
        more = f"These are the {_FIRST[query.sort]} {len(shown)}; --limit shows more."
        print_wrapped(more, "dim")


def _print_runs(store: Store, found: list[RunSummary], zone: str, sort: str) -> None:
    finding_kinds = lookup.finding_kinds(store, found)
    now = datetime.now(UTC)
    rows: list[Row] = [
        [
            run.id[:8],
            _started(run.started_at, zone),
            run.project,
            run.user_id or "",
            run.name,
            status_text(run.status),
            _trouble(run, finding_kinds[run.id]),
            duration(time_so_far(run, now)),
            *token_cells(run.usage if sort == "tokens" else None, unknown=""),
            money(run.cost_usd, run.cost_complete),
            run.question or "",
        ]
        for run in found
    ]
    labels = ["id", "started", "~project", "~user", "~name", "status", "~notes"]
    _print_table(
        [*labels, ">time", ">tokens in", ">out", ">cost", "~question"],
        rows,
        optional=["~user", "~notes", ">tokens in", ">out"],
        spare=["~project", "~user", ">time", "~question", "started", "~notes", ">cost"],
        sort=sort,
    )
    sources = (source for run in found for source in run.price_sources)
    has_unpriced = any("unpriced" in kinds for kinds in finding_kinds.values() if kinds)
    print_wrapped(prices_footer(sources, has_unpriced), "dim")


def _has_cost(span: SpanSummary) -> bool:
    return span.kind == "model" or span.cost_usd is not None or bool(span.cost_note)


def _print_spans(found: list[SpanSummary], zone: str, sort: str) -> None:
    rows: list[Row] = [
        [
            span.run_id[:8],
            _started(span.started_at, zone),
            span.kind,
            span.model or span.name,
            status_text(span.status),
            duration(span.duration_ms),
            *token_cells(span.usage, unknown=""),
            money(span.cost_usd, not span.cost_note) if _has_cost(span) else "",
            error_text(span.error),
        ]
        for span in found
    ]
    optional = [">tokens in", ">out", ">cost", "~error"]
    _print_table(
        ["run", "started", "kind", "~name", "status", ">time", *optional],
        rows,
        optional=optional,
        spare=[">out", ">tokens in", "started", "kind", ">time", ">cost", "~error"],
        sort=sort,
    )


def _print_table(
    headings: list[str], rows: list[Row], optional: list[str], spare: list[str], sort: str
) -> None:
    """Leave out an `optional` column if it is empty, and a `spare` one if the screen is narrow.

    What the rows are sorted by is never spare.
    """
    kept = []
    for place, heading in enumerate(headings):
        if heading not in optional or any(row[place] for row in rows):
            kept.append(place)
    print_fitted(
        [headings[place] for place in kept],
        [[row[place] for place in kept] for row in rows],
        [heading for heading in spare if heading not in _SORTED_BY.get(sort, ())],
    )


def _started(moment: datetime, zone: str) -> str:
    """Format a start. A narrow screen drops this year's number, or another year's time of day."""
    local = moment.astimezone(zone_named(zone))
    if screen_width() >= _WIDE_SCREEN:
        return local_time(local, local.tzinfo)
    if local.year == date.today().year:
        return f"{local:%m-%d %H:%M}"
    return f"{local:%Y-%m-%d}"


def _trouble(run: RunSummary, finding_kinds: list[str] | None) -> str:
    """Name the errors and findings that the status does not tell of."""
    notes = []
    told_by_status = 1 if run.status == "error" else 0
    if run.error_count > told_by_status:
        notes.append(counted(run.error_count, "error"))
    if finding_kinds is None:
        notes.append("findings: see show")
    else:
        notes += finding_kinds
    return ", ".join(notes)

"""`spanloom runs` and `spanloom spans`"""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from typing import Annotated, Any, Literal

from msgspec import structs

from spanloom._cli import options, spreadsheets
from spanloom._cli.filters import NONE, Filters, filtered
from spanloom._cli.parameters import Option
from spanloom._queries import lookup
from spanloom._queries.searching import check_span_query, each_found
from spanloom._reports.formatting import counted, duration, money
from spanloom._reports.notes import prices_footer
from spanloom._reports.previews import error_text
from spanloom._runs.days import zone_named
from spanloom._schema.queries import SpanQuery, SpanSummary
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import RunQuery, Store
from spanloom._schema.span import Usage
from spanloom._terminal import (
    local_time,
    print_fitted,
    print_json,
    print_line,
    print_wrapped,
    screen_width,
    status_text,
)

_SCREENFUL = 50
_WIDE_SCREEN = 120
_FIRST = {"started": "newest", "cost": "most expensive", "duration": "slowest", "tokens": "largest"}
_SORTED_BY = {"cost": [">cost"], "duration": [">time"], "tokens": [">tokens in", ">out"]}
_NOT_IN_CSV = ("price_sources", "cause_span_id", "losses")

Sort = Annotated[
    Literal["started", "cost", "duration", "tokens"],
    Option("--sort", help="The newest or largest comes first."),
]
Limit = Annotated[
    int | None,
    Option(
        "--limit",
        metavar="N",
        min=1,
        help=f"By default {_SCREENFUL}, and all with --json or --csv.",
    ),
]


@filtered
def runs(
    filters: Filters = NONE,
    sort: Sort = "started",
    limit: Limit = None,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
    as_csv: spreadsheets.CsvOption = False,
) -> None:
    """List runs, newest first."""

    def show(store: Store, found: list[RunSummary]) -> None:
        kinds = lookup.finding_kinds(store, found)
        print_runs(found, kinds, filters.zone, sort)
        sources = (each for run in found for each in run.price_sources)
        has_unpriced = any("unpriced" in (each or ()) for each in kinds.values())
        print_wrapped(prices_footer(sources, has_unpriced), "dim")

    _list(structs.replace(filters.query, sort=sort, limit=limit), uri, as_json, as_csv, show)


@filtered
def spans(
    kind: Annotated[str | None, Option("--kind", help="Such as model, tool or agent.")] = None,
    name: Annotated[str | None, Option("--name", help="Only spans of this name.")] = None,
    span_status: Annotated[
        str | None,
        Option("--span-status", metavar="STATUS", help="The span's own; --status is its run's."),
    ] = None,
    filters: Filters = NONE,
    sort: Sort = "started",
    limit: Limit = None,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
    as_csv: spreadsheets.CsvOption = False,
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
    _list(query, uri, as_json, as_csv, lambda _, found: _print_spans(found, filters.zone, sort))


def _list(
    query: RunQuery | SpanQuery,
    uri: str | None,
    as_json: bool,
    as_csv: bool,
    show: Callable[[Store, list[Any]], None],
) -> None:
    spreadsheets.check_one_format(as_json, as_csv)
    noun, cls = ("runs", RunSummary) if isinstance(query, RunQuery) else ("spans", SpanSummary)
    with lookup.opened(options.named_store(uri)) as store:
        if as_json:
            print_json(each_found(store, query))
        elif as_csv:
            fields = [name for name in cls.__struct_fields__ if name not in _NOT_IN_CSV]
            rows = (spreadsheets.cells(each, fields) for each in each_found(store, query))
            spreadsheets.print_csv(spreadsheets.headings(fields), rows)
        elif found := list(
            each_found(store, structs.replace(query, limit=query.limit or _SCREENFUL + 1))
        ):
            show(store, shown := found[: query.limit or _SCREENFUL])
            if len(shown) < len(found):
                more = f"These are the {_FIRST[query.sort]} {len(shown)}; --limit shows more."
                print_wrapped(more, "dim")
        else:
            is_filtered = query != type(query)(sort=query.sort, limit=query.limit)
            print_line(options.nothing_found(noun, store, is_filtered))


def _started(moment: datetime, zone: str) -> str:
    """A narrow screen gets this year's times without the year, and others without the time."""
    whole = local_time(moment, zone_named(zone))
    if screen_width() >= _WIDE_SCREEN:
        return whole
    return whole[5:16] if whole.startswith(str(date.today().year)) else whole[:10]


def _trouble(run: RunSummary, findings: Mapping[str, list[str] | None]) -> str:
    """What the status does not say."""
    swallowed = run.error_count - (run.status == "error")
    kinds = findings.get(run.id, [])
    errors = [counted(run.error_count, "error")] if swallowed > 0 else []
    return ", ".join([*errors, *(["findings: see show"] if kinds is None else kinds)])


def _counts(usage: Usage | None) -> list[str]:
    return [f"{usage.input_tokens:,}", f"{usage.output_tokens:,}"] if usage else ["", ""]


def _print_filled(
    columns: Sequence[str],
    rows: list[list[Any]],
    optional: Sequence[str],
    spare: Sequence[str],
    sort: str,
) -> None:
    """An optional column is left out if it is empty, and a spare one if the screen is narrow."""
    spare = [column for column in spare if column not in _SORTED_BY.get(sort, ())]
    kept = [i for i, c in enumerate(columns) if c not in optional or any(row[i] for row in rows)]
    print_fitted([columns[i] for i in kept], ([row[i] for i in kept] for row in rows), spare)


def print_runs(
    found: Sequence[RunSummary],
    findings: Mapping[str, list[str] | None] | None = None,
    zone: str = NONE.zone,
    sort: str = "started",
) -> None:
    rows: list[list[Any]] = [
        [
            run.id[:8],
            _started(run.started_at, zone),
            run.project,
            run.user_id or "",
            run.name,
            status_text(run.status),
            _trouble(run, findings or {}),
            duration(run.duration_ms),
            *_counts(run.usage if sort == "tokens" else None),
            money(run.cost_usd, run.cost_complete),
            run.question or "",
        ]
        for run in found
    ]
    about = ["id", "started", "~project", "~user", "~name", "status", "~notes"]
    _print_filled(
        [*about, ">time", ">tokens in", ">out", ">cost", "~question"],
        rows,
        ["~user", "~notes", ">tokens in", ">out"],
        ["~project", "~user", ">time", "~question", "started", "~notes", ">cost"],
        sort,
    )


def _print_spans(found: Sequence[SpanSummary], zone: str, sort: str) -> None:
    rows: list[list[Any]] = [
        [
            span.run_id[:8],
            _started(span.started_at, zone),
            span.kind,
            span.model or span.name,
            status_text(span.status),
            duration(span.duration_ms),
            *_counts(span.usage),
            money(span.cost_usd, not span.cost_note) if span.kind == "model" else "",
            error_text(span.error) if span.error else "",
        ]
        for span in found
    ]
    optional = [">tokens in", ">out", ">cost", "~error"]
    _print_filled(
        ["run", "started", "kind", "~name", "status", ">time", *optional],
        rows,
        optional,
        [">out", ">tokens in", "started", "kind", ">time", ">cost", "~error"],
        sort,
    )

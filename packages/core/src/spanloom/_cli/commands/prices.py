"""`spanloom prices` and `spanloom reprice`"""

from typing import Annotated

import typer

from spanloom._calls.prices import project_file
from spanloom._calls.prices.price_list import listings
from spanloom._cli import options, selection
from spanloom._cli.data_formats import print_json
from spanloom._cli.filters import NO_FILTERS, Filters, filtered
from spanloom._cli.tables import print_table
from spanloom._cli.terminal import print_line
from spanloom._queries.prices import reprice as reprice_runs
from spanloom._reports.formats import counted, money, price_note

_LISTED = 50


def prices(
    model: Annotated[str | None, typer.Argument(metavar="MODEL", help="By default, all.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show the rates in force, in dollars per million tokens."""
    found = listings(model)
    if as_json:
        print_json(found)
        return
    rows = []
    for listing in found:
        rates = [
            listing.input_per_1m,
            listing.output_per_1m,
            listing.cache_read_per_1m,
            listing.cache_write_per_1m,
            listing.cache_write_1h_per_1m,
        ]
        cells = ["" if rate is None else money(rate) for rate in rates]
        rows.append([listing.model, listing.provider or listing.source, *cells])
    headings = ["~model", "from", ">input", ">output", ">cache read", ">cache write", ">1 h write"]
    print_table(headings, rows)
    if model is not None:
        listing = found[0]
        print_line("\n".join(listing.notes))
        if listing.web_search_per_1k is not None:
            print_line(f"web search: {money(listing.web_search_per_1k)} per thousand")
    print_line(f"Per million tokens. {price_note(each.source for each in found)}", "dim")


@filtered
def reprice(
    run: options.OptionalRun = None,
    filters: Filters = NO_FILTERS,
    dry_run: options.DryRun = False,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Price stored calls again, after new price data or a correction in pyproject.toml."""
    project_file.read()
    with selection.matching_runs(run, uri, filters.query) as (store, found):
        changes = reprice_runs(store, found, dry_run)
    if as_json:
        print_json(changes)
        return
    rows = []
    for change in changes[:_LISTED]:
        before = money(change.before.cost_usd, change.before.cost_complete)
        after = money(change.after.cost_usd, change.after.cost_complete)
        rows.append([change.id[:8], change.name, str(change.calls_changed), before, after])
    if rows:
        print_table(["id", "~name", ">calls", ">before", ">after"], rows)
    if len(changes) > _LISTED:
        print_line(f"And {len(changes) - _LISTED:,} more; --json lists all.", "dim")
    verb = "Would reprice" if dry_run else "Repriced"
    print_line(f"{verb} {len(changes):,} of {counted(len(found), 'run')}.")

"""`spanloom prices` and `spanloom reprice`"""

from typing import Annotated

import typer

from spanloom._calls.prices import project_file
from spanloom._cli import options
from spanloom._cli.filters import NONE, Filters, filtered
from spanloom._queries import repricing
from spanloom._reports.formatting import counted, money, price_note
from spanloom._terminal import print_json, print_line, print_table

_LISTED = 50


def prices(
    model: Annotated[str | None, typer.Argument(metavar="MODEL", help="By default, all.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show the rates in force, in dollars per million tokens."""
    from spanloom._calls.prices.listing import listings

    found = listings(model)
    if as_json:
        print_json(found)
        return
    print_table(
        ["~model", "from", ">input", ">output", ">cache read", ">cache write", ">1 h write"],
        (
            [
                each.model,
                each.provider or each.source,
                *(
                    "" if rate is None else money(rate)
                    for rate in (
                        each.input_per_1m,
                        each.output_per_1m,
                        each.cache_read_per_1m,
                        each.cache_write_per_1m,
                        each.cache_write_1h_per_1m,
                    )
                ),
            ]
            for each in found
        ),
    )
    if model is not None:
        print_line("\n".join(found[0].notes))
        if (search := found[0].web_search_per_1k) is not None:
            print_line(f"web search: {money(search)} per thousand")
    print_line(f"Per million tokens. {price_note(each.source for each in found)}", "dim")


@filtered
def reprice(
    run: options.OptionalRun = None,
    filters: Filters = NONE,
    dry_run: options.DryRun = False,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Price stored calls again, after new price data or a correction in pyproject.toml."""
    project_file.read()
    with options.selection(run, uri, filters.query) as (store, found):
        changes = repricing.reprice(store, found, dry_run)
    if as_json:
        print_json(changes)
        return
    if changes:
        print_table(
            ["id", "~name", ">calls", ">before", ">after"],
            (
                [
                    change.id[:8],
                    change.name,
                    str(change.calls_changed),
                    money(change.before.cost_usd, change.before.cost_complete),
                    money(change.after.cost_usd, change.after.cost_complete),
                ]
                for change in changes[:_LISTED]
            ),
        )
    if len(changes) > _LISTED:
        print_line(f"And {len(changes) - _LISTED:,} more; --json lists all.", "dim")
    verb = "Would reprice" if dry_run else "Repriced"
    print_line(f"{verb} {len(changes):,} of {counted(len(found), 'run')}.")

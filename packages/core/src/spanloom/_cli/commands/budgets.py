"""`spanloom budgets`"""

from typing import Annotated

import typer

from spanloom._cli import options, selection
from spanloom._cli.data_formats import print_json
from spanloom._cli.tables import Row, print_fitted
from spanloom._cli.terminal import local_time, print_note, styled
from spanloom._reports.budgets import budget_words
from spanloom._schema.budgets import BudgetStatus, BudgetStore
from spanloom._schema.errors import SettingError

_LONGEST_KEY = 30


def budgets(
    project: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this project's budgets.")
    ] = None,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """List each shared budget's spending and limit, those nearest their limit first."""
    with selection.open_existing(uri) as store:
        if not isinstance(store, BudgetStore):
            raise SettingError(
                "this kind of store keeps no budgets; use SQLite, PostgreSQL or a server on those"
            )
        found = store.budgets(project)
    if as_json:
        print_json(found)
    elif found:
        _print(found)
    else:
        print_note("no budget with a key has been used in its current period")


def _print(found: list[BudgetStatus]) -> None:
    headings = ["~key", "per", ">used", ">cost", ">tokens", ">calls", "resets"]
    rows = list(map(_row, found))
    if len({each.project for each in found}) > 1:
        headings.append("~project")
        rows = [[*row, each.project] for row, each in zip(rows, found, strict=True)]
    print_fitted(headings, rows, ["resets"], _LONGEST_KEY)


def _row(budget: BudgetStatus) -> Row:
    words = budget_words(budget)
    return [
        words.key,
        budget.per or "",
        styled(words.used, "red" if budget.used >= 1 else ""),
        words.cost,
        words.tokens,
        words.calls,
        local_time(budget.resets_at) if budget.resets_at else "never",
    ]

"""What a plug-in's command needs in order to behave like the built-in ones."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from spanloom._cli import filters as _filters
from spanloom._cli import parameters as _parameters
from spanloom._cli.options import JsonOption, RunArgument, UriOption, read_runs
from spanloom._terminal import print_json, print_line, print_note, print_table

__all__ = [
    "JsonOption",
    "RunArgument",
    "UriOption",
    "filtered",
    "print_json",
    "print_line",
    "print_note",
    "print_table",
    "read_runs",
]

if not TYPE_CHECKING:
    JsonOption, RunArgument, UriOption = map(
        _parameters.typer_type, (JsonOption, RunArgument, UriOption)
    )


def filtered(command: Callable[..., None]) -> Callable[..., None]:
    """Put the filters' options in the place of the command's parameter `filters`.

    That gets them as a `spanloom.stores.RunQuery`. A parameter of the command's own wins over a
    filter of the same name.
    """

    @functools.wraps(command)
    def with_query(filters: _filters.Filters, **given: Any) -> None:
        command(filters=filters.query, **given)

    return _parameters.for_typer(_filters.filtered(with_query))

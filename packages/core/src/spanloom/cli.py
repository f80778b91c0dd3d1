"""What a plug-in's command needs in order to behave like the built-in ones."""

import functools
from collections.abc import Callable
from typing import Any

from spanloom._cli import filters as _filters
from spanloom._cli.data_formats import print_json
from spanloom._cli.options import JsonOption, RunArgument, UriOption
from spanloom._cli.selection import read_runs
from spanloom._cli.tables import print_table
from spanloom._cli.terminal import print_line, print_note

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


def filtered(command: Callable[..., None]) -> Callable[..., None]:
    """Put the filters' options in the place of the command's parameter `filters`.

    That gets them as a `spanloom.stores.RunQuery`. A parameter of the command's own wins over a
    filter of the same name.
    """

    @functools.wraps(command)
    def with_query(filters: _filters.Filters, **given: Any) -> None:
        command(filters=filters.query, **given)

    return _filters.filtered(with_query)

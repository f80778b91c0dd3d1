"""CSV, in which text stays text."""

import io
import itertools
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import structs

from spanloom import _progress
from spanloom._cli.parameters import Option
from spanloom._runs.dialogue import as_text
from spanloom._schema.errors import SettingError
from spanloom._schema.span import Error, Usage
from spanloom._terminal import harmless

CsvOption = Annotated[bool, Option("--csv", help="Print CSV.")]

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_SPREAD = {"usage": Usage.__struct_fields__, "error": ("error_type", "error_message")}


def check_one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise SettingError("give --json or --csv, not both")


def headings(fields: Iterable[str]) -> list[str]:
    return [heading for field in fields for heading in _SPREAD.get(field, [field])]


def cells(item: object, fields: Iterable[str]) -> list[Any]:
    found: list[Any] = []
    for field in fields:
        if field not in _SPREAD:
            found.append(getattr(item, field))
        elif isinstance(value := getattr(item, field), Usage | Error):
            found += structs.astuple(value)[: len(_SPREAD[field])]
        else:
            found += [None] * len(_SPREAD[field])
    return found


def _cell(value: Any) -> str:
    """Text is always quoted. What is unknown is not, or Polars would take its column for text."""
    if value is None or isinstance(value, int | float):
        return "" if value is None else str(value)
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="microseconds")
    text = harmless(as_text(value))
    # A spreadsheet runs a cell that starts like a formula, quoted or not.
    text = f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
    return '"' + text.replace('"', '""') + '"'


def print_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    _progress.switch(_progress.is_on() and not sys.stdout.isatty())
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        # On Windows a file would get the system's code page, and "?" for what that lacks.
        sys.stdout.reconfigure(encoding="utf-8")
    for row in itertools.chain([columns], rows):
        sys.stdout.write(",".join(map(_cell, row)) + "\n")

"""Output for programs: JSON, and CSV in which text stays text."""

import io
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import structs

from spanloom import _progress
from spanloom._reports.formats import harmless
from spanloom._runs.dialogue import as_text
from spanloom._schema.span import Usage

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_SPREAD = {"usage": Usage.__struct_fields__, "error": ("error_type", "error_message")}
"""The fields that take several columns of CSV, with the headings of those."""


def _stop_progress_on_a_terminal() -> None:
    """Output that is printed while it is read would run into the progress line."""
    if sys.stdout.isatty():
        _progress.switch_off()


def print_json(value: object) -> None:
    """Print a value as indented JSON.

    An iterator, alone or as a field, is written as a list, with one item in memory at a time.
    """
    _stop_progress_on_a_terminal()
    sys.stdout.writelines(_json_pieces(value, "\n"))
    sys.stdout.write("\n")


def _json_pieces(value: object, newline: str) -> Iterator[str]:
    if isinstance(value, Iterator):
        yield from _json_members("[]", (("", item) for item in value), newline)
    elif isinstance(value, dict) and any(isinstance(item, Iterator) for item in value.values()):
        fields = ((f"{json.dumps(key)}: ", item) for key, item in value.items())
        yield from _json_members("{}", fields, newline)
    else:
        # ASCII only, which leaves no control character for a terminal to act on.
        compact = json.dumps(msgspec.to_builtins(value), separators=(",", ":"))
        yield msgspec.json.format(compact).replace("\n", newline)


def _json_members(
    brackets: str, members: Iterable[tuple[str, object]], newline: str
) -> Iterator[str]:
    """Write a list or an object. Each member comes with the text that stands before its value."""
    yield brackets[0]
    comma = ""
    for name, value in members:
        yield f"{comma}{newline}  {name}"
        yield from _json_pieces(value, f"{newline}  ")
        comma = ","
    if comma:
        yield newline
    yield brackets[1]


def print_csv(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    _stop_progress_on_a_terminal()
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        # On Windows a file would get the system's code page, and "?" for what that lacks.
        sys.stdout.reconfigure(encoding="utf-8")
    print(",".join(map(_csv_cell, headings)))
    for row in rows:
        print(",".join(map(_csv_cell, row)))


def csv_headings(fields: Iterable[str]) -> list[str]:
    return [heading for field in fields for heading in _SPREAD.get(field, [field])]


def csv_row(item: object, fields: Iterable[str]) -> list[Any]:
    """Return the values of an item's fields, one for each of their `csv_headings`."""
    row: list[Any] = []
    for field in fields:
        value = getattr(item, field)
        if field not in _SPREAD:
            row.append(value)
        elif value is None:
            row += [None] * len(_SPREAD[field])
        else:
            row += structs.astuple(value)[: len(_SPREAD[field])]
    return row


def _csv_cell(value: Any) -> str:
    """Quote all text. What is unknown is not quoted, or Polars would take its column for text."""
    if value is None:
        return ""
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="microseconds")
    text = harmless(as_text(value))
    # A spreadsheet runs a cell that starts like a formula, quoted or not.
    if text.lstrip().startswith(_FORMULA_STARTS):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"'

"""Read a provider's report from a file, or from pages of its API."""

import csv
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from spanloom import SettingError
from spanloom_reconcile._charges import Report, family
from spanloom_reconcile._layouts import LAYOUTS, Layout, ReportRow

_LARGEST_FILE_BYTES = 200_000_000
_TIMES = {"start_time", "end_time", "start_time_iso", "end_time_iso", "starting_at", "ending_at"}
_NO_REPORT = "this is no usage or cost report of OpenAI or Anthropic"

PlacedRows = list[tuple[str, ReportRow]]
"""Rows, each after its place in words, such as "line 3"."""


class Page(msgspec.Struct):
    data: list[dict[str, Any]]
    has_more: bool = False
    next_page: str | None = None


def read_file(path: Path) -> Report:
    """Read an exported CSV file, or JSON that holds an API page or a list of them."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE_BYTES + 1)
        if len(content) > _LARGEST_FILE_BYTES:
            raise ValueError(f"it is over {_LARGEST_FILE_BYTES:,} bytes; export it by day")
        text = content.decode("utf-8-sig")
        if text.lstrip().startswith(("{", "[")):
            found = msgspec.json.decode(text, type=Page | list[Page])
            rows = _rows_of_pages(found if isinstance(found, list) else [found])
        else:
            rows = list(_rows_of_csv(text))
    except OSError as error:
        raise SettingError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise SettingError(f"{path} is not UTF-8 text; give the file as it was exported") from None
    except msgspec.ValidationError as error:
        raise SettingError(f"{path}: {_NO_REPORT}: {error}") from None
    except (ValueError, csv.Error, RecursionError) as error:
        raise SettingError(f"{path}: {error}") from None
    return _report(str(path), rows)


def read_pages(source: str, pages: list[Page]) -> Report:
    return _report(source, _rows_of_pages(pages))


def _rows_of_csv(text: str) -> Iterator[tuple[str, ReportRow]]:
    # A spreadsheet may have saved the export with its own separator.
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    lines = (cells for cells in reader if any(map(str.strip, cells)))
    headings = [heading.strip().lower() for heading in next(lines, [])]
    if "start_time" not in headings and "usage_date_utc" not in headings:
        raise ValueError(f"{_NO_REPORT}; its columns are: {', '.join(headings)}")
    for cells in lines:
        if len(cells) != len(headings):
            raise ValueError(
                f"line {reader.line_num} has {len(cells)} cells under {len(headings)} headings"
            )
        yield f"line {reader.line_num}", ReportRow(dict(zip(headings, cells, strict=True)))


def _rows_of_pages(pages: list[Page]) -> PlacedRows:
    """Give each result its bucket's times. A bucket without results is a row of times alone."""
    rows = []
    buckets = (bucket for page in pages for bucket in page.data)
    for number, bucket in enumerate(buckets, start=1):
        results = bucket.get("results")
        shared = {name: value for name, value in bucket.items() if name in _TIMES}
        if not isinstance(results, list):
            results = [bucket]
        for result in results or [{}]:
            rows.append((f"bucket {number}", ReportRow(_flattened({"result": result}) | shared)))
    return rows


def _flattened(fields: dict[str, Any]) -> dict[str, Any]:
    """Lift the fields of inner objects to the top, but for `tags`, whose names are the user's."""
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        if not isinstance(value, dict):
            flat[name] = value
        elif name != "tags":
            flat |= _flattened(value)
    return flat


def _layout_of(source: str, rows: PlacedRows) -> Layout:
    names = dict.fromkeys(name for _, row in rows for name in row.fields)
    found = [layout for marks, layout in LAYOUTS.items() if names.keys() >= set(marks)]
    if len(found) == 1:
        return found[0]
    if found:
        raise SettingError(f"{source} holds several kinds of report; give each in its own file")
    if names.keys() <= _TIMES:
        # It could be a report of costs or of usage, and says the same of both.
        provider = "openai" if "start_time" in names else "anthropic"
        return Layout(provider, False, lambda row, at: None)
    raise SettingError(f"{source}: {_NO_REPORT}; its fields are: {', '.join(names)}")


def _report(source: str, rows: PlacedRows) -> Report:
    if not rows:
        raise SettingError(f"{source} has no rows, so it does not say which days it covers")
    layout = _layout_of(source, rows)
    moments = []
    charges = []
    for place, row in rows:
        try:
            start, end = row.period()
            is_quiet = row.fields.keys() <= _TIMES
            charge = None if is_quiet else layout.read(row, start)
        except (ValueError, OverflowError) as error:
            raise SettingError(f"{source}, {place}: {error}") from None
        moments += [start, end]
        if charge:
            charges.append(charge)
    return Report(
        source=source,
        provider=layout.provider,
        has_dollars=layout.has_dollars,
        start=min(moments),
        end=max(moments),
        charges=charges,
        rounding=layout.rounding,
    )


def refuse_overlaps(reports: list[Report]) -> None:
    """Refuse two reports that tell of the same thing at the same time: it would count twice."""
    for one, other in itertools.combinations(reports, 2):
        if (one.provider, one.has_dollars) != (other.provider, other.has_dollars):
            continue
        ones = _names_within(one, other)
        others = _names_within(other, one)
        is_ungrouped = None in ones | others
        if ones & others or (ones and others and is_ungrouped):
            raise SettingError(
                f"{one.source} and {other.source} both cover {max(one.start, other.start).date()},"
                " which would count twice; give one report of costs and one of usage for each day"
            )


def _names_within(report: Report, period: Report) -> set[str | None]:
    names = {charge.name for charge in report.charges if period.covers(charge.at)}
    return {name and family(name) for name in names}

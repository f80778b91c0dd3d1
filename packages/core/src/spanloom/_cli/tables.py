"""Tables that fit the terminal.

Rich measures, cuts and styles the cells. Its own `Table` cannot leave out a column or run a row
across all of them, and takes seconds for the tree of a large run.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.text import Text

from spanloom._cli.terminal import one_line, print_lines, screen_width, styled
from spanloom._schema.span import Usage

Row = Sequence[str | Text]

_GAP = "  "
_NARROWEST = 12
_DECIMALS = re.compile(r"\$[\d,]+\.(\d+)$")


@dataclass(frozen=True)
class _Column:
    place: int
    heading: str
    width: int
    """Of its widest cell."""

    @property
    def can_be_cut(self) -> bool:
        return self.heading.startswith("~")

    @property
    def has_figures(self) -> bool:
        return self.heading.startswith(">")


def print_table(columns: Sequence[str], rows: Iterable[Row]) -> None:
    """Print rows under their headings, within the screen's width.

    A heading that starts with ">" marks figures. One that starts with "~" may be cut short.
    A row of one cell runs across the columns, and widens none of them.
    """
    print_fitted(columns, rows, spare=())


def print_fitted(
    headings: Sequence[str], rows: Iterable[Row], spare: Sequence[str], narrowest: int = _NARROWEST
) -> None:
    """Print a table, and leave out the `spare` columns if the screen is too narrow for them.

    They go in the order given, before any column is cut to less than `narrowest`. What is still
    too wide goes on in another table below, beside the same names.
    """
    lines = [[styled(heading.lstrip(">~"), "bold") for heading in headings]]
    for row in rows:
        lines.append([_cell(value) for value in row])
    full_lines = [line for line in lines if len(line) == len(headings)]
    columns = _measure(headings, full_lines)

    room = screen_width()
    for heading in spare:
        if _fits(columns, room, narrowest):
            break
        columns = [column for column in columns if column.heading != heading]

    narrowest = min(narrowest, max(room * 2 // 5, _NARROWEST))
    first, *others = _split(columns, room, narrowest)
    _print(lines, _widths(first, room, narrowest), len(headings), room)
    for part in others:
        print()
        _print(full_lines, _widths(part, room, narrowest), len(headings), room)


def token_cells(usage: Usage | None, unknown: str) -> list[str]:
    """Return the cells for the tokens in and out."""
    if usage is None:
        return [unknown, unknown]
    return [f"{usage.input_tokens:,}", f"{usage.output_tokens:,}"]


def _cell(value: str | Text) -> Text:
    if isinstance(value, Text):
        return value
    return styled(one_line(value))


def _measure(headings: Sequence[str], lines: list[list[Text]]) -> list[_Column]:
    columns = []
    for place, heading in enumerate(headings):
        if heading.startswith(">"):
            _align_points(lines, place)
        columns.append(_Column(place, heading, max(line[place].cell_len for line in lines)))
    return columns


def _align_points(lines: list[list[Text]], place: int) -> None:
    """Pad the amounts of money in a column, so that their decimal points line up."""
    amounts = []
    for line in lines:
        found = _DECIMALS.search(line[place].plain)
        if found:
            amounts.append((line, len(found[1])))
    most = max((decimals for _, decimals in amounts), default=0)
    for line, decimals in amounts:
        line[place] = line[place] + " " * (most - decimals)


def _total(widths: dict[_Column, int]) -> int:
    return sum(widths.values()) + len(_GAP) * (len(widths) - 1)


def _widths(columns: list[_Column], room: int, narrowest: int) -> dict[_Column, int]:
    """Narrow the widest of the columns that can be cut, until all fit or none can give more."""
    widths = {column: column.width for column in columns}
    flexible = [column for column in columns if column.can_be_cut]
    while flexible and _total(widths) > room:
        widest = max(flexible, key=lambda column: widths[column])
        if widths[widest] <= narrowest:
            break
        widths[widest] -= 1
    return widths


def _fits(columns: list[_Column], room: int, narrowest: int) -> bool:
    return _total(_widths(columns, room, narrowest)) <= room


def _split(columns: list[_Column], room: int, narrowest: int) -> list[list[_Column]]:
    """Share the columns among tables that fit. Each begins with the columns that name a row."""
    names = columns[:1]
    if len(columns) > 1 and columns[1].can_be_cut and not columns[0].can_be_cut:
        names = columns[:2]

    headings = [column.heading for column in columns]
    groups: list[list[_Column]] = []
    for column in columns[len(names) :]:
        # A heading that comes twice, such as "before", belongs to the one on its left.
        if not groups or headings.count(column.heading) == 1:
            groups.append([])
        groups[-1].append(column)

    parts = [names]
    for group in groups:
        if parts[-1] != names and not _fits(parts[-1] + group, room, narrowest):
            parts.append(names)
        parts[-1] = parts[-1] + group
    return parts


def _print(lines: list[list[Text]], widths: dict[_Column, int], cells: int, room: int) -> None:
    print_lines(
        _joined(line, widths) if len(line) == cells else _cut(line[0], room) for line in lines
    )


def _joined(line: list[Text], widths: dict[_Column, int]) -> Text:
    joined = Text()
    for column, width in widths.items():
        cell = _cut(line[column.place], width)
        padding = " " * (width - cell.cell_len)
        if column.has_figures:
            joined.append(padding).append(cell)
        else:
            joined.append(cell).append(padding)
        joined.append(_GAP)
    joined.rstrip()
    return joined


def _cut(cell: Text, width: int) -> Text:
    if cell.cell_len > width:
        cell = cell.copy()
        cell.truncate(width, overflow="ellipsis")
    return cell

"""Tables that fit the terminal."""

import re
import shutil
import sys
from collections.abc import Iterable, Sequence

from spanloom._terminal.text import Text, one_line, width_of

_PIPE_WIDTH = 160
_NARROWEST = 12
_DECIMALS = re.compile(r"\$[\d,]+\.(\d+)$")


def screen_width() -> int:
    columns = shutil.get_terminal_size().columns
    return columns if sys.stdout.isatty() else max(columns, _PIPE_WIDTH)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """A heading that starts with ">" marks figures. One that starts with "~" may be cut short.

    A row of one cell runs across the columns, and widens none of them.
    """
    print_fitted(columns, rows, ())


def print_fitted(
    columns: Sequence[str],
    rows: Iterable[Sequence[str | Text]],
    spare: Sequence[str],
    narrowest: int = _NARROWEST,
) -> None:
    """Before a column is cut to less than `narrowest`, the `spare` ones are left out, in order.

    They are given by heading. What is still too wide goes on below, beside the same names.
    """
    lines = [[Text(column.lstrip(">~"), "bold") for column in columns]]
    lines += ([c if isinstance(c, Text) else Text(one_line(c)) for c in row] for row in rows)
    whole = [line for line in lines if len(line) == len(columns)]
    for place, column in enumerate(columns):
        if column.startswith(">"):
            _align_points(whole, place)
    wanted = {i: max(width_of(str(line[i])) for line in whole) for i in range(len(columns))}
    room = screen_width()
    for each in spare:
        if _total(_squeezed(wanted, columns, room, narrowest)) <= room:
            break
        if each in columns:
            del wanted[columns.index(each)]
    least = min(narrowest, max(room * 2 // 5, _NARROWEST))
    for number, part in enumerate(_parts(wanted, columns, room, least)):
        widths = _squeezed(part, columns, room, least)
        if number:
            print()
        for line in whole if number else lines:
            if len(line) == 1 < len(columns):
                line[0].cut(room).print()
            else:
                _joined(line, columns, widths).print()


def _parts(
    wanted: dict[int, int], columns: Sequence[str], room: int, narrowest: int
) -> list[dict[int, int]]:
    """Each begins with the columns that name a row."""
    places = list(wanted)
    naming = 2 if [columns[place][:1] == "~" for place in places[:2]] == [False, True] else 1
    groups: list[dict[int, int]] = []
    for place in places[naming:]:
        # A heading that comes twice, such as "before", belongs to the one on its left.
        if not groups or columns.count(columns[place]) == 1:
            groups.append({})
        groups[-1][place] = wanted[place]
    names = {place: wanted[place] for place in places[:naming]}
    parts = [names]
    for group in groups:
        is_full = _total(_squeezed(parts[-1] | group, columns, room, narrowest)) > room
        if is_full and parts[-1] != names:
            parts.append(names)
        parts[-1] = parts[-1] | group
    return parts


def _align_points(lines: list[list[Text]], place: int) -> None:
    found = [(line, match) for line in lines if (match := _DECIMALS.search(str(line[place])))]
    most = max((len(match[1]) for _, match in found), default=0)
    for line, match in found:
        line[place] = Text().append(line[place]).append(" " * (most - len(match[1])))


def _total(widths: dict[int, int]) -> int:
    return sum(widths.values()) + 2 * (len(widths) - 1)


def _squeezed(
    wanted: dict[int, int], columns: Sequence[str], room: int, narrowest: int
) -> dict[int, int]:
    widths = dict(wanted)
    flexible = [place for place in widths if columns[place].startswith("~")]
    while _total(widths) > room and flexible:
        if widths[widest := max(flexible, key=widths.__getitem__)] <= narrowest:
            break
        widths[widest] -= 1
    return widths


def _joined(line: list[Text], columns: Sequence[str], widths: dict[int, int]) -> Text:
    joined, gap = Text(), 0
    for place, width in widths.items():
        cell = line[place].cut(width)
        room = width - width_of(str(cell))
        before = room if columns[place].startswith(">") else 0
        if shown := len(str(cell).rstrip()):
            joined.append(" " * (gap + before)).append(cell.part(0, shown))
            gap = room - before + len(str(cell)) - shown + 2
        else:
            gap += width + 2
    return joined

"""The long stretches of a diff's rows that tell nothing new."""

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence

from msgspec import Struct

from spanloom._reports.diff.description import DiffRow

_LEAST_ROWS = 10
_WORDS = {"same": "unchanged", "changed": "changed", "added": "added", "removed": "gone"}


class Fold(Struct, frozen=True):
    """The rows from `start` up to `end`, and the line that stands for them."""

    start: int
    end: int
    text: str
    differs: bool


def folds(rows: Sequence[DiffRow]) -> list[Fold]:
    """Find the stretches in which every row is like one above it."""
    found = []
    start = 0
    for is_news, group in itertools.groupby(_news(rows)):
        end = start + len(list(group))
        if not is_news and end - start >= _LEAST_ROWS:
            changes = Counter(row.change for row in rows[start:end])
            counts = ", ".join(f"{n:,} {_WORDS[change]}" for change, n in changes.items())
            text = f"{end - start:,} more steps like those above: {counts}"
            found.append(Fold(start, end, text, differs=set(changes) != {"same"}))
        start = end
    return found


def _news(rows: Sequence[DiffRow]) -> list[bool]:
    """Tell of each row whether it is the first of its look, or leads to one that is."""
    seen: set[Hashable] = set()
    news = [False] * len(rows)
    path: list[int] = []
    for place, row in enumerate(rows):
        path[row.depth :] = [place]
        if row.edits or _look(row) not in seen:
            for above in reversed(path):
                if news[above]:
                    break
                news[above] = True
        seen.add(_look(row))
    return news


def _look(row: DiffRow) -> Hashable:
    """Return what like rows share. Figures count where they are what has changed."""
    look = row.depth, row.kind, row.name, row.change, row.note
    if row.change != "changed":
        return look
    return look, row.tokens, row.cost, row.time if "time" in row.note else None

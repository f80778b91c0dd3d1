"""Styled text. Trace text stays text: it is never read as markup or as terminal escapes.

Rich's console would take longer to load than most commands take to answer.
"""

import bisect
import os
import re
import sys
from collections.abc import Iterator
from typing import Self

from spanloom import _progress

# Control characters, and those that reverse the direction of what follows.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34}
_CODES |= {"magenta": 35, "cyan": 36}


def harmless(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: object, limit: int = 300) -> str:
    line = " ".join(harmless(str(text)[: limit * 4]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def width_of(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii() or not re.search("[^ -\u02ff\u2010-\u2027\u2190-\u21ff\u2500-\u259f]", text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _fitting(text: str, width: int) -> int:
    """How many of its first characters fit. Some, such as accents, take no room."""
    return bisect.bisect(range(1, len(text) + 1), width, key=lambda n: width_of(text[:n]))


def _line_ends(text: str, width: int | None) -> Iterator[tuple[int, int]]:
    """Where each line starts and ends. Chinese and Japanese may break at any character."""
    start = 0
    for line in text.split("\n"):
        stop = start + len(line)
        while width and (stop - start > 3 * width or width_of(text[start:stop]) > width):
            ahead = text[start : min(stop, start + 3 * width)]
            end = start + max(_fitting(ahead, width), 1)
            space = text.rfind(" ", start, end + 1)
            if space > start and text[start:space].strip() and width_of(text[end : end + 1]) < 2:
                end = space
            yield start, start + len(text[start:end].rstrip())
            start = end
            while start < stop and text[start] == " ":
                start += 1
        if start < stop or not line.strip():
            yield start, stop
        start = stop + 1


def has_colour() -> bool:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    return bool(os.environ.get("FORCE_COLOR")) or sys.stdout.isatty()


class Text:
    """Pieces of text, each with a style such as "bold red"."""

    def __init__(self, text: str = "", style: str = "") -> None:
        self._pieces: list[tuple[str, str]] = []
        self.append(text, style)

    def append(self, text: "str | Text", style: str = "") -> Self:
        if isinstance(text, Text):
            self._pieces += text._pieces
        elif text:
            self._pieces.append((harmless(text), style))
        return self

    def __str__(self) -> str:
        return "".join(text for text, _ in self._pieces)

    def cut(self, width: int) -> "Text":
        """At most this wide, with an ellipsis if anything is left out."""
        if width_of(str(self)) <= width:
            return self
        return self.part(0, _fitting(str(self)[: 3 * width], width - 1)).append("…")

    def part(self, start: int, end: int) -> "Text":
        kept = Text()
        for text, style in self._pieces:
            kept.append(text[max(start, 0) : max(end, 0)], style)
            start, end = start - len(text), end - len(text)
        return kept

    def lines(self, width: int | None) -> list["Text"]:
        """None of them is wider than `width`, if that is given."""
        return [self.part(*ends) for ends in _line_ends(str(self), width)]

    def print(self) -> None:
        _progress.clear()
        print("".join(map(_styled, self._pieces)) if has_colour() else self)


def _styled(piece: tuple[str, str]) -> str:
    text, style = piece
    codes = ";".join(str(_CODES[name]) for name in style.split() if name in _CODES)
    return f"\x1b[{codes}m{text}\x1b[0m" if codes else text

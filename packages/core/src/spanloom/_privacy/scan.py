"""Quick ways to the places in a text where a secret may be.

A regular expression takes tens of nanoseconds for each character, and `find` less than one. So the
patterns are tried only where `find` leads. A word is ASCII letters, digits, `_` and `-`.
"""

import re
import string
from collections.abc import Iterator
from typing import Any, cast

Place = tuple[int, int]
"""Where a piece of the text starts and ends."""


def lazy_pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """Return a pattern that is compiled when it is first used.

    Compiling all of ours at import would delay an app's first span by 15 ms.
    """
    return cast("re.Pattern[str]", _LazyPattern(source, flags))


class _LazyPattern:
    def __init__(self, source: str, flags: int) -> None:
        self._source = source
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        method = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, method)
        return method


_IN_WORDS = string.ascii_letters + string.digits + "_-"
_OUTLINE = bytes(ord("w" if chr(byte) in _IN_WORDS else " ") for byte in range(256))
_SHORTEST_KEY = 20
_LONG_WORD = "w" * _SHORTEST_KEY
# In JSON text, URLs and coloured logs, the end of an escape sticks to the word that follows it.
_ESCAPE = lazy_pattern(
    r"\\(?:[nrt]|u[0-9A-Fa-f]{4}|x[0-9A-Fa-f]{2})|%(?:25)?[0-7][0-9A-F]|[\[;]\d{1,3}m"
)


def offsets_of(piece: str, text: str) -> Iterator[int]:
    """Yield where each occurrence of the piece starts."""
    at = text.find(piece)
    while at >= 0:
        yield at
        at = text.find(piece, at + len(piece))


def lowered(text: str) -> str:
    """Return the text in lower case, with the same offsets. Only ASCII is kept."""
    if not text.isascii():
        text = text.encode("ascii", "replace").decode()
    return text.lower()


def long_words(text: str) -> list[Place]:
    """Find the words that are long enough to be a key."""
    if len(text) < _SHORTEST_KEY:
        return []
    # One byte for each character, so that the offsets are those of the text.
    outline = text.encode("ascii", "replace").translate(_OUTLINE).decode()
    if _LONG_WORD not in outline:
        return []
    if " " not in outline:
        return [(0, len(text))]
    words = []
    start = outline.find(_LONG_WORD)
    while start >= 0:
        end = outline.find(" ", start)
        if end < 0:
            end = len(outline)
        words.append((start, end))
        start = outline.find(_LONG_WORD, end)
    return words


def start_of_word(text: str, end: int, longest: int) -> int:
    """Where the word that ends at `end` starts. Of a longer one, only its end counts."""
    earliest = max(end - longest, 0)
    return after_escape(text, earliest + len(text[earliest:end].rstrip(_IN_WORDS)))


def after_escape(text: str, start: int) -> int:
    """Where the word at `start` really starts, if its first characters end an escape."""
    escape = _ESCAPE.match(text, start - 1) if start else None
    return escape.end() if escape else start

"""Quick ways to the places in a text where a secret may be.

A regular expression takes tens of nanoseconds for each character, and `find` less than one. So the
patterns are tried only where `find` leads. A word is ASCII letters, digits, `_` and `-`.
"""

import string
from collections.abc import Iterator

from spanloom._privacy.lazy_pattern import lazy_pattern

Place = tuple[int, int]
"""Where a piece of the text starts and ends."""

_IN_WORDS = string.ascii_letters + string.digits + "_-"
_OUTLINE = bytes(ord("w" if chr(byte) in _IN_WORDS else " ") for byte in range(256))
_LONG_WORD = b"w" * 20
# In JSON text, URLs and coloured logs, the end of an escape sticks to the word that follows it.
_ESCAPE = lazy_pattern(
    r"\\(?:[nrt]|u[0-9A-Fa-f]{4}|x[0-9A-Fa-f]{2})|%(?:25)?[0-7][0-9A-F]|[\[;]\d{1,3}m"
)


def offsets_of(piece: str, text: str) -> Iterator[int]:
    at = text.find(piece)
    while at >= 0:
        yield at
        at = text.find(piece, at + len(piece))


def long_words(text: bytes) -> list[Place]:
    """The words that are long enough to be a key."""
    outline = text.translate(_OUTLINE)
    words = []
    start = outline.find(_LONG_WORD)
    while start >= 0:
        end = outline.find(b" ", start)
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

"""What a file or a batch from outside may hold. Each limit is counted before anything is built."""

from spanloom._schema.errors import BatchTooLargeError

MAX_CONTAINERS = 2_000_000
MAX_ITEMS = 8_000_000
"""These two hold for each line, and for a batch as a whole."""
MAX_LINE_BYTES = 256_000_000
MAX_BATCH_LINES = 500_000
MAX_DEPTH = 150
MAX_EVENT_EXPANSION = 5_000_000
MAX_EXPANSION = 30_000_000
"""The items that a batch stands for, once its references are followed."""
EXPANSION_A_BYTE = 1000
"""A file may stand for this many instead, since a long conversation repeats itself."""

_CHARACTERS_AN_ITEM = 100
_BYTES_AT_ONCE = 1 << 20


def _count(json: bytes) -> tuple[int, int]:
    """Count the containers and the items that some JSON's brackets and commas could stand for."""
    containers = json.count(b"[") + json.count(b"{")
    return containers, containers + json.count(b",")


def weight(json: bytes) -> int:
    """Estimate how many items some JSON holds. Long text counts for several."""
    items = 1 + len(json) // _CHARACTERS_AN_ITEM
    if json[:1] != b'"':
        # One pass, where counting each of the three would take three.
        items += len(json) - len(json.translate(None, b"[{,"))
    return items


def check_items(json: bytes, place: str) -> None:
    """Raise BatchTooLargeError, which names `place`, if some JSON holds too many items."""
    if len(json) <= MAX_CONTAINERS or _fits(*_count(json)) or _fits_without_strings(json):
        return
    raise BatchTooLargeError(
        f"{place} holds more than {MAX_CONTAINERS:,} lists and objects, or {MAX_ITEMS:,} items"
    )


def _fits(containers: int, items: int) -> bool:
    return containers <= MAX_CONTAINERS and items <= MAX_ITEMS


def _fits_without_strings(json: bytes) -> bool:
    """Count again, more slowly, without the brackets and commas that are only text."""
    unescaped = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 2 * MAX_ITEMS:
        return False
    containers = items = quotes = 0
    for start in range(0, len(unescaped), _BYTES_AT_ONCE):
        pieces = unescaped[start : start + _BYTES_AT_ONCE].split(b'"')
        outside_strings = b"".join(pieces[quotes % 2 :: 2])
        more_containers, more_items = _count(outside_strings)
        containers += more_containers
        items += more_items
        quotes += len(pieces) - 1
        if not _fits(containers, items):
            return False
    return True

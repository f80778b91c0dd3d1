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


def _marks(json: bytes) -> tuple[int, int]:
    containers = json.count(b"[") + json.count(b"{")
    return containers, containers + json.count(b",")


def weight(json: bytes) -> int:
    """About how many items this holds. Long text counts for several."""
    return 1 + len(json) // _CHARACTERS_AN_ITEM + (0 if json[:1] == b'"' else _marks(json)[1])


def _fits(containers: int, items: int) -> bool:
    return containers <= MAX_CONTAINERS and items <= MAX_ITEMS


def check_items(json: bytes, place: str) -> None:
    if len(json) <= MAX_CONTAINERS or _fits(*_marks(json)):
        return
    # Brackets and commas within strings are only text.
    plain = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    if plain.count(b'"') <= 2 * MAX_ITEMS:
        containers = items = quotes = 0
        for start in range(0, len(plain), 1 << 20):
            pieces = plain[start : start + (1 << 20)].split(b'"')
            found = _marks(b"".join(pieces[quotes % 2 :: 2]))
            containers, items = containers + found[0], items + found[1]
            quotes += len(pieces) - 1
            if not _fits(containers, items):
                break
        else:
            return
    raise BatchTooLargeError(
        f"{place} holds more than {MAX_CONTAINERS:,} lists and objects, or {MAX_ITEMS:,} items"
    )

"""What erasures and upgrades must know of FTS5's index of words.

Its "structure record" lists its levels, from the lowest up. Each merge of all segments adds two
levels. SQLite 3.40 has no cap on them, and calls an index with 2,000 corrupt.
"""

import sqlite3

READ_STRUCTURE = "SELECT block FROM words_data WHERE id = 10"
REBUILD = "INSERT INTO words (words) VALUES ('rebuild')"

_EMPTY_LEVEL = bytes(2)
_EMPTY_STRUCTURE = bytes(7)
_MOST_LEVELS = 1000
_CORRUPT_LEVELS = 2000


def has_empty_top(structure: bytes) -> bool:
    """Tell whether the top level has no segment."""
    return structure.endswith(_EMPTY_LEVEL)


def has_many_levels(structure: bytes) -> bool:
    """Tell whether the index should be built again, before its levels break it."""
    return _is_longer_than(structure, _MOST_LEVELS)


def is_broken(db: sqlite3.Connection) -> bool:
    """Tell whether an older release's erasures gave the index too many levels to open."""
    [(structure,)] = db.execute(READ_STRUCTURE)
    return _is_longer_than(structure, _CORRUPT_LEVELS)


def mend(db: sqlite3.Connection) -> None:
    """Build a broken index again. FTS5 will not open it until its levels are forgotten."""
    db.execute("UPDATE words_data SET block = ? WHERE id = 10", (_EMPTY_STRUCTURE,))
    db.execute(REBUILD)


def _is_longer_than(structure: bytes, empty_levels: int) -> bool:
    return len(structure) > empty_levels * len(_EMPTY_LEVEL)

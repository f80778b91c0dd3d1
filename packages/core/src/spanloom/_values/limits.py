"""The limits on one recorded value, and the markers that show a cut."""

import re

MAX_TEXT = 2_000_000
MAX_VALUE_TEXT = 8_000_000
MAX_ITEMS = 100_000
MAX_DEPTH = 64
MAX_NAME = 60
# In base64, it still fits in one request to the server.
MAX_MEDIA_BYTES = 10_000_000

# Kept past the limit until masking is done, so that a cut cannot hide a secret's shape.
MASKING_MARGIN = 20_000

UNREPRESENTABLE = "<unrepresentable>"
CYCLE = "<cycle>"
TOO_DEEP = "<cut: too deep>"
CUT_KEY = "<cut>"

_EARLIER_CUT = re.compile(r"<cut: (\d{1,18}) more characters>\Z")
_EARLIER_ITEMS = re.compile(r"<cut: (\d{1,18}) more items>")


def more_items(count: int, last: object = None) -> str:
    """Write the marker for `count` items that are left out.

    `last` is the last of them, which may be the marker of an earlier cut.
    """
    if type(last) is str:
        earlier = _EARLIER_ITEMS.fullmatch(last)
        if earlier:
            count += int(earlier[1]) - 1
    return f"<cut: {count} more items>"


def cut(text: str, limit: int) -> str:
    """Shorten `text` to `limit` characters and say how many are gone, an earlier cut included."""
    if len(text) <= limit:
        return text
    gone = len(text) - limit
    earlier = _EARLIER_CUT.search(text, max(limit, len(text) - 50))
    if earlier:
        gone += int(earlier[1]) - len(earlier[0])
    return f"{text[:limit]}<cut: {gone} more characters>"

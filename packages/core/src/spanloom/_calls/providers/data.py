"""Read JSON that may have any shape. A wrong type counts as absent."""

from typing import Any

import msgspec

Fields = dict[str, Any]

_decode = msgspec.json.Decoder().decode
# Stores refuse larger figures, and no real reply has one.
_MAX_COUNT = 10**10


def parse_json(text: bytes | str) -> Any:
    """Parse a body as plain data, or give None if it is not JSON.

    It takes all that Python's own encoder writes, and never raises.
    """
    try:
        return _decode(text)
    except (ValueError, RecursionError, msgspec.DecodeError):
        # Python's own encoder writes NaN and lone surrogates, which only its own decoder takes.
        import json

        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return None


def parsed_or_text(value: Any) -> Any:
    """Parse a tool's arguments, unless they are no JSON object, as a custom tool's free text is."""
    parsed = parse_json(value) if isinstance(value, str) else None
    return parsed if isinstance(parsed, dict) else value


def fields(value: Any) -> Fields:
    """Return a JSON object, or else an empty one."""
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[Fields]:
    """Return the objects in a JSON array."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def text(value: Any) -> str | None:
    """Return a string that is not empty, or else None."""
    return value if isinstance(value, str) and value else None


def count(value: Any) -> int:
    """Return a plausible number of tokens or uses, or else 0."""
    return round(value) if type(value) in (int, float) and 0 < value < _MAX_COUNT else 0


def dollars(value: Any) -> float | None:
    """Return a plausible amount of money, or else None."""
    return float(value) if type(value) in (int, float) and 0 <= value < 1e9 else None


def given(value: Any) -> Fields:
    """Return a JSON object without the fields that are null."""
    return {key: item for key, item in fields(value).items() if item is not None}


def append(holder: Fields, key: str, piece: Any) -> None:
    """Add a stream's piece of text."""
    if isinstance(piece, str):
        # Taken out first, so that Python can grow the string in place.
        whole = text(holder.pop(key, None)) or ""
        whole += piece
        holder[key] = whole

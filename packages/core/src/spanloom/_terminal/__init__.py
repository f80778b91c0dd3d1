"""What commands print."""

import json
import sys
from collections.abc import Iterator
from datetime import datetime, tzinfo

import msgspec

from spanloom import _progress
from spanloom._terminal.tables import print_fitted, print_table, screen_width
from spanloom._terminal.text import Text, harmless, one_line, width_of

__all__ = [
    "Text",
    "harmless",
    "local_time",
    "one_line",
    "print_fitted",
    "print_json",
    "print_labelled",
    "print_line",
    "print_note",
    "print_table",
    "print_wrapped",
    "screen_width",
    "status_text",
]

_STATUS_STYLES = {"ok": "green", "error": "red", "lost": "red", "running": "cyan"}
_LABEL_WIDTH = 10


def status_text(status: str) -> Text:
    return Text(one_line(status), _STATUS_STYLES.get(status, "yellow"))


def local_time(moment: datetime, zone: tzinfo | None = None) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S}"


def print_line(text: str, style: str = "") -> None:
    """Print text as it is, but for control characters. Nothing is printed for ""."""
    if text:
        Text(text, style).print()


def print_wrapped(text: str | Text, style: str = "", indent: int = 0) -> None:
    """Like `print_line`, but on a terminal the lines break between words."""
    if str(text):
        _print_beside(Text(" " * indent), Text().append(text, style), indent)


def _print_beside(head: Text, text: Text, indent: int) -> None:
    margin = max(indent, width_of(str(head)))
    first, *rest = text.lines(max(screen_width() - margin, 20) if sys.stdout.isatty() else None)
    head.append(first).print()
    for line in rest:
        Text(" " * indent).append(line).print()


def print_labelled(label: str, text: str, style: str = "", indent: int = 0) -> None:
    """Every line of the text stands to the right of the label, so none can pass for a label."""
    head = f"{'':<{indent}}{one_line(label, 40):<{_LABEL_WIDTH - 1}} "
    text = text.expandtabs() if sys.stdout.isatty() else text
    _print_beside(Text(head, style or "bold"), Text(text, style), indent + _LABEL_WIDTH)


def print_note(text: str) -> None:
    """To standard error, so that it stays out of what a pipe carries."""
    _progress.clear()
    print(f"spanloom: {harmless(text)}", file=sys.stderr)


def print_json(value: object) -> None:
    """An iterator, alone or as a field, is written as a list, with one item in memory at a time."""
    _progress.switch(_progress.is_on() and not sys.stdout.isatty())
    sys.stdout.writelines(_json(value, "\n"))
    sys.stdout.write("\n")


def _json(value: object, newline: str) -> Iterator[str]:
    if isinstance(value, Iterator):
        brackets, items = "[]", (("", item) for item in value)
    elif isinstance(value, dict) and any(isinstance(each, Iterator) for each in value.values()):
        brackets, items = "{}", ((f"{json.dumps(key)}: ", item) for key, item in value.items())
    else:
        # ASCII only, which leaves no control character for a terminal to act on.
        compact = json.dumps(msgspec.to_builtins(value), separators=(",", ":"))
        yield msgspec.json.format(compact).replace("\n", newline)
        return
    before = brackets[0]
    for name, item in items:
        yield f"{before}{newline}  {name}"
        yield from _json(item, f"{newline}  ")
        before = ","
    yield newline + brackets[1] if before == "," else brackets

"""Lines of text for a terminal.

Recorded text stays text. It reaches Rich only through `styled`, which escapes control characters
and reads no markup.
"""

import shutil
import sys
from collections.abc import Iterable
from datetime import datetime, tzinfo

from rich.console import Console
from rich.text import Text

from spanloom import _progress
from spanloom._reports.formats import harmless, shortened

_STATUS_STYLES = {"ok": "green", "error": "red", "lost": "red", "running": "cyan"}
_LABEL_WIDTH = 10
_PIPE_WIDTH = 160
_NARROWEST_PARAGRAPH = 20


def styled(text: str, style: str = "") -> Text:
    """Make a piece of text with a style such as "bold red". Join pieces with `+`."""
    return Text().append(harmless(text), style)


def one_line(text: object, limit: int = 300) -> str:
    """Put text on one line of at most `limit` characters, with control characters spelled out."""
    words = harmless(str(text)[: limit * 4]).split()
    return shortened(" ".join(words), limit)


def status_text(status: str) -> Text:
    return styled(one_line(status), _STATUS_STYLES.get(status, "yellow"))


def local_time(moment: datetime, zone: tzinfo | None = None) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S}"


def screen_width() -> int:
    """Return the terminal's width. A pipe counts as a wide terminal."""
    columns = shutil.get_terminal_size().columns
    if sys.stdout.isatty():
        return columns
    return max(columns, _PIPE_WIDTH)


def print_lines(lines: Iterable[Text]) -> None:
    """Print each line whole, and with its styles if the output takes colour."""
    _progress.clear()
    console = Console(force_jupyter=False)
    has_colour = console.color_system is not None and not console.no_color
    for line in lines:
        if has_colour:
            console.print(line, soft_wrap=True)
        else:
            # Rich would turn the tabs into spaces, also for a pipe.
            print(line.plain)


def print_line(text: str, style: str = "") -> None:
    """Print text as it is, but for control characters. Nothing is printed for ""."""
    if text:
        print_lines([styled(text, style)])


def print_wrapped(text: str | Text, style: str = "", indent: int = 0) -> None:
    """Print like `print_line`, but on a terminal break the lines between words."""
    if isinstance(text, str):
        text = styled(text, style)
    if text:
        _print_beside(styled(" " * indent), text, indent)


def print_labelled(label: str, text: str, style: str = "", indent: int = 0) -> None:
    """Print text to the right of a label, where none of its lines can pass for a label."""
    head = " " * indent + one_line(label, 40).ljust(_LABEL_WIDTH - 1) + " "
    _print_beside(styled(head, style or "bold"), styled(text, style), indent + _LABEL_WIDTH)


def _print_beside(head: Text, text: Text, indent: int) -> None:
    """Print the text's first line after `head`, and indent the others."""
    if sys.stdout.isatty():
        room = screen_width() - max(indent, head.cell_len)
        lines = text.wrap(Console(), max(room, _NARROWEST_PARAGRAPH))
        for line in lines:
            line.rstrip()
    else:
        lines = text.split(allow_blank=True)
    first, *rest = lines
    margin = styled(" " * indent)
    print_lines([head + first, *(margin + line for line in rest)])


def print_note(text: str) -> None:
    """Print to standard error, so that the text stays out of what a pipe carries."""
    _progress.clear()
    print(f"spanloom: {harmless(text)}", file=sys.stderr)

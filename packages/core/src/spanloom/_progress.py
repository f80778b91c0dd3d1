"""One line on a terminal that says how far long work has come.

Stores and queries report here. Only the command line switches the line on, so an app neither
shows it nor loads Rich.
"""

import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.console import Console
    from rich.live import Live

T = TypeVar("T")

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


class _Line:
    def __init__(self, console: "Console") -> None:
        self._console = console
        self._live: Live | None = None
        self._due_at: float | None = None

    def is_due(self) -> bool:
        if self._due_at is None:
            self._due_at = time.monotonic() + _QUIET_SECONDS
        return time.monotonic() >= self._due_at

    def draw(self, text: str) -> None:
        from rich.live import Live
        from rich.text import Text

        if self._live is None:
            self._live = Live(
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
            # Rich hides the cursor, and a command that is killed could not bring it back.
            self._console.show_cursor()
        self._live.update(Text(text, no_wrap=True, overflow="crop"), refresh=True)
        self._due_at = time.monotonic() + _REDRAW_SECONDS

    def clear(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None


_line: _Line | None = None


def switch_on(console: "Console") -> None:
    """Show progress on this console from now on."""
    global _line
    _line = _Line(console)


def switch_off() -> None:
    """Wipe the line, and show no more progress."""
    global _line
    clear()
    _line = None


def is_on() -> bool:
    return _line is not None


def is_due() -> bool:
    """Tell whether `show` would draw now. Work that is soon done shows nothing."""
    return _line is not None and _line.is_due()


def show(text: str) -> None:
    """Put the text on the line, unless that was drawn a moment ago."""
    if _line is not None and _line.is_due():
        _line.draw(text)


def clear() -> None:
    """Wipe the line, so that other output can take its place."""
    if _line is not None:
        _line.clear()


def over(items: Iterable[T], total: int, verb: str, noun: str = "runs") -> Iterator[T]:
    """Go through the items, and count them off on the line."""
    if not is_on():
        return iter(items)
    return _counted_off(items, total, verb, noun)


def _counted_off(items: Iterable[T], total: int, verb: str, noun: str) -> Iterator[T]:
    try:
        for done, item in enumerate(items):
            if is_due():
                show(f"{verb}: {done:,} of {total:,} {noun} ({done / max(total, 1):.0%})")
            yield item
    finally:
        clear()

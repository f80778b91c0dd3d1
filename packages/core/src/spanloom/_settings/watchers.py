"""Those that watch this process whatever its settings: `spanloom record`, and a test."""

import contextlib
import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from spanloom._schema.sinks import Store

VARIABLE = "SPANLOOM_RECORDER"
PRIVATE = "private"
_VARIABLES = [VARIABLE + suffix for suffix in ("", "_RUN", "_PROJECT", "_URI")]


class Watcher:
    """A test that gets every run while it lasts, whatever the settings and the sampling."""

    def __init__(self, store: "Store", is_exclusive: bool) -> None:
        self.store = store
        self.is_exclusive = is_exclusive
        """Whether the app's own sinks get nothing meanwhile."""
        self.saw_privacy = False


active: list[Watcher] = []


def note_privacy() -> None:
    """Tell the watching tests that the app withholds content."""
    for watcher in active:
        watcher.saw_privacy = True


class Link(NamedTuple):
    """A process's tie to the `spanloom record` that started it."""

    folder: str
    run_id: str
    project: str
    uri: str

    def environment(self) -> dict[str, str]:
        return dict(zip(_VARIABLES, self, strict=True))


def _link_in_environment() -> Link | None:
    values = [os.environ.get(name, "") for name in _VARIABLES]
    return Link(*values) if all(values) else None


recorder = _link_in_environment()


def keep_private() -> None:
    """Say that the app withholds content, so that a recording keeps no model traffic."""
    note_privacy()
    _tell_recorder()


@functools.cache
def _tell_recorder() -> None:
    if recorder is not None:
        with contextlib.suppress(OSError):
            Path(recorder.folder, PRIVATE).touch()

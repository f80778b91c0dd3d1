"""The entry points of the group `spanloom`.

Loading `importlib.metadata` and asking it would take a fifth of a command's time. So it is asked
only where packages are not plain folders, as in a zipped or frozen app.
"""

import contextlib
import functools
import importlib
import os
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder

_GROUP = re.compile(r"^\[spanloom\](.*?)(?=^\[|\Z)", re.MULTILINE | re.DOTALL)
_POINT = re.compile(r"^[ \t]*([^#=\s][^=\n]*?) *= *([\w.]+) *:? *([\w.]*)", re.MULTILINE)

Target = tuple[str, str]
"""A module, and the dotted path of an object in it, or ""."""


def find() -> dict[str, Target]:
    """By name. Of two with one name, the first on `sys.path` counts."""
    found: dict[str, Target] = {}
    for text in _declared_in_folders() if _are_plain_folders() else _declared_anywhere():
        if "[spanloom]" in text:
            for name, module, path in _POINT.findall("".join(_GROUP.findall(text))):
                found.setdefault(name, (module, path))
    return dict(sorted(found.items()))


def load(target: Target) -> object:
    module, path = target
    return functools.reduce(getattr, filter(None, path.split(".")), importlib.import_module(module))


def _are_plain_folders() -> bool:
    finders = [each for each in sys.meta_path if hasattr(each, "find_distributions")]
    return finders == [PathFinder] and not any(
        os.path.isfile(each) or str(each).endswith(".egg") for each in sys.path
    )


def _declared_in_folders() -> Iterator[str]:
    for folder in sys.path:
        names = []
        with contextlib.suppress(OSError):
            names = os.listdir(folder or ".")
        for name in names:
            if name.endswith((".dist-info", ".egg-info")):
                path = os.path.join(folder, name, "entry_points.txt")
                with contextlib.suppress(OSError), open(path, encoding="utf-8") as file:
                    yield file.read()


def _declared_anywhere() -> Iterator[str]:
    from importlib import metadata

    return (each.read_text("entry_points.txt") or "" for each in metadata.distributions())

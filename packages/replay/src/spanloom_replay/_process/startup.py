"""Runs at the start of each Python of a recording or a replay, whatever its version or packages.

One that has spanloom-replay gets its own base URLs back, since its traffic is seen at the HTTP
client. Any other keeps those of the proxy.
"""

import os
import sys

_SETTINGS = os.environ.get("SPANLOOM_RECORDER_SESSION", "")
_CLIENTS = ("httpx", "httpx2", "aiohttp", "botocore", "requests", "urllib.request")


def _is_installed() -> bool:
    import importlib.util

    spec = importlib.util.find_spec("spanloom_replay")
    return bool(
        spec and os.path.isdir(os.path.join(os.path.dirname(spec.origin or ""), "_process"))
    )


def _restore(variables: "dict[str, list[str]]") -> None:
    for name, (ours, theirs) in variables.items():
        if os.environ.get(name) in (ours, theirs):
            os.environ.pop(name, None)
            os.environ.update({} if theirs is None else {name: theirs})
            # `os.environ` does not see this, but a child in another language inherits it.
            os.putenv(name, ours)


class _Watcher:
    """A recording loads nothing until the program imports an HTTP client."""

    def __init__(self, settings: "dict[str, object]") -> None:
        self._settings = settings

    def join(self) -> None:
        settings, self._settings = self._settings, {}
        from spanloom_replay._process.child import join

        join(settings)

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in _CLIENTS or not self._settings:
            return None
        self.join()
        import importlib.util

        # Joining has put another finder first, and that must see this very import.
        return importlib.util.find_spec(name)


def _take_part() -> None:
    import json

    settings = json.loads(_SETTINGS)
    _restore(settings["variables"])
    if settings["terms"]["is_offline"] or settings["terms"]["answers_tools"]:
        _Watcher(settings).join()
    else:
        sys.meta_path.insert(0, _Watcher(settings))  # type: ignore[arg-type]


if _SETTINGS and _is_installed():
    _take_part()

"""Runs at the start of each Python of a recording or a replay, whatever its version or packages.

One that has spanloom-replay gets its own base URLs back, since its traffic is seen at the HTTP
client. Any other keeps those of the proxy, or is stopped if the replay lets no tool run.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NO_OBJECTION = b"\x92\xc0\xc0"
_SETTINGS = os.environ.get("SPANLOOM_RECORDER_SESSION", "")
_CLIENTS = (
    "httpx",
    "httpx2",
    "aiohttp",
    "botocore",
    "requests",
    "urllib.request",
    "grpc",
    "websockets",
    "websocket",
    "claude_agent_sdk",
)


def _is_installed() -> bool:
    """Whether this Python has spanloom-replay. An older release would let some tools run."""
    import importlib.util

    spec = importlib.util.find_spec("spanloom_replay")
    folder = os.path.dirname(spec.origin or "") if spec else None
    return bool(folder and os.path.isfile(os.path.join(folder, "_protocol.py")))


def _ask_to_stay_outside(settings: "dict[str, Any]", obstacle: str) -> None:
    """End this process, unless the session lets it run without joining."""
    from multiprocessing.connection import Client

    # The link's message `check_program(obstacle, True)`, in MessagePack, which may be missing here.
    text = obstacle.encode("utf-8", "replace")
    message = b"\x92\xadcheck_program\x92\xdb" + len(text).to_bytes(4, "big") + text + b"\xc3"
    try:
        with Client(settings["address"]) as connection:
            connection.send_bytes(message)
            may_run = connection.recv_bytes() == _NO_OBJECTION
    except (OSError, EOFError):
        may_run = not settings["terms"]["is_replay"]
    if not may_run:
        # The session says why. Python would report an exception here, and then run the program.
        os._exit(1)


def _restore(variables: "dict[str, list[str]]") -> None:
    """Give the program its own base URLs back."""
    for name, (ours, theirs) in variables.items():
        if os.environ.get(name) in (ours, theirs):
            os.environ.pop(name, None)
            if theirs is not None:
                os.environ[name] = theirs
            # `os.environ` does not see this, but a child in another language inherits it.
            os.putenv(name, ours)


class _Watcher:
    """Joins a recording when the program imports an HTTP client, and loads nothing before."""

    def __init__(self, settings: "dict[str, object]") -> None:
        self._settings = settings

    def join(self) -> None:
        settings = self._settings
        self._settings = {}
        from spanloom_replay._process.interceptor import join

        join(settings)

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in _CLIENTS or not self._settings:
            return None
        self.join()
        import importlib.util

        # Joining has put another finder first, and that must see this very import.
        return importlib.util.find_spec(name)


def _start() -> None:
    import json

    settings = json.loads(_SETTINGS)
    terms = settings["terms"]
    if not _is_installed():
        if terms["answers_tools"]:
            advice = "install or upgrade spanloom-replay in that environment"
            _ask_to_stay_outside(settings, sys.executable + " cannot join the replay; " + advice)
        return
    _restore(settings["variables"])
    if not (terms["is_offline"] or terms["answers_tools"]):
        sys.meta_path.insert(0, _Watcher(settings))  # type: ignore[arg-type]
        return
    try:
        _Watcher(settings).join()
    except Exception as error:
        if terms["answers_tools"]:
            failure = sys.executable + " failed to join the replay, with " + repr(error)
            _ask_to_stay_outside(settings, failure + "; reinstall spanloom-replay there")
        raise


if _SETTINGS:
    _start()

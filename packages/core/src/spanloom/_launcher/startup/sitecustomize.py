"""Runs at the start of each Python of a recording or a replay, whatever its version or packages.

It imports nothing until a framework is imported.
"""

import os
import sys

_FOLDER = os.environ.get("SPANLOOM_RECORDER", "")


def _leave_note(name: str, text: str = "") -> None:
    try:
        with open(os.path.join(_FOLDER, name), "w", encoding="utf-8") as note:
            note.write(text)
    except (OSError, ValueError):
        pass


class _Watcher:
    modules = os.environ.get("SPANLOOM_RECORDER_MODULES", "").split()

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in self.modules:
            return None
        self.modules = []
        try:
            import spanloom

            spanloom.autolog()
        except Exception:
            _leave_note("foreign", sys.executable)
            return None
        _leave_note("attached")
        import importlib.util

        # `autolog()` has put its own finder first, and that must see this very import.
        return importlib.util.find_spec(name)


def _run_scripts() -> None:
    for path in filter(None, os.environ.get("SPANLOOM_RECORDER_SCRIPTS", "").split(os.pathsep)):
        with open(path, "rb") as script:
            code = compile(script.read(), path, "exec")
        exec(code, {"__name__": "spanloom_startup", "__file__": path})


def _run_the_users_own() -> None:
    ours = sys.modules.pop(__name__)
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


try:
    _run_scripts()
finally:
    if _FOLDER:
        _leave_note("python")
        sys.meta_path.insert(0, _Watcher())  # type: ignore[arg-type]
    _run_the_users_own()

"""The values that the process's environment variables have had, so that secrets can be masked.

A record is masked later than it is made, and by then a variable may have changed or gone.
"""

import os
from typing import Any

_VALUES_A_NAME = 1000

history: dict[str, tuple[str, ...]] = {}
"""Each variable's latest values, oldest first."""
latest: dict[Any, Any] = {}
"""The environment as last seen. It is replaced once `history` has taken in a change."""


def note() -> None:
    """Add the current values to the history."""
    global latest
    # Comparing the undecoded variables takes a microsecond, and reading them a hundred.
    variables: Any = getattr(os.environ, "_data", os.environ)
    if variables == latest:
        return
    current = dict(variables)
    for raw_name, raw_value in current.items():
        if latest.get(raw_name) != raw_value:
            name = _decoded(raw_name)
            value = _decoded(raw_value)
            earlier = [each for each in history.get(name, ()) if each != value]
            history[name] = (*earlier, value)[-_VALUES_A_NAME:]
    latest = current


def _decoded(text: object) -> str:
    return os.fsdecode(text) if isinstance(text, bytes) else str(text)

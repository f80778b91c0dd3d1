"""A request's settings and tools, without the keys to other services that they may carry."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from spanloom._schema.markers import MASK

_ACCESS = re.compile(
    r"headers$|^(?:extra|default)_query$|^auth(?:entication|orization|_?config|$)|secrets$"
    r"|credentials?$|connection_?string$|api_?key$",
    re.I,
)
# In a JSON schema such a name is only a field's.
_SCHEMAS = frozenset({"properties", "$defs", "definitions"})
_CONTAINERS = (dict, list, tuple, Mapping)
_DEEPEST = 20


@functools.lru_cache(maxsize=1024)
def _grants_access(name: object) -> bool:
    return _ACCESS.search(str(name)) is not None


def without_credentials(value: Any) -> Any:
    """Copy a request's settings, with headers and whatever else grants access masked whole."""
    return _masked(value, ())


def _masked(value: Any, within: tuple[int, ...]) -> Any:
    if not isinstance(value, _CONTAINERS):
        return value
    if id(value) in within or len(within) > _DEEPEST:
        return MASK
    within += (id(value),)
    if isinstance(value, list | tuple):
        return [_masked(item, within) for item in value]
    kept = {}
    for key, item in value.items():
        if key in _SCHEMAS or item is None:
            kept[key] = item
        else:
            kept[key] = MASK if _grants_access(key) else _masked(item, within)
    return kept

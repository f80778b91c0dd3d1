"""The first look at each request of the process. Other traffic gets no further."""

from collections.abc import Callable, Mapping
from typing import Any

from spanloom import BudgetExceeded
from spanloom.adapter import find_api, guarded
from spanloom_clients import _patches
from spanloom_clients._attempts import Attempt
from spanloom_clients._background import in_background

Route = tuple[str, str, str]
"""A request's method, path and host."""
Details = tuple[str, bytes | Mapping[str, Any], Mapping[str, Any]]
"""A request's URL, body and headers."""


def host_in(url: str) -> str:
    """Cut the host out of a URL, which is quicker than parsing it."""
    return url.partition("//")[2].partition("/")[0]


def attempt_for(
    request: Any, locate: Callable[[Any], Route | None], read: Callable[[Any], Details | None]
) -> Attempt | None:
    """Raises only a budget's refusal. `read` is called only for a path that may be a model's."""
    found = _begin(request, locate, read) if _patches.is_on else None
    if isinstance(found, BudgetExceeded):
        raise found
    return found


@guarded
def _begin(
    request: Any, locate: Callable[[Any], Route | None], read: Callable[[Any], Details | None]
) -> Attempt | BudgetExceeded | None:
    if (route := locate(request)) is None:
        return None
    method, path, host = route
    api = find_api(method, path, host)
    if api is None and not in_background:
        return None
    # The write path loads with the first model call, and not with `autolog()`.
    from spanloom_clients import _own_calls, _watch

    if (details := read(request)) is None:
        return None
    found = _watch.begin(api, *details) if api else _own_calls.poll(path, details[0])
    if isinstance(found, Attempt):
        found.request_body = details[1]
    return found

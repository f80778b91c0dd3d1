"""Let a replay stand in for the tools that the app traces itself."""

import contextlib
from collections.abc import Callable, Iterator, Set
from typing import Any, Protocol


class ToolInterceptor(Protocol):
    """Decides whether the app's tools run. What it raises reaches the app."""

    def replace(
        self, name: str, arguments: Any, function: Callable[..., Any]
    ) -> Callable[..., Any]:
        """Return what to call in place of a function that is traced with `kind="tool"`."""

    def enter(self, name: str) -> None:
        """Called before the body of a `span(kind="tool")` block. Only raising can skip that."""


interceptor: ToolInterceptor | None = None
names: set[str] = set()
"""The names of the functions that are traced with `kind="tool"`."""


@contextlib.contextmanager
def intercept_tools(chosen: ToolInterceptor) -> Iterator[Set[str]]:
    """Pass the app's own tools to `chosen`, in all threads and whether or not spans are kept.

    Yields the names of the functions that are traced as tools. More are added as they are defined.
    """
    global interceptor
    outer = interceptor
    interceptor = chosen
    try:
        yield names
    finally:
        interceptor = outer

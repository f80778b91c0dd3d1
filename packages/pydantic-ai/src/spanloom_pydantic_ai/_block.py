"""The block in which the app's own work runs under a span."""

import contextlib
from collections.abc import Callable

from spanloom.adapter import OpenSpan, guard


class Block:
    """Makes `span` current, and calls `fail` with an exception that leaves the block.

    No fault of ours gets out of it. `span` is None if a fault kept it from opening.
    """

    def __init__(
        self, span: OpenSpan | None, fail: Callable[[OpenSpan, BaseException], object] | None = None
    ) -> None:
        self._span = span
        self._fail = fail
        self._current: contextlib.AbstractContextManager[object] | None = None

    def __enter__(self) -> None:
        if self._span is not None:
            with guard("entering a span"):
                current = self._span.as_current()
                current.__enter__()
                self._current = current

    def __exit__(self, cls: object, error: BaseException | None, traceback: object) -> None:
        if self._current is not None:
            with guard("leaving a span"):
                self._current.__exit__(None, None, None)
        if self._span is not None and self._fail is not None and error is not None:
            with guard("ending a span that failed"):
                self._fail(self._span, error)

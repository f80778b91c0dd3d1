"""Blocks that stay open across a generator's `yield`.

A server may run each step of a generator in a fresh copy of the context, which has forgotten what
the last step set. So such a block is also found by the generator's frame, on the caller's stack.
"""

import contextlib
import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

from spanloom._record.context import current, resolvers

if TYPE_CHECKING:
    from spanloom._record.open_span import OpenSpan

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_CONTEXTLIB = vars(contextlib)
_PROTOCOL = frozenset({"__enter__", "__aenter__", "__exit__", "__aexit__"})

held: dict[FrameType, tuple[object, ...]] = {}
"""The open spans and budgets of each generator, innermost first."""
_places: "dict[object, tuple[FrameType, OpenSpan | None]]" = {}
"""Each of those spans' generator, and the span that the context had before it."""


def entering_generator() -> FrameType | None:
    """The generator whose `with` is being entered or left, seen through any context managers."""
    frame = sys._getframe(2)
    while (caller := frame.f_back) is not None:
        code = frame.f_code
        if code.co_flags & _GENERATOR:
            if caller.f_globals is not _CONTEXTLIB:
                return frame
        elif code.co_name not in _PROTOCOL and frame.f_globals is not _CONTEXTLIB:
            break
        frame = caller
    return frame if frame.f_code.co_flags & _GENERATOR else None


def hold(frame: FrameType, value: object) -> None:
    held[frame] = (value, *held.get(frame, ()))


def hold_span(frame: FrameType, span: "OpenSpan", outer: "OpenSpan | None") -> None:
    """Until it is released, `span` is current whenever the generator runs, in any context."""
    resolvers[0] = _app_span
    hold(frame, span)
    _places[span] = frame, outer


def release(frame: FrameType, value: object) -> None:
    rest = list(held.pop(frame, ()))
    if value in rest:
        rest.remove(value)
    if rest:
        held[frame] = tuple(rest)
    if value not in rest:
        _places.pop(value, None)


def running() -> Iterator[Any]:
    """What the generators on the caller's stack hold, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame in held:
            yield from held.get(frame, ())
        frame = frame.f_back


def leave_sibling_generators(frame: FrameType) -> None:
    """Two calls of one generator function, stepped in turn, do not nest in each other."""
    while (span := current.get()) and (place := _places.get(span)):
        other, outer = place
        if other.f_code is not frame.f_code or span in running():
            return
        current.set(outer)


def _app_span() -> "OpenSpan | None":
    """The app's current span: that of the context, unless a running generator's is nearer."""
    span = current.get()
    if not _places:
        return span
    found = next((each for each in running() if each in _places), None)
    if found is None:
        return span
    is_nearer = span and span._order > found._order and not span.ended and span not in _places
    return span if is_nearer else found

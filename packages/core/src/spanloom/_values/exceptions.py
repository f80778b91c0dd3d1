"""Copy an exception now, and format its traceback later.

The standard library's capture checks source files on disk, which the app's thread must not do.
"""

import traceback
from collections import deque
from types import FrameType

from msgspec import Struct

from spanloom._schema.span import Error
from spanloom._values import limits

_MAX_FRAMES = 100
_MAX_LINKED = 20


class Caught(Struct):
    """An exception without its frames' variables, which are the app's to free."""

    type: str
    message: str
    frames: list[tuple[str, int, str]]
    cause: "Caught | None" = None
    explicit_cause: bool = False
    members: "list[Caught]" = []

    @property
    def size(self) -> int:
        linked = [*self.members, self.cause] if self.cause else self.members
        return len(self.message) + 100 * len(self.frames) + sum(each.size for each in linked)


def catch(error: BaseException, seen: set[int] | None = None) -> Caught:
    """Copy an exception, with its causes and members. `seen` holds the ids of those copied."""
    seen = set() if seen is None else seen
    seen.add(id(error))

    def is_new(other: BaseException) -> bool:
        return id(other) not in seen and len(seen) < _MAX_LINKED

    try:
        message = str.__str__(str(error))
    except Exception:
        message = limits.UNREPRESENTABLE
    walked = traceback.walk_tb(error.__traceback__)
    frames = deque((each for each in walked if not _is_wrapper(each[0])), maxlen=_MAX_FRAMES)
    caught = Caught(
        type(error).__name__,
        message,
        [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames],
        explicit_cause=error.__cause__ is not None,
    )
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    if cause is not None and is_new(cause):
        caught.cause = catch(cause, seen)
    if isinstance(error, BaseExceptionGroup):
        caught.members = [catch(member, seen) for member in error.exceptions if is_new(member)]
    return caught


def _is_wrapper(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "spanloom._record.decorator"


def to_error(caught: Caught) -> Error:
    return Error(caught.type, caught.message, _format(caught))


def _format(caught: Caught) -> str:
    text = ""
    if caught.cause:
        link = "That caused" if caught.explicit_cause else "While that was handled, there came"
        text = f"{_format(caught.cause)}\n\n{link} this exception:\n\n"
    if caught.frames:
        stack = traceback.StackSummary.from_list([(*frame, None) for frame in caught.frames])
        text += "Traceback (most recent call last):\n" + "".join(stack.format())
    text += f"{caught.type}: {caught.message}"
    for number, member in enumerate(caught.members, 1):
        text += f"\n\nMember {number} of the group:\n\n{_format(member)}"
    return text

"""The end of a span that waits for the streams and background tasks that were made in it."""

from typing import Any


class Postponement:
    """Threads share it without a lock, since a hold may be released by the garbage collector."""

    __slots__ = ("ending", "error", "holds", "is_abandoned")

    def __init__(self) -> None:
        self.holds: set[object] = set()
        """The work that the span waits for."""
        self.ending: dict[str, Any] | None = None
        """The arguments of the span's `end`, once that has been called."""
        self.error: Exception | None = None
        """The first exception of that work."""
        self.is_abandoned = False

    def note(self, ending: dict[str, Any]) -> None:
        """Add what a call of `end` says. A stream may give its block's output later."""
        given = {name: value for name, value in ending.items() if value is not None}
        self.ending = (self.ending or {}) | given

    def release(self, hold: object, error: Exception | None, is_abandoned: bool) -> None:
        if self.error is None:
            self.error = error
        # A response that the block itself discards says nothing of how the block went.
        if is_abandoned and self.ending is not None:
            self.is_abandoned = True
        self.holds.discard(hold)

    @property
    def is_over(self) -> bool:
        """After a failure nothing is waited for, since the rest of the work may never run."""
        if self.ending is None:
            return False
        return not self.holds or self.error is not None or "error" in self.ending

    def outcome(self) -> dict[str, Any]:
        """Return the arguments with which the span ends."""
        ending = self.ending or {}
        if "error" in ending or "status" in ending:
            return ending
        if self.error is not None:
            return ending | {"error": self.error}
        return ending | {"status": "cancelled"} if self.is_abandoned else ending

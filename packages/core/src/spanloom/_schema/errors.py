"""Exceptions whose message names the cause and the fix."""

from datetime import datetime


class SpanloomError(Exception):
    """The base of the errors that reading and set-up raise."""


class SettingError(SpanloomError, ValueError):
    """A setting or an argument is wrong."""


class RunNotFoundError(SpanloomError, LookupError):
    """No run, or more than one, answers to a reference."""


class StoreError(SpanloomError):
    """A store cannot be read or written until someone fixes it."""


class StoreBusyError(StoreError):
    """A store is locked or out of reach for now, so waiting is worthwhile."""


class BudgetExceeded(SpanloomError, RuntimeError):
    """A budget refused a model call. LangGraph does not retry a RuntimeError."""

    resets_at: datetime | None = None
    """When the period of a shared budget ends. None if it has none, or its store is away."""


class BatchTooLargeError(StoreError):
    """A batch is past a server's limit. Its halves may not be."""

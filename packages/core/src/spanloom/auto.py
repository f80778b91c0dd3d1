"""`import spanloom.auto` is `spanloom.autolog()`."""

from spanloom import autolog

__all__: list[str] = []

autolog()

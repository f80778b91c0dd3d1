"""The privacy settings that a span is recorded under."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, structs

Anonymizer = Callable[[Any], Any]


class Policy(Struct, frozen=True):
    capture_content: bool = True
    mask_credentials: bool = True
    anonymizers: tuple[Anonymizer, ...] = ()

    @property
    def withholds(self) -> bool:
        return bool(self.anonymizers) or not self.capture_content

    def adding(self, anonymizer: Anonymizer | None) -> "Policy":
        """A run's own anonymizer goes first. It never switches off the process-wide one."""
        if anonymizer is None or anonymizer in self.anonymizers:
            return self
        return structs.replace(self, anonymizers=(anonymizer, *self.anonymizers))

"""The privacy settings that a span is recorded under."""

from collections.abc import Callable
from typing import Any, NamedTuple

Anonymizer = Callable[[Any], Any]


class Policy(NamedTuple):
    capture_content: bool = True
    mask_credentials: bool = True
    anonymizers: tuple[Anonymizer, ...] = ()
    capture_media: bool = False

    @property
    def withholds(self) -> bool:
        return bool(self.anonymizers) or not self.capture_content

    @property
    def keeps_media(self) -> bool:
        """An anonymizer cannot see into an image, so none is kept under one."""
        return self.capture_media and not self.withholds

    def adding(self, anonymizer: Anonymizer | None) -> "Policy":
        """A run's own anonymizer goes first. It never switches off the process-wide one."""
        if anonymizer is None or anonymizer in self.anonymizers:
            return self
        return self._replace(anonymizers=(anonymizer, *self.anonymizers))

"""The privacy settings that a span is recorded under."""

from collections.abc import Callable
from typing import Any, NamedTuple

Anonymizer = Callable[[Any], Any]


class Policy(NamedTuple):
    """What is kept of a span's values, and what is done to them first."""

    capture_content: bool = True
    mask_credentials: bool = True
    anonymizers: tuple[Anonymizer, ...] = ()
    capture_media: bool = False

    @property
    def withholds(self) -> bool:
        """Whether more than credentials is kept from the store."""
        return bool(self.anonymizers) or not self.capture_content

    @property
    def keeps_media(self) -> bool:
        """Whether media is stored. An anonymizer cannot see into an image, so under one none is."""
        return self.capture_media and not self.withholds

    def adding(self, anonymizer: Anonymizer | None) -> "Policy":
        """Return the policy with a run's own anonymizer, which goes before the process's."""
        if anonymizer is None or anonymizer in self.anonymizers:
            return self
        return self._replace(anonymizers=(anonymizer, *self.anonymizers))

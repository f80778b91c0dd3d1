"""Settings that hold for one span and everything under it."""

from collections.abc import Iterable
from typing import Literal

from spanloom._export.flushing import wait_until_stored
from spanloom._export.routing import exporter_for
from spanloom._plugins import adapters
from spanloom._privacy.policy import Anonymizer
from spanloom._settings import settings, watchers


class RunOptions:
    """Sinks or an anonymizer for one span and all below it.

    `sinks` get the span as a run of its own, even when it is part of a larger one.

    `default_sinks` says when the process-wide sinks get it too. They always do if it is part of
    a run of theirs.
    """

    def __init__(
        self,
        *,
        sinks: Iterable[settings.Target] = (),
        default_sinks: Literal["always", "with-autolog", "never"] = "always",
        anonymizer: Anonymizer | None = None,
    ) -> None:
        settings.check_anonymizer(anonymizer)
        if anonymizer is not None:
            watchers.keep_private()
        self.anonymizer = anonymizer
        self._exporters = tuple(map(exporter_for, settings.check_sinks(sinks)))
        self._default_sinks = default_sinks
        self._dropped = self._count_drops()

    def flush(self, timeout: float) -> bool:
        """Wait for these `sinks` alone. False too if they dropped anything since the last call."""
        stored = wait_until_stored(timeout, only=self._exporters)
        before = self._dropped
        self._dropped = self._count_drops()
        return stored and self._dropped <= before

    def _count_drops(self) -> int:
        return sum(exporter.queue.losses.total for exporter in self._exporters)

    def _wants_default_sinks(self) -> bool:
        if self._default_sinks == "with-autolog":
            return bool(adapters.enabled)
        return self._default_sinks == "always"

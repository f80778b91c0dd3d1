"""A plug-in that logs every model call: `spanloom.configure(sinks=["log://my.logger"])`."""

import logging
from collections.abc import Callable, Sequence

from spanloom import Event, SpanEnd, TraceSink
from spanloom.hooks import hookimpl
from spanloom.reports import money


class LogSink:
    def __init__(self, uri: str) -> None:
        self.logger = logging.getLogger(uri.removeprefix("log://"))

    def emit(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, SpanEnd) and event.span.kind == "model":
                call = event.span
                self.logger.info("%r cost %s", call.model, money(call.cost_usd))

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        """The logger is the app's to close."""


@hookimpl
def spanloom_sinks() -> dict[str, Callable[[str], TraceSink]]:
    return {"log": LogSink}

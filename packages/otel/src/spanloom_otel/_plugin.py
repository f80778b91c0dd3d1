"""The entry point. OpenTelemetry is imported only when spans are sent or received."""

from collections.abc import Callable

import spanloom
from spanloom.hooks import hookimpl


def _open(uri: str) -> "spanloom.TraceSink":
    from spanloom_otel._sink.sink import OtlpSink

    return OtlpSink(uri)


@hookimpl
def spanloom_sinks() -> dict[str, Callable[[str], "spanloom.TraceSink"]]:
    return {"otlp+http": _open, "otlp+https": _open}


@hookimpl
def spanloom_extensions(adapter: str) -> list[object]:
    if adapter != "otlp":
        return []
    from spanloom_otel._otlp.receiver import Receiver

    return [Receiver()]

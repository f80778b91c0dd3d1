"""The entry point. OpenTelemetry is imported only when a sink is opened."""

from collections.abc import Callable

from spanloom import TraceSink
from spanloom.hooks import hookimpl


def _open(uri: str) -> TraceSink:
    from spanloom_otel._sink import OtlpSink

    return OtlpSink(uri)


@hookimpl
def spanloom_sinks() -> dict[str, Callable[[str], TraceSink]]:
    return {"otlp+http": _open, "otlp+https": _open}

"""The entry point. OpenTelemetry is imported only once the app has, or to send or receive spans."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import spanloom
from spanloom.hooks import Adapter, hookimpl

if TYPE_CHECKING:
    from spanloom.adapter import OutgoingCall


def _open(uri: str) -> "spanloom.TraceSink":
    from spanloom_otel._sink.sink import OtlpSink

    return OtlpSink(uri)


def _switch(is_on: bool) -> None:
    from spanloom_otel._adapter import tracers

    tracers.is_on = is_on
    if is_on:
        tracers.wrap_tracers()


def _offer_model_span(call: "OutgoingCall") -> None:
    offer = getattr(sys.modules.get("spanloom_otel._adapter.steps"), "offer_latest", None)
    if offer is not None:
        offer(call)


@hookimpl
def spanloom_adapters() -> list[Adapter]:
    return [
        Adapter(
            name="opentelemetry",
            module="opentelemetry.trace",
            other_modules=("opentelemetry.sdk.trace",),
            distribution="opentelemetry-api",
            attach=lambda: _switch(True),
            detach=lambda: _switch(False),
        )
    ]


@hookimpl
def spanloom_sinks() -> dict[str, Callable[[str], "spanloom.TraceSink"]]:
    return {"otlp+http": _open, "otlp+https": _open}


@hookimpl
def spanloom_extensions(adapter: str) -> list[object]:
    if adapter == "clients":
        return [_offer_model_span]
    if adapter != "otlp":
        return []
    from spanloom_otel._otlp.receiver import Receiver

    return [Receiver()]

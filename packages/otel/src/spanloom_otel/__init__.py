"""OpenTelemetry, in and out.

Installing this makes `otlp+http://` and `otlp+https://` tracking URIs, and lets the server and
`spanloom import` read OTLP. A plug-in teaches it another sender's spans with a `Dialect`.
"""

from spanloom_otel._spans.model import Dialect, OtelEvent, OtelSpan

__all__ = ["Dialect", "OtelEvent", "OtelSpan"]

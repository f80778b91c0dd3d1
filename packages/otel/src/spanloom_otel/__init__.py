"""An OTLP sink. Installing it makes `otlp+http://` and `otlp+https://` tracking URIs."""

__all__: list[str] = []

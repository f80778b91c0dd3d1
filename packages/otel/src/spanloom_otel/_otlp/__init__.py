"""OTLP requests and files, as events."""

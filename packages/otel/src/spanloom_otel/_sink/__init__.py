"""The sink that sends runs to a collector, as OTLP."""

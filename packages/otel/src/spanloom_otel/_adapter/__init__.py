"""The adapter `opentelemetry`, which records the spans that libraries make in this process."""

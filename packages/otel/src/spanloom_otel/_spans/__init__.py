"""What one OpenTelemetry span says, whether it came over OTLP or from this process."""

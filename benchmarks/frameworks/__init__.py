"""Benchmarks that need a framework's own environment. `nox -s frameworks -- benchmark`."""

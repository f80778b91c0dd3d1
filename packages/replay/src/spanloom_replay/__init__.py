"""A recording proxy for `spanloom record`, and `spanloom replay`."""

__all__: list[str] = []

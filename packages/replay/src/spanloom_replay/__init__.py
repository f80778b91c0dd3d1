"""A recording proxy for `spanloom record`, and `spanloom replay`.

PYTEST_DONT_REWRITE
"""

__all__: list[str] = []

"""A PostgreSQL store. Installing it makes `postgresql://` a tracking URI."""

__all__: list[str] = []

"""With this installed, `spanloom.autolog()` records the Claude Agent SDK."""

__all__: list[str] = []

"""The `spanloom` command."""

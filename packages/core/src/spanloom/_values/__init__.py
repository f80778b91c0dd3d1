"""Copies of the app's values, taken on its own thread, as JSON-safe data."""

"""Hooks at the HTTP libraries. They see requests and replies as bytes, and know no spans."""

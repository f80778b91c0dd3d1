"""A server as a store."""

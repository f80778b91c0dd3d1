"""The types that every stage shares. This folder imports nothing else of ours."""

"""The figures of docs/performance.md. Each public module is run with `python -m`."""

"""The HTML viewer: what it is told, and the page around it.

Its TypeScript is in `packages/core/viewer`, where `write_types.py` turns the structs of this folder
into types.
"""

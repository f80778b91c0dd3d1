"""The HTML viewer: what it is told, and the page around it. Its source is in `viewer/`."""

"""Views of runs. Each is a pure function, which the CLI and the viewer share."""

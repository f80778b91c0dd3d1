"""Plug-ins that a test writes."""

import textwrap
from pathlib import Path


def install(name, source):
    """Leave a module and its entry point in the program's folder, as an installer would."""
    Path(f"{name}.py").write_text(textwrap.dedent(source))
    (info := Path(f"{name}-1.dist-info")).mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[spanloom]\n{name} = {name}\n")

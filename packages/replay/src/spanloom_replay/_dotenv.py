"""The variables that a program may load from a .env file once it has started."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

_ASSIGNED = re.compile(r"^[ \t]*(?:export[ \t]+)?'?(\w+)'?[ \t]*=", re.M)


def dotenv_names(command: Sequence[str] = (), cwd: str | None = None) -> dict[str, Path]:
    """Each with its file. Loaders look upwards, from the working folder or from the script's."""
    here = Path(cwd or ".").absolute()
    starts = [here, *((here / word).parent for word in command if os.path.isfile(here / word))]
    names: dict[str, Path] = {}
    for start in dict.fromkeys(starts):
        files = (folder / ".env" for folder in (start, *start.parents))
        if nearest := next(filter(os.path.isfile, files), None):
            with contextlib.suppress(PermissionError):
                text = nearest.read_text("utf-8-sig", "replace")
                names |= dict.fromkeys(_ASSIGNED.findall(text), nearest)
    return names

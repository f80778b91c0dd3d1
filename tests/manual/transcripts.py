"""Follow a page of the manual as its reader would, and hold its output against the real one.

| Fence | Is |
|---|---|
| `console` | Commands after "$ ", each with its output. Ids, times and dates may differ |
| `console varies` | The same, but only the first two lines count, and their figures may differ |
| `python NAME.py`, `toml NAME.toml` | A file to save |
| `diff` | A change to agent.py |
"""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

from support.cli import cli
from support.processes import environment

BLOCK = re.compile(r"^```(console|console varies|diff|(?:python|toml) \S+)\n(.*?)^```", re.M | re.S)
_ID = re.compile(r"\b[0-9a-f]{8}(?=\b|[0-9a-f]{24}\b)")
_TIME = r"[\d,.]+ ?(?:ms|s)\b"
_UNSTEADY = (
    r"^(?:Prices:|Time |mean time ).*",
    r"\b[0-9a-f]{8,32}\b",
    r"\d{4}-\d\d-\d\d(?: \d\d:\d\d(?::\d\d)?)?",
    r"\d+ kB",
    rf"{_TIME}(?: → {_TIME})?",
)


def shell(line):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = environment(PATH=path, PYTHONUNBUFFERED="1", PYTHONDONTWRITEBYTECODE="1", COLUMNS="80")
    return subprocess.run(["sh", "-ec", line], env=env, capture_output=True, text=True)


@contextlib.contextmanager
def own_modules():
    """Forget the reader's modules that a command imports, as the end of its process would."""
    with mock.patch.multiple(sys, path=list(sys.path), dont_write_bytecode=True):
        yield
    for path in Path().glob("*.py"):
        sys.modules.pop(path.stem, None)


def steady(block, varies):
    """The words of each command and its output that are the same on every run."""
    for pattern in (*_UNSTEADY, *([r"[\d,.]+|█"] if varies else [])):
        block = re.sub(pattern, "", block, flags=re.M)
    return [line.split() for line in block.splitlines()[: 3 if varies else None]]


class Reader:
    def __init__(self):
        self._ids, self._status = {}, 0

    def follow(self, fence, text):
        """The block as it turns out now."""
        if fence == "diff":
            old, new = ("".join(re.findall(f"^[{s}](.*\n)", text, re.M)) for s in "-+")
            source = Path("agent.py").read_text()
            assert old in source
            Path("agent.py").write_text(source.replace(old, new))
        elif fence.startswith(("python", "toml")):
            Path(fence.split()[1]).write_text(text)
        else:
            steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M)
            return "".join(self._type(line, shown) for line, shown in steps)
        return text

    def _type(self, line, shown):
        if line == "echo $?":
            status, self._status = self._status, 0
            return f"$ {line}\n{status}\n"
        assert self._status == 0, f"the command before `{line}` failed"
        line = _ID.sub(lambda found: self._ids.get(found[0], found[0]), line)
        if re.fullmatch(r"spanloom (?!record|replay)[^|]*", line):  # Spares the start of a process.
            with own_modules():
                done = cli(*shlex.split(line)[1:])
            self._status, output = done.status, done.err + done.out
        else:
            done = shell(f"exec 2>&1; {line}")
            self._status, output = done.returncode, done.stdout
        output = output.replace(os.getcwd(), "…/examples/shop")
        self._ids |= zip(_ID.findall(shown), _ID.findall(output), strict=False)
        lines = [f"$ {line}", *output.rstrip().splitlines()]
        return "".join(f"{each.rstrip()}\n" for each in lines)

    def has_failed(self):
        return self._status != 0

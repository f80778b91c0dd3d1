"""Run a program in a Python process of its own, in the test's folder."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

TESTS = str(Path(__file__).parent.parent)
HURRIED = str(Path(__file__).with_name("hurried"))


def command(source, name="program.py"):
    Path(name).write_text(textwrap.dedent(source))
    return [sys.executable, name]


def environment(**extra):
    paths = [extra.pop("PYTHONPATH", ""), TESTS, HURRIED]
    # From Python 3.12, forking beside any thread warns, as docs/safety.md says.
    quiet = {"PYTHONWARNINGS": "ignore:This process (pid=:DeprecationWarning"}
    return os.environ | quiet | {"PYTHONPATH": os.pathsep.join(filter(None, paths))} | extra


def run_program(source, *arguments, check=True, **env):
    done = subprocess.run(
        [*command(source), *map(str, arguments)],
        env=environment(**env),
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def needs(found, what):
    """CI never skips a test."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")


def wait_for(condition):
    """The test's own timeout is the limit."""
    while not condition():
        time.sleep(0.02)

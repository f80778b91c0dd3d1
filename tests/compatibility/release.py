"""The files of release 0.1, out of git's history."""

import shutil
import subprocess
from pathlib import Path

import pytest

RELEASE = "d2a02a4"


def from_release(command, path):
    git = ["git", "-C", Path(__file__).parents[2], command, f"{RELEASE}:{path}"]
    if not shutil.which("git") or (done := subprocess.run(git, capture_output=True)).returncode:
        pytest.skip("this test needs a clone with its history")
    return done.stdout

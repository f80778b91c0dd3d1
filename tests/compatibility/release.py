"""The files of earlier releases, out of git's history."""

import shutil
import subprocess
from pathlib import Path

import pytest

RELEASES = {"0.2": "9bac5b1"}


def from_release(command, path, release):
    git = ["git", "-C", Path(__file__).parents[2], command, f"{RELEASES[release]}:{path}"]
    if not shutil.which("git") or (done := subprocess.run(git, capture_output=True)).returncode:
        pytest.skip("this test needs a clone with its history")
    return done.stdout

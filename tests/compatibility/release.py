"""The files of the last release, out of git's history."""

import shutil
import subprocess
from pathlib import Path

import pytest

RELEASE = "9bac5b1"


def from_release(command, path):
    git = ["git", "-C", Path(__file__).parents[2], command, f"{RELEASE}:{path}"]
    if not shutil.which("git") or (done := subprocess.run(git, capture_output=True)).returncode:
        pytest.skip("this test needs a clone with its history")
    return done.stdout


def extract(path, folder):
    """Put what the release has under `path` into a folder, and return that."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=from_release("archive", path), check=True)
    return Path(folder).absolute()


def install_release():
    """Return the PYTHONPATH of a program that runs on the release's core and PostgreSQL store."""
    for package in "core", "postgres":
        folder = extract(f"packages/{package}/src", "release")
    # The other plug-ins that it would find are today's.
    with (folder / "spanloom/_plugins/registry.py").open("a") as registry:
        registry.write("entry_points[:] = [e for e in entry_points if 'postgres' in str(e)]\n")
    return str(folder)

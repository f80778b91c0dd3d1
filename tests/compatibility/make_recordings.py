"""Write the files that the pytest marker keeps beside a user's tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.provider import Provider, Reply

REPLIES = {
    "test_refusal_and_stream": [Reply("Slow down", status=429), Reply("Il est à Orléans.")],
    "test_tool": [Reply("Done.")],
}


def run_tests(names, provider, *flags, python=sys.executable):
    shutil.copyfile(Path(__file__).with_name("recorded_tests.py"), "test_app.py")
    tests = [f"test_app.py::{name}" for name in names]
    done = subprocess.run(
        [python, "-m", "pytest", "-q", "-pno:langsmith_plugin", *flags, *tests],
        env=os.environ | {"OPENAI_BASE_URL": f"{provider.url}/v1"},
        capture_output=True,
        text=True,
    )
    assert f"{len(names)} passed" in done.stdout, done.stdout + done.stderr


def make_recordings(folder, names=tuple(REPLIES), python=sys.executable):
    """Format 1 could not record tools."""
    with Provider() as provider:
        provider.replies(*(reply for name in names for reply in REPLIES[name]))
        run_tests(names, provider, python=python)
    shutil.copytree("recordings", folder / "recordings")

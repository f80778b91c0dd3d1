"""An upgrade loses nothing, whichever of its steps is killed."""

import contextlib
import itertools
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from compatibility.stored import (
    FORMATS,
    assert_indexed,
    assert_whole,
    expected_of,
    format_of,
    restore,
)
from spanloom.stores import open_store
from support.processes import environment

pytestmark = pytest.mark.slow

NEWEST = FORMATS[-1]


@pytest.fixture(scope="module")
def upgrade_is_killed():
    """A function that lets so many commits of an upgrade through, and says if more were to come."""

    def upgrade_is_killed(uri, commits):
        place = uri if "://" in uri else Path(uri).absolute()
        print(place, commits, file=program.stdin, flush=True)
        status = int(program.stdout.readline())
        assert status in (0, -signal.SIGKILL)
        return status != 0

    command = [sys.executable, "-m", "compatibility.upgrader"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), text=True, **pipes) as program:
        yield upgrade_is_killed


@pytest.mark.parametrize("kind", ["sqlite", "jsonl", "postgresql"])
@pytest.mark.parametrize("number", FORMATS[:-1])
def test_a_kill_before_each_commit(number, kind, request, upgrade_is_killed, tmp_path):
    expected = expected_of(number)
    formats_left = []
    for commits in itertools.count():
        (folder := tmp_path / str(commits)).mkdir()
        with contextlib.chdir(folder):
            uri = restore(number, kind, request)
            is_killed = upgrade_is_killed(uri, commits)
            formats_left.append(format_of(uri))
            assert_whole(uri, expected)
            assert_indexed(uri, expected)
            with open_store(uri) as store:
                store.delete_user("nobody")
                assert kind == "jsonl" or len(store.api_keys()) == 1
            assert (format_of(uri), list(folder.glob(".*"))) == (NEWEST, [])
        if not is_killed:
            break
    # The first commit is the one that changes the format.
    assert formats_left == [number] + [NEWEST] * commits
    assert commits >= (1 if kind == "jsonl" else 4)

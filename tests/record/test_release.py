"""Where a run's release comes from."""

import shutil
import subprocess
from pathlib import Path

import pytest

import spanloom
from spanloom._settings import commit
from support.cli import cli
from support.processes import needs
from support.runs import stored_bytes


@pytest.fixture(autouse=True)
def _no_commit_known(monkeypatch):
    for name in commit.HOST_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    yield
    commit.current_commit.cache_clear()


def release():
    commit.current_commit.cache_clear()
    with spanloom.start_run("job") as run:
        pass
    return spanloom.get_run(run.id).release


def git(*arguments):
    settings = "-c", "user.name=test", "-c", "user.email=test@example.com"
    return subprocess.check_output(["git", *settings, *arguments], text=True).strip()


def test_code_wins_over_the_environment_and_that_over_the_host(monkeypatch):
    spanloom.configure(capture_content=False, anonymizer=lambda value: "[hidden]")
    monkeypatch.setenv("RENDER_GIT_COMMIT", "ab12" * 10)
    assert release() == "ab12" * 10
    monkeypatch.setenv("SPANLOOM_RELEASE", "2.0")
    assert release() == "2.0"
    spanloom.configure(release="2.1")
    assert release() == "2.1"
    with pytest.raises(spanloom.SettingError, match="a release must be one line of text"):
        spanloom.configure(release=2)
    spanloom.configure(release=None)
    assert release() == "2.0"


def test_a_release_is_scrubbed_also_from_a_run_that_has_yet_to_end():
    spanloom.configure(release="2.1-quistgaard")
    release()
    with spanloom.start_run("job"):
        assert spanloom.flush()
        cli("scrub", "--match", "quistgaard")
    assert [run.release for run in spanloom.search_runs()] == ["2.1-[scrubbed]"] * 2
    assert b"quistgaard" not in stored_bytes()


def test_the_checkout_names_its_commit(monkeypatch):
    needs(shutil.which("git"), "git")
    git("init", "-q", ".")
    assert release() is None
    git("commit", "-q", "--allow-empty", "-m", "first")
    first = git("rev-parse", "HEAD")
    Path("app").mkdir()
    monkeypatch.chdir("app")
    assert release() == first
    git("pack-refs", "--all")
    assert release() == first
    git("worktree", "add", "-q", "-b", "other", "other")
    monkeypatch.chdir("other")
    git("commit", "-q", "--allow-empty", "-m", "second")
    assert release() == git("rev-parse", "HEAD") != first
    git("checkout", "-q", "--detach", first)
    assert release() == first

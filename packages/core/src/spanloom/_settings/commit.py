"""The commit that this program was built from, as its host or its checkout names it."""

import functools
import os
import re
from pathlib import Path

HOST_VARIABLES = (
    "HEROKU_BUILD_COMMIT",
    "HEROKU_SLUG_COMMIT",
    "RENDER_GIT_COMMIT",
    "RAILWAY_GIT_COMMIT_SHA",
    "VERCEL_GIT_COMMIT_SHA",
    "SOURCE_VERSION",
    "SOURCE_COMMIT",
    "GITHUB_SHA",
    "CI_COMMIT_SHA",
    "CIRCLE_SHA1",
    "BITBUCKET_COMMIT",
    "BUILDKITE_COMMIT",
    "CODEBUILD_RESOLVED_SOURCE_VERSION",
    "GIT_COMMIT",
)
_HASH = re.compile("[0-9a-f]{7,64}")


@functools.cache
def current_commit() -> str | None:
    """Find the commit, once for each process. Git itself is never run."""
    for variable in HOST_VARIABLES:
        commit = _as_hash(os.environ.get(variable, ""))
        if commit:
            return commit
    try:
        git_folder = _git_folder_above(Path.cwd())
        return _as_hash(_head_of(git_folder)) if git_folder else None
    except (OSError, ValueError):
        return None


def _as_hash(text: str) -> str | None:
    text = text.strip().lower()
    return text if _HASH.fullmatch(text) else None


def _git_folder_above(start: Path) -> Path | None:
    for folder in start, *start.parents:
        git = folder / ".git"
        if git.is_dir():
            return git
        # In a worktree or a submodule, it is a file that names the folder.
        if git.is_file():
            return folder / _read(git).removeprefix("gitdir: ")
    return None


def _head_of(git_folder: Path) -> str:
    """Read what HEAD points to. It is empty on a branch that has no commit yet."""
    head = _read(git_folder / "HEAD")
    if not head.startswith("ref: "):
        return head
    branch = head.removeprefix("ref: ")
    shared = git_folder / _read(git_folder / "commondir")
    loose = _read(shared / branch)
    if loose:
        return loose
    for line in _read(shared / "packed-refs").splitlines():
        commit, _, name = line.partition(" ")
        if name == branch:
            return commit
    return ""


def _read(path: Path) -> str:
    """Give a file's text, which is empty if there is no such file."""
    return os.fsdecode(path.read_bytes()).strip() if path.is_file() else ""

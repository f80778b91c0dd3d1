"""What the last release's manual shows still works, but for the breaks that CHANGELOG.md lists.

check_old_manual.py has the programs that take longer.
"""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

from compatibility.release import from_release
from compatibility.surface import PINNED
from manual import test_examples

pytestmark = pytest.mark.slow

CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"
QUICK_PAGES = ["diff", "findings", "how-to/production", "queries", "recording", "scores"]
MOVED = {
    "spanloom_clients.traffic": "spanloom.traffic",
    "spanloom_clients.OutgoingCall": "spanloom.adapter.OutgoingCall",
}
# How each broken line of the release's surface begins, and what the changelog calls it.
BROKEN = {
    "PUT /api/events": "`PUT /api/events`",
    "pytest marker spanloom_replay(": '`tools="live"`',
    "spanloom.stores.Digest(": "`Digest.figures`",
    "spanloom.stores.Digest.figures": "`Digest.figures`",
    "spanloom.stores.match_run": "`match_run`",
    "spanloom.viewer.headline": "`headline`",
    "spanloom.viewer.sessions_view": "`sessions_view`",
    "spanloom.viewer.trends_view": "`trends_view`",
    "spanloom_server.create_app": "`create_app(store)`",
}
# These were pinned, but the manual never showed them.
UNSHOWN = {
    "spanloom.adapter.OpenSpan.join_reply(read, moved=None)",
    "spanloom.stores.RunPage.cursor(started_at, run_id)",
    # The server took only the filters that are now named.
    "spanloom.HttpSink.aggregate(by, **filters)",
}


@pytest.mark.parametrize("page", QUICK_PAGES)
def test_its_examples_run_without_a_warning(release, programs, page):
    test_examples.test_examples_run_without_a_warning(release / f"docs/{page}.md", programs)


def test_its_names_flags_routes_and_settings_still_work():
    lines = from_release("show", "tests/compatibility/surface.txt").decode().splitlines()
    today = PINNED.read_text().splitlines()
    broken = {line for line in lines if not still_works(line, today)} - UNSHOWN
    assert [line for line in broken if not line.startswith(tuple(BROKEN))] == []
    assert [start for start in BROKEN if not any(line.startswith(start) for line in broken)] == []
    assert [words for words in BROKEN.values() if words not in CHANGELOG.read_text()] == []


def still_works(line, today):
    # Importing spanloom.auto would start recording. The manual's examples do that.
    if line in today or line == "spanloom.auto":
        return True
    if re.match(r"spanloom[._]", line):
        return python_takes(line)
    name, bracket, parameters = line.partition("(")
    if bracket:
        alike = [each.partition("(")[2] for each in today if each.startswith(f"{name}(")]
        return any(takes(signature(now), signature(parameters)) for now in alike)
    return any(command_takes(now.split(), line.split()) for now in today)


def python_takes(line):
    for old, new in MOVED.items():
        line = line.replace(old, new)
    line, _, bases = line.partition(" < ")
    name, bracket, parameters = line.partition("(")
    try:
        value = pkgutil.resolve_name(name)
    except AttributeError:
        return is_set_on_instances(*name.rsplit(".", 1))
    if bases:
        return set(bases.split(", ")) <= {base.__name__ for base in value.__mro__}
    return not bracket or takes(inspect.signature(value), signature(parameters))


def is_set_on_instances(owner_name, attribute):
    owner = pkgutil.resolve_name(owner_name)
    ours = [cls for cls in getattr(owner, "__mro__", ()) if cls.__module__.startswith("spanloom")]
    assignment = rf"self\.{attribute}(:[^=\n]+)? = |^    {attribute}: "
    return any(re.search(assignment, inspect.getsource(cls), re.M) for cls in ours)


def signature(parameters):
    return inspect.signature(eval(f"lambda {parameters.removesuffix(')')}: 0"))


def takes(now, then):
    """Whether each call that the old signature took still means the same."""
    new = {name: each for name, each in now.parameters.items() if name != "self"}
    for place, (name, was) in enumerate(then.parameters.items()):
        if name not in new or new[name].kind != was.kind:
            return False
        if was.kind == was.POSITIONAL_OR_KEYWORD and list(new).index(name) != place:
            return False
        # The surface has an ellipsis for a default that is not plain data.
        if was.default not in (was.empty, ..., new[name].default):
            return False
    added = (each for name, each in new.items() if name not in then.parameters)
    return all(each.default is not each.empty or each.kind == each.VAR_KEYWORD for each in added)


def command_takes(now, then):
    """An argument may have become optional, and an option may have gained choices."""
    if len(now) != len(then):
        return False
    pairs = zip(now, then, strict=True)
    return all(new == f"{old}?" or set(old.split("|")) <= set(new.split("|")) for new, old in pairs)

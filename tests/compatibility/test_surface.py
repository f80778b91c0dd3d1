import re

import pytest

from compatibility.release import released_surface
from compatibility.surface import PACKAGES, PINNED, public_modules, settings, surface
from compatibility.widening import accepts, still_taken


def test_the_public_surface_is_the_pinned_one():
    pinned, current = set(PINNED.read_text().splitlines()), set(surface())
    broken = pinned - still_taken(pinned, current)
    assert not broken, "programs rely on these lines; they may only be widened"
    assert not current - pinned, "if users need these for good, pin them: see surface.py"


def test_every_released_line_is_still_pinned():
    assert not released_surface() - set(PINNED.read_text().splitlines())


@pytest.mark.parametrize(
    ("then", "wider", "broken"),
    [
        ("f(a)", "f(a=1)", ["g(a)", "f()", "f(b)", "f(*, a)", "f(a, b)", "f(a, *, b)", "f"]),
        ("f(a, b=1)", "f(a, b=1, c=2)", ["f(a, c=2, b=1)", "f(a, b=2)", "f(a, b)"]),
        ("f(*, a, b=())", "f(*, c=Ellipsis, b=(), a)", ["f(*, a)"]),
        ("f(a, **more)", "f(a, *, b=1, **more)", ["f(a, *, b=1)"]),
        ("cost --by day|node", "cost --by day|node|user", ["cost --by day", "cost --by"]),
        ("delete RUNS", "delete RUNS?", ["delete", "delete RUNS WHY"]),
    ],
)
def test_a_line_may_only_be_widened(then, wider, broken):
    assert accepts(wider, then)
    assert not accepts(then, wider)
    assert [now for now in broken if accepts(now, then)] == []


def test_the_reference_names_all_that_is_public():
    reference = (PACKAGES.parent / "docs/reference.md").read_text("utf-8")
    for module in public_modules():
        if names := getattr(module, "__all__", None):
            section = reference.partition(f"## `{module.__name__}`\n")[2].partition("\n## ")[0]
            assert set(names) <= set(re.findall(r"`@?(\w+)", section)), module.__name__
    assert settings() <= set(re.findall(r"`(\w+)`", reference))

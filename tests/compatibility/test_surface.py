import re

from compatibility.surface import PACKAGES, PINNED, public_modules, settings, surface


def test_the_public_surface_changes_only_on_purpose():
    pinned, current = set(PINNED.read_text().splitlines()), set(surface())
    assert not pinned - current, "if users gain by this, give the upgrade step in CHANGELOG.md"
    assert not current - pinned, "if users need these for good, pin them: see surface.py"


def test_the_reference_names_all_that_is_public():
    reference = (PACKAGES.parent / "docs/reference.md").read_text("utf-8")
    for module in public_modules():
        if names := getattr(module, "__all__", None):
            section = reference.partition(f"## `{module.__name__}`\n")[2].partition("\n## ")[0]
            assert set(names) <= set(re.findall(r"`@?(\w+)", section)), module.__name__
    assert settings() <= set(re.findall(r"`(\w+)`", reference))

import re

import pytest

from compatibility.surface import PACKAGES, PINNED, settings, surface

pytestmark = pytest.mark.slow


def test_the_public_surface_changes_only_on_purpose():
    pinned, current = set(PINNED.read_text().splitlines()), set(surface())
    assert not pinned - current, "if users gain by this, give the upgrade step in CHANGELOG.md"
    assert not current - pinned, "if users need these for good, pin them: see surface.py"


def test_the_manual_lists_every_setting():
    page = (PACKAGES.parent / "docs/recording.md").read_text("utf-8")
    assert settings() <= set(re.findall(r"`(\w+)", page))

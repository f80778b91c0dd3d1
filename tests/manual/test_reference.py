"""docs/reference.md is what the code says today."""

import importlib
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.slow

WRITER = Path(__file__).parents[2] / "docs/write_reference.py"
writer = SimpleNamespace(**runpy.run_path(str(WRITER)))


@pytest.fixture(scope="module")
def modules():
    return writer.public_modules()


def test_the_reference_is_current(modules):
    assert writer.REFERENCE.read_text("utf-8") == writer.page(modules), (
        "run `uv run python docs/write_reference.py`, and read the diff. "
        "If it breaks a user's program, give the upgrade step in CHANGELOG.md"
    )


def test_every_public_name_has_a_docstring(modules):
    things = [thing for module in modules for thing in writer.exports(module).values()]
    assert [thing.path for thing in things if not writer.summary(thing)] == []


def test_every_name_in_the_reference_can_be_imported(modules):
    for module in modules:
        imported = importlib.import_module(module.path)
        assert [name for name in writer.exports(module) if not hasattr(imported, name)] == []

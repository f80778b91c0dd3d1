import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_the_typescript_types_are_those_of_todays_structs():
    script = runpy.run_path(Path(__file__).parents[2] / "packages/core/viewer/write_types.py")
    assert script["TARGET"].read_text("utf-8") == script["typescript"](), "run write_types.py"

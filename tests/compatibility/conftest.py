import shutil

import pytest

from compatibility.release import extract, from_release


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The last release's manual and examples."""
    folder = tmp_path_factory.mktemp("release")
    extract("docs", folder / "docs")
    extract("examples", folder / "examples")
    (folder / "README.md").write_bytes(from_release("show", "README.md"))
    return folder


@pytest.fixture
def programs(release):
    for path in *release.glob("examples/*.py"), *release.glob("examples/shop/*.py"):
        shutil.copy(path, ".")

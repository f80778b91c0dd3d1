"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shutil
from pathlib import Path

import pytest

from manual.transcripts import BLOCK, Reader, shell, steady
from support.processes import run_program

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
CASES = ROOT / "examples/shop/cases.jsonl"
AS_A_TEST = "if __name__ == '__main__': raise SystemExit(pytest.main([__file__]))"


@pytest.fixture
def programs():
    for path in *ROOT.glob("examples/*.py"), *ROOT.glob("examples/shop/*.py"), CASES:
        shutil.copy(path, ".")


def examples(page):
    return re.findall(r"^```(python|sh runnable)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run_without_a_warning(page, programs):
    for language, example in examples(page):
        if language != "python":
            run = shell(example)
            assert run.returncode == 0, run.stdout + run.stderr
            assert all(line.startswith("spanloom: run ") for line in run.stderr.splitlines())
        elif "\ndef test_" in example:
            assert "1 passed" in run_program(f"{example}{AS_A_TEST}").stdout
        else:
            assert run_program(example).stderr == ""


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "\n```console" in p.read_text("utf-8")], ids=lambda page: page.name
)
def test_the_output_that_a_page_shows_is_real(page, programs):
    """With REWRITE_MANUAL=1, the page gets the output of this run."""
    reader, shown = Reader(), page.read_text("utf-8")
    real = BLOCK.sub(lambda found: f"```{found[1]}\n{reader.follow(*found.groups())}```", shown)
    assert not reader.has_failed(), real
    if os.environ.get("REWRITE_MANUAL"):
        page.write_text(real, "utf-8")
        return
    for (fence, was), (_, now) in zip(BLOCK.findall(shown), BLOCK.findall(real), strict=True):
        assert steady(now, "varies" in fence) == steady(was, "varies" in fence), now


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text("utf-8")
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert pages - set(re.findall(r"\]\(([^)#]*)", index)) == {"README.md"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]

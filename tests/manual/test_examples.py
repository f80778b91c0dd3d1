"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.processes import environment, run_program

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
AS_A_TEST = "if __name__ == '__main__': raise SystemExit(pytest.main([__file__]))"


def examples(page):
    return re.findall(r"^```(python|sh runnable)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run_without_a_warning(page):
    shutil.copy(ROOT / "examples/helpdesk.py", ".")
    for language, example in examples(page):
        if language != "python":
            path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
            run = subprocess.run(
                ["sh", "-ec", example], env=environment(PATH=path), capture_output=True, text=True
            )
            assert run.returncode == 0, run.stdout + run.stderr
            assert all(line.startswith("spanloom: run ") for line in run.stderr.splitlines())
        elif "\ndef test_" in example:
            assert "1 passed" in run_program(f"{example}{AS_A_TEST}").stdout
        else:
            assert run_program(example).stderr == ""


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

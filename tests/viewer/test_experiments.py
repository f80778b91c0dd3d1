"""From "answers got worse" to the fix, and a comparison as one file."""

import runpy
from pathlib import Path

import pytest
from playwright.sync_api import expect

from spanloom_evals import evaluate
from support.audit import assert_accessible
from support.browser import off_the_loop
from support.cli import cli, cli_json
from support.plain_runs import plain_run, put

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/worse_answers.py"
HOSTILE = "</script><img src=x onerror=alert(1)>"


def test_clicks_lead_from_the_first_screen_to_the_release_a_bad_run_and_its_fix(visit):
    off_the_loop(runpy.run_path(str(EXAMPLE))["fill"])
    page = visit()
    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.get_by_role("button", name="Last 14 days")).to_be_visible()
    page.go_back()

    release = page.locator(".releases tr", has_text="2.4.0")
    expect(release).to_contain_text("Tue")
    release.locator("a.scored").first.click()
    page.locator("tr[data-run] .what a").first.click()
    expect(page.locator(".scores")).to_contain_text("thumb false")
    question = page.locator(".summary dd").first.inner_text()
    wrong = page.locator(".summary dd").last.inner_text()
    expect(page.locator(".case-of-run")).to_contain_text("In the latest, read-policy: correct 1")
    assert_accessible(page)

    page.get_by_role("link", name="This run is a case in 3 experiments").click()
    expect(page.locator(".experiments label")).to_have_text(
        ["read-policy", "larger-model", "as-released"]
    )
    this_case = page.locator("td[data-title='This case']")
    expect(this_case).to_have_text(["correct 1", "correct 0", "correct 0"])
    expect(page).to_have_title("Experiments · Spanloom")
    assert_accessible(page)

    page.get_by_role("checkbox", name="read-policy").check()
    page.get_by_role("link", name="Compare with read-policy").last.click()
    expect(page).to_have_title("as-released → read-policy · Spanloom")
    score = cli_json("compare", "as-released", "read-policy")["scores"]["correct"]
    bounds = f"{score['low']:+.3g} to {score['high']:+.3g}"
    expect(page.locator("tbody tr").first).to_contain_text(f"{bounds}better")
    expect(page.locator(".case").first).to_contain_text("usual-3worse")
    expect(page.locator(".case").nth(1)).to_contain_text(question)
    assert_accessible(page)

    page.locator(".case", has_text=question).get_by_role("link", name="Answers and diff").click()
    expect(page.get_by_role("region", name="Old run")).to_contain_text(wrong)
    expect(page.get_by_role("region", name="New run")).not_to_contain_text(wrong)
    expect(page.locator("[data-change=added]", has_text="read_policy")).to_be_visible()
    page.get_by_role("link", name="Comparison").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    cli("compare", "as-released", "read-policy", "-o", "comparison.html")
    assert download.value.path().read_bytes() == Path("comparison.html").read_bytes()

    page.goto(f"{page.url.partition('#')[0]}#page=experiments&project=other")
    expect(page.locator("main")).to_contain_text("A comparison takes two experiments")


def test_the_example_has_help_and_fills_no_store_twice(monkeypatch, capsys):
    put("support.db", plain_run(1, project="helpdesk"))
    for arguments, said in (["--help"], "usage:"), ([], "support.db is filled already"):
        monkeypatch.setattr("sys.argv", [EXAMPLE.name, *arguments])
        with pytest.raises(SystemExit):
            runpy.run_path(str(EXAMPLE), run_name="__main__")
        assert said in "".join(capsys.readouterr())


def test_a_comparison_is_one_file_in_which_answers_and_diffs_open(page):
    def task(name, bad):
        return lambda number: f"{name} says {HOSTILE if number == bad else 'fine'}"

    def fine(output):
        return "fine" in output

    cases = [{"id": f"c{number:02}", "input": number} for number in range(25)]
    # The old side is the later one.
    for name, bad in ("after", 24), ("before", None):
        off_the_loop(lambda n, b: evaluate(task(n, b), cases, [fine], name=n), name, bad)
    done = cli("compare", "before", "after", "--max-drop=1%", "-o", "trace.html")
    assert (done.status, "Comparison failed" in done.out) == (1, True)
    refused = cli("compare", "before", "after", "-o", "spanloom.db")
    assert "is not an .html file" in refused.err

    page.goto(page.own_file)
    expect(page.locator(".case")).to_have_count(25)
    expect(page.locator(".comparison > .wrong")).to_contain_text("more than the 1% that is allowed")
    expect(page.locator(".case").first).to_contain_text(HOSTILE)
    assert_accessible(page)
    page.get_by_role("link", name="Answers and diff").first.click()
    expect(page.get_by_role("region", name="Old run")).to_contain_text("before says fine")
    expect(page.get_by_role("region", name="New run")).to_contain_text(f"after says {HOSTILE}")
    page.get_by_role("link", name="Comparison").click()
    expect(page.get_by_role("heading", name="Cases: 1 worse, 0 better, 24 same")).to_be_visible()

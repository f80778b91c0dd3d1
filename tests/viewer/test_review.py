"""Review: every run is shown once, and every key press scores the run that it was meant for."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

import spanloom
from spanloom._viewer import screens
from spanloom.stores import score_event
from support.audit import assert_accessible
from support.cli import cli, cli_json
from support.plain_runs import plain_run, put

pytestmark = pytest.mark.slow


def run_id(number):
    return f"{number:032x}"


def disliked(number, **more):
    run = plain_run(number, asked=f"Question {number}?", answered=f"Answer {number}.", **more)
    return [*run, score_event(run_id(number), "thumb", False)]


def scores(name):
    """By each run's number, the values that it was given under this name."""
    found = {
        int(run.id, 16): [score.value for score in run.scores if score.name == name]
        for run in spanloom.search_runs(limit=None)
    }
    return {number: values for number, values in found.items() if values}


def test_no_run_is_skipped_or_repeated_while_scores_and_new_runs_change_the_list(visit):
    """There are two pages, and each score takes its run off the list."""
    put(None, *(disliked(number, ms=1000 - number) for number in range(1, 206)))
    page = visit()
    held = []
    page.route("**/api/runs?*before=*", lambda route: held.append(route))
    page.goto(f"{page.url}#score=thumb%3Dfalse&sort=duration")
    page.get_by_role("link", name="Review these runs").click()
    expect(page.locator(".bubble")).to_have_text(["Question: Question 1?", "Answer: Answer 1."])
    page.get_by_label("Score", exact=True).last.fill("thumb")
    page.keyboard.press("Enter")

    page.keyboard.type("123" + "j" * 194)
    expect(page.locator(".tally")).to_contain_text("Run 198 of 200+ · 3 scored · 0 chosen")
    put(None, disliked(300, ms=2000))
    # The last two presses come before the page that has their runs.
    page.keyboard.type("45678")
    expect(page.locator(".tally")).to_contain_text("6 scored")
    held.pop().continue_()
    page.unroute("**/api/runs?*before=*")
    expect(page.locator(".bubble").last).to_contain_text("Answer 203.")

    expect(page.locator(".tally")).to_contain_text("Run 203 of 205 · 8 scored · 0 chosen")
    page.keyboard.press("o")
    page.get_by_role("link", name="Review", exact=True).click()
    page.reload()
    expect(page.locator(".bubble").last).to_contain_text("Answer 203.")
    # A key that is held down repeats.
    page.keyboard.down("9")
    page.keyboard.down("9")
    page.keyboard.up("9")
    page.keyboard.type("jj")
    expect(page.locator(".empty")).to_contain_text("1 more run matched")
    page.keyboard.press("y")
    expect(page.locator(".tally")).to_contain_text("No run was there for 1 key")
    page.keyboard.type("jyj")
    expect(page.locator(".empty")).to_have_text("That was the last of 206 runs.")
    expect(page.locator(".tally")).to_contain_text("10 scored · 0 chosen")

    given = {number: values[1:] for number, values in scores("thumb").items() if values[1:]}
    numbers = [1, 2, 3, 198, 199, 200, 201, 202, 203]
    assert given == {number: [key] for key, number in enumerate(numbers, 1)} | {300: [True]}


def test_a_failed_save_shows_until_it_is_stored_and_chosen_runs_become_cases(visit):
    runs = [disliked(number) for number in (1, 2, 3)]
    # A case is named after the beginning of its run's id.
    for number, events in enumerate(runs, 1):
        for event in events:
            event.run_id = str(number) * 32
    put(None, *runs)
    page = visit()
    page.expected = ("ERR_FAILED",)
    page.get_by_role("link", name="Review", exact=True).click()
    expect(page.locator(".bubble").last).to_contain_text("Answer 3.")
    expect(page).to_have_title("Review · Spanloom")

    page.route("**/api/scores?", lambda route: route.abort())
    failed = page.locator(".failed-saves")
    page.keyboard.type("yk")
    failed.get_by_role("button", name="Discard").click()
    expect(failed).to_have_count(0)
    expect(page.locator(".scores")).to_contain_text("reviewed true (not saved)")
    page.keyboard.type("xcnot yet, 2 days <b>\nnyx")
    expect(failed).to_contain_text("Not saved: 2 scores.")
    expect(page.locator(".tally")).to_contain_text("0 scored · 2 not saved · 2 chosen")
    page.keyboard.press("k")
    expect(page.locator(".scores")).to_contain_text("reviewed true (not saved)")
    assert_accessible(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the chosen as cases").click()
    cli("cases", "add", "cases.jsonl", "3" * 32, "1" * 32)
    assert download.value.path().read_bytes() == Path("cases.jsonl").read_bytes() != b""

    # The reader's second thought replaces the score that failed.
    page.unroute("**/api/scores?")
    page.keyboard.press("n")
    expect(page.locator(".tally")).to_contain_text("1 scored · 1 not saved")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("link", name="Runs", exact=True).click()
    page.reload()
    expect(failed).to_contain_text("Not saved: 1 score.")
    with page.expect_response("**/api/scores?"):
        failed.get_by_role("button", name="Try again").click()
    expect(failed).to_have_count(0)
    assert scores("reviewed") == {int("3" * 32, 16): [False], int("2" * 32, 16): [False]}
    assert spanloom.get_run("3333").scores[-1].comment == "not yet, 2 days <b>"

    # A run that could not be shown takes no score.
    page.route("**/screens/review?*", lambda route: route.abort())
    page.get_by_role("link", name="Review", exact=True).click()
    expect(page.locator(".reviewed")).to_have_text("The server does not answer.")
    page.keyboard.type("yy")
    tally = page.locator(".tally")
    expect(tally).to_contain_text("Run 1 of 3 · 0 scored · 0 chosen · No run was there for 2 keys")


def test_a_reader_scores_with_a_write_key_and_a_missing_plugin_is_not_offered(visit, monkeypatch):
    monkeypatch.setattr(screens, "extensions", lambda adapter: [])
    put(None, disliked(1), disliked(2))
    key = cli_json("keys", "create", "--project=shop", "--role=read")["key"]
    page = visit(auth=True)
    page.expected = ("401", "403", "404")
    page.locator("input[type=password]").fill(key)
    with page.expect_response("**/screens/offered?"):
        page.keyboard.press("Enter")
    page.get_by_role("link", name="Review", exact=True).click()
    expect(page.locator(".scoring")).to_contain_text("Your key may only read")
    expect(page.locator(".bubble").last).to_contain_text("Answer 2.")
    page.keyboard.type("yn5j")
    expect(page.locator(".tally")).to_have_text("Run 2 of 2 · 0 scored · 0 chosen")
    assert scores("reviewed") == {}

    def give_write_key(project):
        write_key = cli_json("keys", "create", f"--project={project}")["key"]
        page.get_by_label("add a write key").fill(write_key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="True y")).to_be_visible()
        return write_key

    give_write_key("other")
    page.get_by_role("button", name="Status").click()
    expect(page.locator(".panel :focus")).to_be_visible()
    page.keyboard.type("y")
    page.keyboard.press("Escape")
    page.keyboard.type("n")
    expect(page.locator(".failed-saves")).to_contain_text("Not saved: 1 score.")
    write_key = give_write_key("shop")
    with page.expect_response("**/api/scores?"):
        page.get_by_role("button", name="Try again").click()
    assert scores("reviewed") == {1: [False]}
    assert write_key not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    assert_accessible(page)

    page.goto(f"{page.url.partition('#')[0]}#page=experiments")
    expect(page.get_by_role("heading", name="Experiments need spanloom-evals")).to_be_visible()
    expect(page.locator(".screens a")).to_have_text(["Runs", "Overview", "Sessions", "Review"])


def test_a_running_run_has_no_answer_yet_and_an_outage_hides_nothing(visit):
    with spanloom.span("busy"):
        spanloom.flush()
        page = visit()
        page.expected = ("ERR_FAILED",)
        page.get_by_role("link", name="Review", exact=True).click()
        expect(page.locator(".bubble").last).to_contain_text("No answer yet.")

        page.route("**/api/**", lambda route: route.abort())
        page.keyboard.type("y")
        failed = page.locator(".failed-saves").bounding_box()
        assert page.locator(".outage").bounding_box()["y"] >= failed["y"] + failed["height"]

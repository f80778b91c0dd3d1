"""Sessions as conversations, and scores on a run's page."""

import random
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import spanloom
from support import stories
from support.browser import off_the_loop
from support.cli import cli, cli_json
from support.plain_runs import plain_run, put

pytestmark = pytest.mark.slow


def two_projects(uri=None):
    put(
        uri,
        plain_run(1, session_id="s  1", asked="Where is it?", answered="<b>Here</b>", usd=0.25),
        plain_run(2, session_id="s  1", asked="And now?", status="error", usd=0.5),
        plain_run(3, session_id="s  1", asked="My balance?", answered="Low", project="bank"),
    )


def expect_the_conversation(page):
    said = ["Where is it?", "<b>Here</b>", "And now?", re.compile("KeyError: id")]
    expect(page.locator(".bubble bdi")).to_have_text(said)
    expect(page.locator(".receipt b")).to_have_text(["$0.25", "$0.50"])
    expect(page.locator(".metrics")).to_contain_text("$0.75")


def test_a_session_reads_as_a_conversation_and_its_runs_lead_back(visit, shared_uri):
    two_projects(shared_uri)
    page = visit(shared_uri)
    page.get_by_role("link", name="Sessions").click()
    expect(page.locator("td.project")).to_have_text(["bank", "shop"])
    page.locator("tbody .what a").last.click()
    expect_the_conversation(page)
    page.get_by_role("link", name="run 2").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("run 2")
    page.goto(f"{page.url.partition('#')[0]}#run={1:032x}")
    page.get_by_role("link", name="Session s 1").click()
    expect_the_conversation(page)


def test_a_filtered_session_shows_its_match_and_opens_there(visit):
    turns = {n: {"asked": f"Question {n}", "user_id": "bob"} for n in range(1, 131)}
    turns[20] = {"asked": "Where is my parcel?", "user_id": "ann", "tags": ["late"]}
    turns[3]["tags"] = ["late"]
    put(None, *(plain_run(n, session_id="long", **fields) for n, fields in turns.items()))
    page = visit()

    def turn(number):
        return page.get_by_label(f"Turn {number}", exact=True)

    for filters in "q=parcel", "tag=late":
        page.goto(f"{page.url.partition('#')[0]}#page=sessions&{filters}")
        expect(page.locator("td.what")).to_contain_text("Where is my parcel?")
        expect(page.locator("td.user")).to_have_text("ann")
        page.get_by_role("link", name="long").click()
        expect(turn(20)).to_be_in_viewport()
        expect(turn(20)).to_contain_text("matches the filters")
        expect(page.get_by_role("heading", level=1)).to_be_in_viewport()
    expect(page).to_have_url(re.compile("turns=10-59"))
    put(None, plain_run(131, session_id="long", tags=["late"]))
    expect(page.locator(".metrics")).to_contain_text("Turns131")
    expect(turn(20)).to_be_in_viewport()
    for side, kept, added in ("later", 59, 109), ("earlier", 10, 1):
        more = page.get_by_role("button", name=f"{side} turns")
        more.scroll_into_view_if_needed()
        top = turn(kept).bounding_box()["y"]
        more.click()
        expect(turn(added)).to_be_attached()
        assert turn(kept).bounding_box()["y"] == pytest.approx(top, abs=1)
    page.get_by_role("button", name="Go to turn 3").click()
    expect(turn(3)).to_be_in_viewport()
    assert page.locator("html").evaluate("e => e.scrollHeight <= e.clientHeight")
    page.get_by_role("link", name="run 100").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("run 100")
    page.locator(".back").click()
    expect(turn(100)).to_be_in_viewport()
    page.goto(f"{page.url.partition('#')[0]}#open=long")
    expect(turn(131)).to_be_in_viewport()


def test_a_session_with_a_very_long_id_opens(visit, shared_uri):
    long = random.Random(0).randbytes(3000).hex()
    put(shared_uri, plain_run(1, session_id=long, user_id=long, asked="Hello?", answered="Hi"))
    page = visit(shared_uri)
    assert len(spanloom.search_runs(user_id=long, uri=page.url.partition("/#")[0])) == 1
    page.get_by_role("link", name="Sessions").click()
    page.locator("tbody .what a").click()
    expect(page.locator(".bubble bdi")).to_have_text(["Hello?", "Hi"])


def test_a_pause_and_its_reply_are_one_turn(visit, provider):
    off_the_loop(stories.pause_and_resume, provider)
    page = visit()
    page.goto(f"{page.url}#open=harbour")
    lines = ["Question: Is a tidal", "Pause: ", "yes", "Answer: Yes: it pays back"]
    expect(page.locator(".bubble")).to_contain_text(lines)
    expect(page.locator(".receipt b")).to_have_text("$0.02179")


def test_view_writes_a_session_as_one_page(page):
    two_projects()
    assert "bank, shop each have a session" in cli("view", "--session=s  1").err
    assert "there is no session s2" in cli("view", "--session=s2").err
    assert "not both" in cli("view", "0001", "--session=s2").err
    assert "with --session" in cli("view", "--project=shop").err
    assert cli("view", "--session=s  1", "--project=shop", "--no-content").status == 0
    assert not re.search("Where is it|Here<|And now", Path("trace.html").read_text("utf-8"))
    spanloom.score(f"{1:032x}", "thumb", True)
    assert len(cli_json("view", "--session=s  1", "--project=shop")["runs"]) == 2
    page.goto(page.own_file)
    expect_the_conversation(page)
    page.get_by_role("link", name="run 1").click()
    expect(page.get_by_label("Scores")).to_have_text("thumb true")
    page.get_by_role("link", name="Session").click()
    expect_the_conversation(page)


def add_score(page, **fields):
    if not page.get_by_label("New score").is_visible():
        page.get_by_role("button", name="Add a score").click()
    for name, text in fields.items():
        page.locator(f".new-score [name={name}]").fill(text)
    page.get_by_role("button", name="Save").click()


def test_a_runs_page_takes_a_score_from_a_key_that_may_write(visit, shared_uri):
    put(shared_uri, plain_run(1))
    keys = {
        role: cli_json("keys", "create", "--project=shop", f"--role={role}", "--uri", shared_uri)
        for role in ("read", "write")
    }
    page = visit(shared_uri, auth=True)
    page.expected = ("400", "401", "403")
    page.get_by_label("Key").fill(keys["read"]["key"])
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("link", name="run 1").click()
    for name, key, cause in (
        ("thumb", "wrong", "unknown or revoked"),
        ("thumb", keys["read"]["key"], "This is a read key"),
        ("a<b", keys["write"]["key"], "without <, = or >"),
    ):
        add_score(page, name=name, value="False", comment="Too <i>slow", key=key)
        expect(page.get_by_role("alert")).to_contain_text(cause)
    add_score(page, name="thumb")
    expect(page.get_by_label("Scores")).to_have_text("thumb false “Too <i>slow”")
    add_score(page, value="true")
    scores = page.get_by_label("Scores").get_by_role("listitem")
    expect(scores).to_contain_text(["false (replaced)", "thumb true"])
    page.get_by_role("treeitem").filter(has_text="look").click()
    page.get_by_role("button", name="Add a score").click()
    page.get_by_label("Only for look").check()
    add_score(page, name="fit", value=".5")
    expect(scores.last).to_have_text("fit 0.5 on look")
    stored = spanloom.get_run(f"{1:032x}", uri=shared_uri).scores
    assert [(s.value, s.span_id) for s in stored] == [(False, None), (True, None), (0.5, "c" * 16)]

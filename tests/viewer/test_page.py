"""The file itself: what it holds, and what it may do."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

import spanloom
from spanloom_langgraph_cost import Trace
from support import stories
from support.apps.looping import ask, asks_for
from support.browser import off_the_loop
from support.cli import cli, cli_json
from support.plain_runs import plain_run, put

pytestmark = pytest.mark.slow

HOSTILE = "</script></title><!--<img src=x onerror=alert(1)>{script}\"'"


def test_trace_text_stays_text_in_every_view(page, show):
    [run] = show(stories.everywhere, text=HOSTILE)
    assert page.title() == f"{HOSTILE} {run.id[:8]} · Spanloom"
    for view in "tree", "lanes", "graph", "cost":
        for span in run.spans:
            page.goto(f"{page.own_file}#view={view}&span={span.id}")
            expect(page.locator(".inspector")).to_contain_text(HOSTILE)
            expect(page.locator("img")).to_have_count(0)
    links = page.locator("a").evaluate_all("all => all.map(a => a.getAttribute('href'))")
    assert {link.partition("#")[0] for link in links} == {page.own_file}


def test_the_policy_stops_requests_and_injected_markup(page, show, provider):
    show(stories.handoff)
    asked = len(provider.requests)
    post = "url => fetch(url, {method: 'POST', body: '{}'}).catch(error => error.name)"
    assert page.evaluate(post, f"{provider.url}/v1/responses") == "TypeError"
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")
    assert len(provider.requests) == asked
    assert "Content Security Policy" in page.problems[0]
    page.problems.clear()


def test_no_content_leaves_out_prompts_and_results(page, provider):
    off_the_loop(stories.pause_and_resume, provider)
    assert "holds the prompts" in cli("view", "last").out
    assert "tidal turbine" in Path("trace.html").read_text("utf-8")
    assert "no prompts" in cli("view", "last", "--no-content").out
    written = Path("trace.html").read_text("utf-8")
    assert [s for s in ("tidal", "nine years", "archive did not") if s in written] == []
    page.goto(page.own_file)
    expect(page.locator("footer")).to_contain_text("left out")
    expect(page.locator(".metrics dd").last).to_have_text("$0.02179")


def test_no_content_keeps_the_figures_of_a_finding(page, provider):
    asks_for(provider, ["zeppelin"] * 4)
    spanloom.autolog()
    off_the_loop(ask, "langgraph", provider)
    cli("view", "last", "--no-content")
    assert "zeppelin" not in Path("trace.html").read_text("utf-8")
    page.goto(f"{page.own_file}#run={spanloom.get_run('last').id[:8]}")
    expect(page.locator(".findings summary")).to_have_text(
        "loop lookup: 4 times. The 4 model calls behind them cost $0.009."
    )


def test_view_takes_either_end_of_a_story_or_a_whole_file(provider):
    ids = [run.id for run in off_the_loop(stories.pause_and_resume, provider)]
    spanloom.log_event("unrelated")
    assert [cli_json("view", each)["runs"] for each in ids] == [ids, ids]
    cli("export", "-o", "all.jsonl")
    assert len(cli_json("view", "all.jsonl", "-o", "all.html")["runs"]) == 3
    assert "is not an .html file" in cli("view", "last", "-o", "all.jsonl").err
    assert "cannot write" in cli("view", "last", "-o", "absent/trace.html").err


def test_a_page_is_for_its_owner_alone_even_in_place_of_an_older_one():
    put(None, plain_run(1, asked="A secret"), plain_run(2))
    Path("old.html").touch()
    Path("old.html").chmod(0o644)
    for name in "new.html", "old.html":
        assert cli("view", "-o", name).status == 0
    assert cli("diff", f"{1:032x}", "last", "-o", "diff.html").status == 0
    assert [path.stat().st_mode & 0o777 for path in Path().glob("*.html")] == [0o600] * 3


def test_open_hands_the_file_to_a_browser(monkeypatch):
    monkeypatch.setattr("webbrowser.open", (opened := []).append)
    spanloom.log_event("hello")
    assert "found no browser" in cli("view", "--open").err
    assert opened == [Path("trace.html").absolute().as_uri()]


def test_render_html_takes_a_trace_and_names_a_wrong_argument():
    spanloom.log_event("hello")
    run = spanloom.get_run("last")
    assert spanloom.render_html(Trace(run)) == spanloom.render_html(run)
    with pytest.raises(spanloom.SettingError, match=r"get_run\(summary.id\)"):
        spanloom.render_html(spanloom.search_runs())

"""The viewer over a server."""

import contextlib
import json
import subprocess
from pathlib import Path

import httpx
import pytest
from axe_playwright_python.sync_playwright import Axe
from msgspec import structs
from playwright.sync_api import expect

import spanloom
from spanloom.stores import score_event
from support import stories
from support.browser import off_the_loop, watched_page
from support.cli import cli, cli_json
from support.plain_runs import plain_run, put
from support.processes import command, environment
from support.server import ServerProcess, serving_store

pytestmark = pytest.mark.slow


def test_a_run_of_another_process_appears_ticks_and_ends(visit, shared_uri):
    page = visit(shared_uri)
    expect(page.locator("pre")).to_contain_text(f'set_tracking_uri("{page.url.rstrip("/")}")')
    program = """
        import sys, spanloom
        with spanloom.start_run("slow job", input="Ready?"), spanloom.span("wait", kind="tool"):
            sys.stdin.read()
    """
    env = environment(SPANLOOM_TRACKING_URI=shared_uri)
    with subprocess.Popen(command(program), stdin=subprocess.PIPE, env=env) as app:
        page.get_by_role("link", name="slow job").click()
        time = page.get_by_role("treeitem").filter(has_text="wait").locator(".number").first
        expect(time).not_to_have_text(time.inner_text())
        expect(page.locator(".bar.open")).to_have_count(2)
        app.stdin.close()
        expect(page.locator(".top .status")).to_contain_text("ok")


def test_every_screen_stays_current_and_outlives_a_restart(browser, shared_uri):
    put(shared_uri, plain_run(1, session_id="s1"))
    costs = {
        "": ".total",
        "page=overview": ".figure >> nth=0",
        "page=sessions": "td.cost",
        "open=s1": ".metrics",
        f"run={1:032x}": ".metrics",
    }
    with ServerProcess("--uri", shared_uri) as server, contextlib.ExitStack() as stack:
        pages = [stack.enter_context(watched_page(browser, lambda to: to.startswith(server.url)))]
        pages += [pages[0].context.new_page() for _ in range(len(costs) - 1)]
        pages[0].expected = ("net::ERR_", "401")
        for page, (at, cost) in zip(pages, costs.items(), strict=True):
            page.goto(f"{server.address}&{at}")
            expect(page.locator(cost)).to_contain_text("$0.01")
        server.kill()
        for page, cost in zip(pages, costs.values(), strict=True):
            expect(page.get_by_role("alert")).to_contain_text("does not answer")
            expect(page.locator(cost)).to_contain_text("$0.01")
        [_, call, _] = plain_run(1, usd=0.06)
        call.span.id = "d" * 16
        put(shared_uri, [call])
        # The new start has a new token, and opens a tab with it.
        pages[0].context.new_page().goto(server.start().address)
        for page, cost in zip(pages, costs.values(), strict=True):
            expect(page.locator(cost)).to_contain_text("$0.07")
            expect(page.get_by_role("alert")).to_have_count(0)


def test_every_screen_passes_an_accessibility_audit(visit):
    put(None, plain_run(1, session_id="s1", status="error", user_id="ann", asked="Why?"))
    page = visit()
    for link, shown in (
        ("Runs", ".list"),
        ("Overview", ".bars"),
        ("Sessions", ".list"),
        ("s1", "h2"),
    ):
        page.get_by_role("link", name=link, exact=True).click()
        page.wait_for_selector(f".sheet[aria-busy=false] {shown}")
        audit = Axe().run(page, options={"preload": False, "resultTypes": ["violations"]})
        assert audit.violations_count == 0, audit.generate_report()


def test_long_names_leave_a_run_and_a_diff_in_sight(visit):
    long = "L" * 400
    put(None, *(plain_run(n, name=long, user_id=long, session_id=long) for n in (1, 2)))
    page = visit()
    page.set_viewport_size({"width": 400, "height": 800})
    page.goto(f"{page.url}#run={1:032x}")
    expect(page.get_by_role("button", name="Add a score")).to_be_in_viewport()
    page.get_by_role("button", name=f"Inspect {long[:20]}").click()
    expect(page.locator(".inspector dt").first).to_be_in_viewport()
    page.goto(f"{page.url}&against={2:032x}")
    expect(page.get_by_role("heading", name="Diff")).to_be_visible()
    assert page.evaluate("document.body.scrollWidth") == 400


def test_a_run_s_page_by_its_short_id(visit):
    trial = {"experiment": "short prompt", "case": "7"}
    lost = plain_run(1, status="lost", release="v2", metadata=trial)
    lost[2].span.status = "lost"
    with spanloom.start_run("paid"), spanloom.span("search", kind="tool") as span:
        span.set_usage(cost_usd=0.02)
    paid = spanloom.get_run("last")
    put(None, lost, *map(plain_run, range(2, 60)))
    page = visit()
    page.expected = ("404",)
    site = page.url.partition("#")[0]
    page.get_by_role("link", name="Next").wait_for()
    page.get_by_role("button", name="Skip to the list's pages").press("Enter")
    expect(page.get_by_role("link", name="Next")).to_be_focused()

    page.goto(f"{site}#run={paid.id[:8].upper()}")
    expect(page).to_have_title(f"paid {paid.id[:8]} · Spanloom")
    expect(page.get_by_role("treeitem").locator(".own")).to_have_text(["$0.02"])
    page.get_by_role("button", name="Add a score").click()
    page.get_by_label("Name").fill("size")
    page.get_by_label("Value").fill("1234")
    page.keyboard.press("Enter")
    expect(page.locator(".scores li")).to_have_text("size 1234")
    page.goto(f"{site}#run=0000000000")
    expect(page.get_by_role("status")).to_contain_text("Several runs begin with 0000000000")

    page.goto(f"{site}#run={1:032x}")
    costs = page.get_by_role("treeitem").locator(".number:nth-child(3)")
    expect(costs).to_have_text(["at least $0.01", "$0.01", ""])
    experiment = page.get_by_role("link", name="Experiment short prompt, case 7")
    expect(experiment).to_have_attribute("href", f"{site}#page=experiments&experiment=short+prompt")
    release = page.get_by_role("link", name="Release v2")
    expect(release).to_have_attribute("href", f"{site}#release=v2")


def test_a_diff_shows_both_answers_keeps_its_sides_and_leads_to_the_runs(visit):
    first = plain_run(1, asked="When?", answered="Never.")
    second = plain_run(2, asked="When?", answered="On Friday.", usd=0.05)
    for run in first, second:
        tools = (structs.replace(run[2].span, id=f"{n:016x}") for n in range(1, 31))
        run += [structs.replace(run[2], span=tool) for tool in tools]
    put(None, first, second)
    page = visit()
    answers = page.locator(".side dd")
    for name in "run 2", "run 1":
        page.get_by_role("row").filter(has_text=name).get_by_role("checkbox").check()
    page.get_by_role("button", name="Compare").click()
    expect(answers).to_have_text(["Never.", "On Friday."])
    page.get_by_role("link", name="Swap old and new").click()
    expect(answers).to_have_text(["On Friday.", "Never."])
    assert page.url.endswith(f"run={1:032x}&against={2:032x}")
    audit = Axe().run(page, options={"preload": False, "resultTypes": ["violations"]})
    assert audit.violations_count == 0, audit.generate_report()

    steps = page.locator(".step bdi")
    folded = steps.count()
    page.get_by_role("button", name="more steps like those above").click()
    expect(steps).to_have_count(33)
    assert folded < 6
    page.get_by_label("Only steps that differ").check()
    expect(steps).to_have_text(["run 2 → run 1", "m"])
    page.get_by_role("row").filter(has_text="$0.05 → $0.01").last.get_by_text("open old").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("run 2")
    expect(page.locator(".inspector h2")).to_have_text("m")


def test_a_poll_brings_only_what_has_changed():
    run = plain_run(1, asked="«},{» and ünïcode")
    tools = (structs.replace(run[2].span, id=f"{n:016x}", input=n) for n in range(1, 2001))
    events = [structs.replace(run[2], span=tool) for tool in tools]
    put("server.db", run, events[:-1])
    with serving_store() as url, httpx.Client(base_url=f"{url}/api/ui/stories") as api:
        path = f"{1:032x}/update"
        first = api.get(path)
        held = dict(first.json()["pieces"])
        known = {"stamp": first.json()["stamp"], "pieces": " ".join(held)}
        assert api.get(path, params=known).json()["pieces"] is None
        put("server.db", events[-1:])
        second = api.get(path, params=known)
        text = "".join(text or held[name] for name, text in second.json()["pieces"])
        assert text == api.get(f"{1:032x}").text
    assert len(json.loads(text)["spans"]) == 2003
    assert len(second.content) < len(first.content) / 2


def test_download_and_delete(visit, provider):
    off_the_loop(stories.pause_and_resume, provider)
    page = visit()
    page.get_by_role("link", name="research_report").first.click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename.endswith(".html")
    assert "connect-src 'none'" in Path(download.value.path()).read_text("utf-8")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No runs yet")).to_be_visible()


def test_a_key_sees_no_other_project_on_any_screen(shared_uri):
    def run(number, project, word):
        labels = dict.fromkeys(["name", "model", "tool", "user_id", "asked"], word)
        labels |= {"tags": [word], "metadata": {word: 1}, "session_id": "s1", "status": "error"}
        score = score_event(f"{number:032x}", word, 1)
        return [*plain_run(number, project=project, **labels), score]

    put(shared_uri, run(1, "shop", "ours"), run(2, "bank", "theirs"))
    key = cli_json("keys", "create", "--project=shop", "--role=read", "--uri", shared_uri)["key"]
    names = "user", "tag", "meta", "model", "tool", "score"
    screens = ["runs", "sessions", "session?session_id=s1", "overview", "overview?by=user"]
    screens += [f"choices?of={name}" for name in names]
    ours, theirs = f"{1:032x}", f"{2:032x}"
    with (
        serving_store(shared_uri, auth=True) as url,
        httpx.Client(base_url=f"{url}/api/ui", headers={"Authorization": f"Bearer {key}"}) as api,
    ):
        for screen in screens:
            answer = api.get(f"screens/{screen}").text
            assert ("ours" in answer, "theirs" in answer) == (True, False), screen
        assert api.get("screens/total?project=bank").status_code == 403
        assert api.get('screens/total?trait=besides=["project","shop"]').json()["runs"] == 0
        for path in "", "/update", "/html", f"/diff?against={ours}":
            assert api.get(f"stories/{theirs}{path}").status_code == 404
        assert api.get(f"stories/{ours}/diff?against={theirs}").status_code == 404
        # Both ids begin so, but for this key only one run does.
        assert api.get(f"stories/{ours[:8]}").json()["headline"]["run_ids"] == [ours]


def test_signing_in_and_out(visit, shared_uri):
    put(shared_uri, plain_run(1), plain_run(2, project="bank"))
    reader, writer = (
        cli_json("keys", "create", "--project=shop", f"--role={role}", "--uri", shared_uri)
        for role in ("read", "write")
    )
    page = visit(shared_uri, auth=True)
    page.expected = ("401", "403")

    def sign_in(key):
        page.get_by_label("Key").fill(key)
        page.get_by_role("button", name="Sign in").click()

    for key, cause in ("wröng", "unknown or revoked"), (writer["key"], "may only write"):
        sign_in(key)
        expect(page.get_by_role("alert")).to_contain_text(cause)
    sign_in(f" {reader['key']} ")
    expect(page.locator("tbody .what a")).to_have_text(["run 1"])
    assert page.context.cookies() == []
    page.get_by_role("button", name="Sign out").click()
    sign_in(reader["key"])
    page.get_by_role("link", name="run 1").click()
    expect(page.locator(".actions > *")).to_have_text(["Compare", "Download"])
    cli("keys", "revoke", reader["id"], "--uri", shared_uri)
    expect(page.get_by_role("alert")).to_contain_text("revoked")

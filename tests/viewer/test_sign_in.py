"""Signing in with the token that `spanloom ui` prints."""

import contextlib
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from support.browser import watched_page
from support.cli import cli_json
from support.plain_runs import plain_run, put
from support.server import ServerProcess, serving_store, serving_with_token

pytestmark = pytest.mark.slow

ROWS = "tbody .what a"


@pytest.fixture
def page(browser):
    with watched_page(browser, lambda url: url.startswith(("http://127.0.0.1:", "file:"))) as page:
        page.expected = ("401", "net::ERR_")
        yield page


@pytest.fixture
def token():
    put("server.db", plain_run(1))
    with serving_with_token() as served:
        yield served


def address_of(token):
    return f"{token.url}/#token={token.secret}"


def test_the_page_that_is_opened_signs_in_and_leaves_the_token_in_no_address(page):
    put("server.db", plain_run(1))
    requests = []
    page.on("request", lambda request: requests.append(request))
    with ServerProcess("--uri=server.db") as server:
        page.goto(next(Path("state").glob("*.html")).absolute().as_uri(), wait_until="commit")
        page.get_by_role("link", name="run 1").click()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        assert "run 1" in Path(download.value.path()).read_text("utf-8")
        history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")
        sent = [(each.url.partition("#")[0], each.headers.get("referer")) for each in requests]
    assert server.token not in str([entry["url"] for entry in history["entries"]])
    assert server.token not in str(sent)
    assert page.context.cookies() == []


def test_a_newcomer_is_told_where_the_token_is_and_keeps_their_link(page, token):
    def sign_in(text):
        page.get_by_label("Token").fill(text)
        page.get_by_role("button", name="Sign in").click()

    page.goto(f"{token.url}/#run={1:032x}")
    expect(page.locator("main")).to_contain_text("Look in the terminal where spanloom ui runs")
    audit = Axe().run(page, options={"preload": False, "resultTypes": ["violations"]})
    assert audit.violations_count == 0, audit.generate_report()
    sign_in("wröng")
    expect(page.get_by_role("alert")).to_contain_text("not the server's token")
    sign_in(f" {address_of(token)} ")
    expect(page.get_by_role("heading", name="run 1").first).to_be_visible()
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert token.secret not in page.evaluate("JSON.stringify(localStorage)")


def test_a_tab_that_waits_follows_another_and_an_old_address_signs_neither_out(page, token):
    page.goto(f"{token.url}/#token=old")
    expect(page.get_by_role("alert")).to_contain_text("new one after every restart")
    other = page.context.new_page()
    other.goto(address_of(token))
    expect(page.locator(ROWS)).to_have_text(["run 1"])
    third = page.context.new_page()
    third.goto(f"{token.url}/#token=old&sort=cost")
    expect(third.locator(ROWS)).to_have_text(["run 1"])
    assert third.url == f"{token.url}/#sort=cost"


def test_a_tab_never_asks_with_a_key_that_it_does_not_name(page):
    put("server.db", plain_run(1), plain_run(2, project="bank"))
    shop, bank = (
        cli_json("keys", "create", f"--project={project}", "--role=read", "--uri=server.db")["key"]
        for project in ("shop", "bank")
    )
    with serving_store(auth=True) as url:
        page.goto(f"{url}/#token={shop}")
        expect(page.locator(".actions")).to_contain_text("shop")
        # A tab is not told of its own change, as one that is frozen is not told of another's.
        page.evaluate("key => localStorage.setItem('spanloom secret /', key)", bank)
        with page.expect_request("**/screens/runs?*sort=cost*") as sorting:
            page.get_by_role("button", name="Cost").click()
        assert sorting.value.headers["authorization"] == f"Bearer {shop}"
        other = page.context.new_page()
        for key, project, run in (shop, "shop", "run 1"), (bank, "bank", "run 2"):
            other.goto("about:blank")
            other.goto(f"{url}/#token={key}")
            for tab in other, page:
                expect(tab.locator(ROWS)).to_have_text([run])
                expect(tab.locator(".actions")).to_contain_text(project)


def test_two_servers_on_one_host_keep_their_own_sign_ins(page):
    credentials = set()

    def note(request):
        if "/api/" in request.url:
            credentials.add((request.url.partition("/api/")[0], request.headers["authorization"]))

    page.on("request", note)
    with contextlib.ExitStack() as stack:
        tokens = {}
        for number in 1, 2:
            put(f"{number}.db", plain_run(number))
            tokens[number] = stack.enter_context(serving_with_token(f"{number}.db"))
            page.goto(address_of(tokens[number]))
            page.wait_for_selector(ROWS)
        for number, token in tokens.items():
            page.goto(token.url)
            expect(page.locator(ROWS)).to_have_text([f"run {number}"])
    assert credentials == {(each.url, f"Bearer {each.secret}") for each in tokens.values()}

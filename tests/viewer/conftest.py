import contextlib
from pathlib import Path

import pytest
from playwright.sync_api import expect

import spanloom
from support.browser import chromium, off_the_loop, watched_page
from support.server import serving_store

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    own_file = Path("trace.html").absolute().as_uri()
    with watched_page(browser, lambda url: url.partition("#")[0] == own_file) as opened:
        opened.own_file = own_file
        yield opened


@pytest.fixture
def show(page, provider):
    """Record a story, and open its page at an address. Returns the runs."""

    def show(story, at="", **options):
        runs = off_the_loop(lambda: story(provider, **options))
        Path("trace.html").write_text(spanloom.render_html(runs), "utf-8")
        page.goto(f"{page.own_file}#{at}")
        page.wait_for_selector("main")
        return runs

    return show


@pytest.fixture
def visit(browser):
    with contextlib.ExitStack() as stack:

        def visit(uri="spanloom.db", timezone_id="UTC", **options):
            spanloom.flush()
            url = stack.enter_context(serving_store(uri, **options))
            watched = watched_page(browser, lambda to: to.startswith(url), timezone_id=timezone_id)
            page = stack.enter_context(watched)
            # A page's first route takes effect a moment late, and a test's own must not.
            page.route("**/no-such-address", lambda route: route.abort())
            page.goto(url)
            return page

        yield visit

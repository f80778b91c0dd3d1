"""The installed Chromium, driven by Playwright."""

import contextlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import sync_playwright

from support.processes import needs

# The first is the same engine without a window's toolbars, which take longer than a test's page.
PROGRAMS = ("chromium-headless-shell", "chromium", "google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextlib.contextmanager
def chromium():
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, PROGRAMS)), None)
    needs(path, "Chromium, on the PATH or named in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@contextlib.contextmanager
def watched_page(browser, allowed, **options):
    """A page that fails on any console error, and on a request whose URL is not `allowed`.

    A test that causes errors puts parts of their texts in the page's `expected`.
    """
    options = {"viewport": {"width": 1366, "height": 768}, "timezone_id": "UTC"} | options
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
    page, problems = context.new_page(), []
    page.set_default_timeout(15_000)
    page.on("console", lambda m: m.type in ("error", "warning") and problems.append(m.text))
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("request", lambda request: allowed(request.url) or problems.append(request.url))
    page.problems, page.expected = problems, ()
    try:
        yield page
    finally:
        context.close()
    assert [each for each in problems if not any(part in each for part in page.expected)] == []


def off_the_loop(work, *arguments):
    """Playwright keeps an event loop running on this thread, where no agent can then run."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work, *arguments).result()

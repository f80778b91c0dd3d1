"""How soon each screen of the live viewer is drawn, on a store of a million spans.

Given a URI, it reads that store. Otherwise it fills a SQLite store, which takes some minutes.
"""

import statistics
import sys

from playwright.sync_api import Browser

import spanloom
from benchmarks._common import report, scratch_folder
from benchmarks._questions import fill
from support.browser import chromium
from support.server import ServerProcess

ROWS, OVERVIEW = ".sheet:has(tbody tr)", ".overview:has(.bars)"
# The second frame after the element appears comes once the browser has painted it.
WATCH = """selector => window.drawn = new Promise(done => new MutationObserver((_, observer) => {
    if (!document.querySelector(selector)) return;
    observer.disconnect();
    requestAnimationFrame(() => requestAnimationFrame(() => done(performance.now())));
}).observe(document, {childList: true, subtree: true}))"""


def drawn_ms(browser: Browser, url: str, selector: str) -> float:
    """From the start of the navigation, in a new tab with nothing cached."""
    with browser.new_page(viewport={"width": 1366, "height": 768}) as page:
        page.add_init_script(f"({WATCH})({selector!r})")
        page.goto(url, wait_until="commit")
        took = float(page.evaluate("window.drawn"))
        # What follows the drawing must not be charged to the next tab.
        page.wait_for_timeout(700)
        return took


def measure(uri: str) -> None:
    new, old = spanloom.search_runs(limit=2, uri=uri)
    screens = {
        "Runs": ("", ROWS),
        "Runs, the most expensive first": ("sort=cost", ROWS),
        "Runs, with four filters": ("since=7d&tag=beta&tool=search&meta=plan=pro", ROWS),
        "Runs, with a word that all have": ("q=search", ROWS),
        **{
            f"Overview by {by}": (f"page=overview&by={by}", OVERVIEW)
            for by in ("model", "provider", "release", "project", "user", "agent", "node")
        },
        "Overview, beside an equally busy period": ("page=overview&since=3d", OVERVIEW),
        "Sessions": ("page=sessions", ROWS),
        "A session": (f"open={new.session_id}", ".turn"),
        "A run": (f"run={new.id}", "[role=treeitem]"),
        "A diff": (f"run={new.id}&against={old.id}", ".diff"),
        "A release's badly scored runs": ("release=v1.2&score=helpful=false", ROWS),
        "Experiments": ("page=experiments", ".experiments tbody tr"),
        "Two experiments": ("page=experiments&old=prompt-0&new=prompt-1", ".comparison"),
        "Review": ("page=review", ".reviewed .bubble"),
    }
    with ServerProcess("--uri", uri) as server, chromium() as browser:
        for name, (at, selector) in screens.items():
            times = [drawn_ms(browser, f"{server.address}&{at}", selector) for _ in range(5)]
            report(name, statistics.median(times), "ms")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(sys.argv[1])
    else:
        with scratch_folder():
            fill("big.db")
            measure("big.db")

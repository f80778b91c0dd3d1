"""The size of the viewer's pages, and how soon a huge one can be used."""

from importlib import resources
from pathlib import Path

import spanloom
from benchmarks._common import add_steps, median_ms, record_conversation, report, scratch_folder
from spanloom.adapter import open_span
from support.browser import chromium

# Playwright's own waits look only every half second.
UNTIL_DRAWN = """async (selector) => {
    do await new Promise(requestAnimationFrame); while (!document.querySelector(selector));
}"""


def record_huge_run() -> str:
    root = open_span("chain", "batch")
    add_steps(root, 10_000)
    root.end()
    return root.run_id


def page_of(run_id: str) -> bytes:
    return spanloom.render_html(spanloom.get_run(run_id)).encode()


def main() -> None:
    bundle = resources.files("spanloom._viewer") / "bundle"
    report("The bundle", sum(len(file.read_bytes()) for file in bundle.iterdir()) / 1000, "kB")
    for turns in 5, 100:
        report(
            f"The page of a {turns}-turn run", len(page_of(record_conversation(turns))) / 1e3, "kB"
        )
    huge, path = record_huge_run(), Path("huge.html").absolute()
    report(
        "Writing a 30,000-span page", median_ms(lambda: path.write_bytes(page_of(huge)), 1), "ms"
    )
    with chromium() as browser:

        def use() -> None:
            with browser.new_page() as page:
                page.goto(path.as_uri())
                page.evaluate(UNTIL_DRAWN, ".row[aria-selected=true]")
                page.keyboard.press("End")
                page.evaluate(UNTIL_DRAWN, "#row-30000[aria-selected=true]")

        report("Opening it, and going to its last row", median_ms(use), "ms")


if __name__ == "__main__":
    with scratch_folder():
        main()

"""Kept media is shown from the page itself. The fixtures fail on any request or refusal."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

import spanloom
from spanloom.adapter import media_part
from support.media import picture, silence
from support.runs import only_run

pytestmark = pytest.mark.slow

PDF = b"%PDF-1.4 an invoice"


@pytest.mark.parametrize("is_served", [False, True])
def test_media_is_shown_and_nothing_is_fetched(page, visit, provider, is_served):
    spanloom.configure(capture_media=True)
    svg = f"""<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7">
        <script>alert(1)</script><image href="{provider.url}/inner.png"/></svg>"""
    parts = [
        media_part("image", picture()),
        media_part("image", svg.encode(), "image/svg+xml"),
        media_part("image", f"{provider.url}/linked.png"),
        media_part("audio", silence()),
        media_part("file", PDF),
        {"type": "media", "modality": "image", "bytes": 5, "sha256": "constructor"},
    ]
    with spanloom.start_run("look", input=[{"role": "user", "parts": parts}]) as run:
        run.set_output({"drawn": picture(30, 20)})
    asked = len(provider.received)
    if is_served:
        page = visit()
        page.get_by_role("link", name="look").first.click()
    else:
        Path("trace.html").write_text(spanloom.render_html(only_run()), "utf-8")
        page.goto(page.own_file)

    images = page.locator(".inspector img")
    expect(images).to_have_count(3)
    widths = "all => Promise.all(all.map(img => img.decode().then(() => img.naturalWidth)))"
    assert sorted(images.evaluate_all(widths)) == [7, 30, 96]
    expect(page.locator("audio")).to_have_js_property("duration", 1)
    notes = [f"image, {provider.url}/linked.png", "image, 5 bytes, not stored"]
    expect(page.locator(".inspector mark.cut")).to_have_text(notes)
    with page.expect_download() as saving:
        page.locator("figure", has_text="application/pdf").get_by_text("Save").click()
    assert (saving.value.suggested_filename[-4:], saving.value.path().read_bytes()) == (".pdf", PDF)
    assert len(provider.received) == asked

"""Inline media is left out however small it is, also from the traffic that a replay needs."""

import base64
import random

import httpx
import pytest

import spanloom
from spanloom.adapter import snapshot
from spanloom.traffic import Exchange
from support.cli import cli
from support.provider import Canned
from support.runs import only_run

pytestmark = pytest.mark.usefixtures("autolog")
KINDS = {"image/png": b"\x89PNG\r\n\x1a\n", "application/pdf": b"%PDF-1.7", "image/heic": b""}


def encoded(mime_type, size=450, seed=0):
    return base64.b64encode(
        (KINDS[mime_type] + random.Random(seed).randbytes(size))[:size]
    ).decode()


def requests_with(data, mime_type):
    uri = f"data:{mime_type};base64,{data}"
    source = {"type": "base64", "media_type": mime_type, "data": data}

    def saying(block, key="messages"):
        return {"model": "gpt-5", key: [{"role": "user", "content": [block]}]}

    return {
        "/v1/chat/completions": saying({"type": "image_url", "image_url": {"url": uri}}),
        "/v1/responses": saying({"type": "input_file", "file_data": uri}, "input"),
        "/v1/messages": saying({"type": "document", "source": source}),
        "/model/amazon.nova-pro-v1:0/converse": saying({"image": {"source": {"bytes": data}}}),
        "/v1beta/models/gemini-3.5-flash:generateContent": {
            "contents": [{"parts": [{"inlineData": {"mimeType": mime_type, "data": data}}]}]
        },
    }


def exported(tmp_path):
    assert cli("export", only_run().id, "-o", str(tmp_path / "run.jsonl")).status == 0
    return (tmp_path / "run.jsonl").read_text()


@pytest.mark.parametrize("size", [60, 450])
@pytest.mark.parametrize("mime_type", KINDS)
def test_media_in_a_request_is_stored_nowhere(provider, tmp_path, mime_type, size):
    data = encoded(mime_type, size)
    requests = requests_with(data, mime_type)
    with spanloom.start_run("look"), spanloom.span("prepare", input=requests):
        for path, body in requests.items():
            provider.answers(Canned({}))
            httpx.post(provider.url + path, json=body, verify=False)
    stored = exported(tmp_path)
    assert stored.count("spanloom.exchange") == len(requests)
    assert data[20:60] not in stored


@pytest.mark.parametrize("mime_type", KINDS)
def test_media_in_a_reply_is_stored_nowhere(provider, tmp_path, mime_type):
    data = encoded(mime_type, 90)
    part = {"inlineData": {"mimeType": mime_type, "data": data}}
    provider.answers(Canned({"candidates": [{"content": {"parts": [part]}}]}))
    url = f"{provider.url}/v1beta/models/gemini-3.5-flash:generateContent"
    httpx.post(url, json={"contents": []}, verify=False)
    stored = exported(tmp_path)
    assert "holds media" in stored
    assert data[20:60] not in stored


def test_a_replay_tells_two_images_of_one_size_apart():
    def stored(request):
        return Exchange(method="POST", url="", request=request).stored_request()

    one, other = (requests_with(encoded("image/png", seed=n), "image/png") for n in (1, 2))
    for path in one:
        assert stored(one[path]) != stored(other[path])
        assert stored(stored(one[path])) == stored(one[path])


@pytest.mark.parametrize(
    "value",
    [
        {"data": "0123456789abcdef" * 4},
        {
            "data": "The tide is high at noon, and low again by the evening.",
            "mime_type": "text/plain",
        },
        "data:image/png;base64,AAAA is how such a URI begins, and the rest is the image.",
        "/9j/reports/2026/december/harbour/tides/and/winds/summary",
    ],
)
def test_other_short_text_stays(value):
    assert snapshot(value) == value

"""Images, sounds and files: a note by default, and with `capture_media` the bytes, once."""

import base64
import hashlib
import json
import random
from pathlib import Path

import agents
import pytest
from langchain_core.prompts import ChatPromptTemplate

import spanloom
from spanloom import SettingError
from spanloom._queries import erasure
from spanloom.adapter import media_part
from support import otel
from support.cli import cli, cli_json
from support.media import encoded, picture
from support.provider import Canned, clients
from support.runs import all_runs, only_run, span, stored_bytes
from support.server import serving_store

PNG = picture()
BASE64 = encoded(PNG)
HASH = hashlib.sha256(PNG).hexdigest()
PART = {"type": "media", "modality": "image", "mime_type": "image/png", "bytes": len(PNG)}
KEPT = PART | {"sha256": HASH}


@pytest.fixture(params=[False, True], ids=["noted", "kept"])
def keeps(request, autolog):
    spanloom.configure(capture_media=request.param)
    return request.param


def assert_stored(keeps):
    assert (BASE64[:200].encode() in stored_bytes()) == keeps
    assert all(run.media == ({HASH: BASE64} if keeps else {}) for run in all_runs())
    assert cli("export", "-o", "all.jsonl", "--overwrite").status == 0
    assert Path("all.jsonl").read_text().count(BASE64[:200]) == keeps


def record(value, **options):
    with spanloom.start_run("job", input=value, **options) as run:
        pass
    return run.id


def test_an_image_in_a_prompt_template(provider, keeps):
    content = [{"type": "image_url", "image_url": "data:image/png;base64,{photo}"}]
    chain = ChatPromptTemplate([("user", content)]) | clients.chat_openai(provider)
    chain.invoke({"photo": BASE64})
    chain.invoke({"photo": BASE64})
    run, _ = all_runs()
    assert run.spans[0].input == {"photo": KEPT if keeps else f"<image/png, {len(PNG)} bytes>"}
    assert run.question == f"<image/png, {len(PNG)} bytes>"
    assert span(run, "model").input[0]["parts"] == [KEPT if keeps else PART]
    assert_stored(keeps)


def generates_with_langchain(provider):
    clients.chat_openai(provider, use_responses_api=True).invoke("Draw")


def generates_with_the_agents_sdk(provider):
    agents.Runner.run_sync(agents.Agent("painter", model=clients.agents_model(provider)), "Draw")


def generates_with_the_client(provider):
    client = clients.plain_openai(provider)
    spanloom.trace(lambda: client.responses.create(model="gpt-5", input="Draw"))()


@pytest.mark.parametrize(
    "generate", [generates_with_langchain, generates_with_the_agents_sdk, generates_with_the_client]
)
def test_a_generated_image(provider, keeps, generate):
    made = {"type": "image_generation_call", "id": "i", "status": "completed", "result": BASE64}
    text = {"type": "output_text", "text": "Here", "annotations": []}
    said = {"type": "message", "id": "m", "role": "assistant", "content": [text]}
    details = {"cached_tokens": 0, "cache_write_tokens": 0, "reasoning_tokens": 0}
    usage = {"input_tokens": 9, "output_tokens": 1, "total_tokens": 10}
    usage |= {"input_tokens_details": details, "output_tokens_details": details}
    head = {"id": "r", "object": "response", "status": "completed", "model": "gpt-5"}
    provider.answers(Canned(head | {"output": [made, said], "usage": usage}))
    generate(provider)
    part = span(only_run(), "model").output[0]["parts"][0]
    assert part == (KEPT if keeps else PART | {"mime_type": None})
    assert_stored(keeps)


def test_each_spelling_is_the_same_image():
    spanloom.configure(capture_media=True)
    lines = base64.encodebytes(PNG).decode()
    url_safe = base64.urlsafe_b64encode(PNG).decode().rstrip("=")
    spellings = [PNG, BASE64, lines, url_safe, f"data:image/jpeg;base64,{BASE64}"]
    with spanloom.start_run("job", input=spellings[:2]) as run:
        spanloom.log_event("shown", image=spellings[2])
        run.set_output([*spellings[3:], media_part("file", url_safe)])
    run = only_run()
    assert [*run.spans[0].input, run.marks[0].attrs["image"], *run.spans[0].output] == [KEPT] * 6
    assert_stored(True)


def test_what_is_no_media_stays_as_it_is():
    spanloom.configure(capture_media=True)
    prose = ["SUQz is a word. " * 99, "/9j/ " * 300, f"{BASE64[:400]} is how a PNG begins. " * 3]
    record([*prose, b"plain", media_part("image", "not base64!"), media_part("image", "http://a")])
    *texts, plain, broken, linked = only_run().spans[0].input
    assert (texts, plain, only_run().media) == (prose, "<binary, 5 bytes>", {})
    assert ("sha256" in broken, linked["uri"]) == (False, "http://a")


@pytest.mark.slow
def test_media_up_to_the_limit_reaches_a_server_whole():
    spanloom.configure(capture_media=True)
    noise = random.Random(0).randbytes(10_000_000 - len(PNG))
    files = [PNG + noise, PNG + noise[::-1], PNG + noise + b"!"]
    with serving_store() as url:
        spanloom.set_tracking_uri(url)
        with spanloom.start_run("job"):
            for _ in range(9):
                with spanloom.span("step", input=files):
                    pass
        run = only_run()
    assert sorted(map(base64.b64decode, run.media.values())) == sorted(files[:2])
    assert (run.spans[-1].input[2], run.losses.contents) == ("<binary, 10000001 bytes>", 0)


def test_runs_that_share_a_file_do_not_store_it_again():
    spanloom.configure(capture_media=True)
    photo = PNG + random.Random(0).randbytes(300_000)
    record(photo)
    once = len(stored_bytes())
    for _ in range(5):
        record([photo, encoded(photo)])
    assert len(stored_bytes()) - once < len(photo)


def test_privacy_outranks_it(warned):
    spanloom.configure(capture_media=True)
    record(PNG, anonymizer=spanloom.PatternAnonymizer())
    with spanloom.untraced():
        record(PNG)
    spanloom.configure(capture_content=False)
    record(PNG)
    spanloom.configure(capture_content=True, anonymizer=spanloom.PatternAnonymizer())
    record(PNG)
    assert_stored(False)
    [warning] = warned()
    assert "anonymizer" in warning
    with pytest.raises(SettingError, match="capture_media"):
        spanloom.configure(capture_media="yes")


class InEveryStore:
    def test_media_is_no_text_and_goes_with_its_last_run(self, store):
        spanloom.configure(capture_media=True, sinks=[store])
        first, second = record({"photo": PNG, "of": BASE64[40:50]}), record(PNG)
        assert [run.id for run in spanloom.search_runs(text=BASE64[40:50], uri=store)] == [first]
        erasure.scrub(store, BASE64[40:50], dry_run=False)
        assert spanloom.get_run(first, uri=store).media == {HASH: BASE64}
        store.delete([first])
        assert spanloom.get_run(second, uri=store).media == {HASH: BASE64}
        store.delete([second])
        assert BASE64[:200].encode() not in stored_bytes()


class TestStores(InEveryStore):
    pass


def test_it_is_exported_and_left_out_of_a_page_without_content():
    spanloom.configure(capture_media=True)
    record({"photo": PNG, "again": BASE64})
    cli("export", "-o", "out.jsonl")
    cli("import", "out.jsonl", "--uri=other.db")
    assert cli_json("show", "--uri=other.db")["media"] == {HASH: BASE64}
    assert BASE64[:200] not in cli("show", "--full").out
    pages = [spanloom.render_html(only_run(), content=each) for each in (True, False)]
    assert [page.count(BASE64[:200]) for page in pages] == [1, 0]


def test_received_media_follows_the_receivers_setting(keeps):
    blob = {"type": "blob", "modality": "image", "mime_type": "image/png", "content": BASE64}
    said = {"gen_ai.input.messages": json.dumps([{"role": "user", "parts": [blob]}])}
    request = otel.request(otel.otlp_span(1, attributes=otel.chat() | said))
    Path("otlp.json").write_text(json.dumps(request))
    assert cli("import", "otlp.json").status == 0
    Path("otlp.json").unlink()
    assert span(only_run(), "model").input[0]["parts"] == [KEPT if keeps else PART]
    assert_stored(keeps)

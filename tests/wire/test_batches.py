"""A batch's results are priced when the program reads them."""

import asyncio
import gzip
import json
import random
import tracemalloc
import urllib.request
import zlib

import pytest
import requests

import spanloom
from spanloom._calls.providers import batches
from support.processes import run_program
from support.provider import Canned, clients
from support.runs import all_runs, only_run, span, spans, stored_bytes

pytestmark = pytest.mark.usefixtures("autolog")

# Half of the usual rates, for 1,000 tokens in and 100 out.
GPT_5_USD = (1000 * 0.625 + 100 * 5) / 1e6
OPUS_USD = (1000 * 2.5 + 100 * 12.5) / 1e6
FLASH_USD = (1000 * 0.15 + 100 * 1.25) / 1e6


@pytest.fixture(autouse=True)
def no_known_files(monkeypatch):
    monkeypatch.setattr(batches, "_batch_of_file", {})
    monkeypatch.setattr("spanloom._record.batches._results_read", {})


def openai_line(number, model="gpt-5", words="Shipped"):
    body = {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "model": model,
        "service_tier": "default",
        "choices": [{"message": {"role": "assistant", "content": words}}],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 100},
    }
    response = {"status_code": 200, "body": body}
    return {"id": f"batch_req_{number}", "custom_id": f"order-{number}", "response": response}


def anthropic_line(number):
    message = {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": "claude-opus-5",
        "content": [{"type": "text", "text": "Shipped"}],
        "usage": {"input_tokens": 1000, "output_tokens": 100, "service_tier": "batch"},
    }
    return {"custom_id": f"order-{number}", "result": {"type": "succeeded", "message": message}}


def gemini_line(number):
    response = {
        "responseId": f"reply-{number}",
        "modelVersion": "gemini-2.5-flash",
        "candidates": [{"content": {"parts": [{"text": "Shipped"}]}}],
        "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100},
    }
    return {"key": f"order-{number}", "response": response}


def file_of(*lines, encoding=None):
    """In pieces that end in the middle of lines, and with no line break at its end."""
    whole = "\n".join(map(json.dumps, lines)).encode()
    whole = {"gzip": gzip.compress, "deflate": zlib.compress, None: bytes}[encoding](whole)
    pieces = [whole[start : start + 150] for start in range(0, len(whole), 150)]
    headers = {"Content-Encoding": encoding} if encoding else {}
    return Canned(pieces, headers=headers, type="application/octet-stream")


def download(provider):
    return clients.plain_openai(provider).files.content("file-1").text


def bill():
    runs = all_runs()
    return sum(run.cost_usd or 0 for run in runs), all(run.cost_complete for run in runs)


@pytest.mark.parametrize("encoding", [None, "gzip", "deflate"])
def test_each_reply_is_a_model_span_at_the_batch_rate(provider, encoding):
    failed = {"custom_id": "order-3", "response": {"status_code": 400, "body": {}}}
    expired = {"custom_id": "order-4", "response": None, "error": {"code": "batch_expired"}}
    provider.answers(file_of(openai_line(1), failed, expired, openai_line(2), encoding=encoding))
    assert len(download(provider).splitlines()) == 4
    first, second = spans(run := only_run(), "model")
    assert (run.name, bill()) == ("batch results", (pytest.approx(2 * GPT_5_USD), True))
    assert (first.attrs["response_id"], second.attrs["custom_id"]) == ("chatcmpl-1", "order-2")
    assert first.output[0]["parts"][0]["content"] == "Shipped"


def stream_by_openai(provider):
    with clients.plain_openai(provider).files.with_streaming_response.content("file-1") as reply:
        list(reply.iter_lines())


def stream_by_urllib(provider):
    with urllib.request.urlopen(f"{provider.url}/v1/files/file-1/content") as reply:
        list(reply)


@pytest.mark.parametrize("encoding", [None, "gzip", "deflate"])
@pytest.mark.parametrize("stream", [stream_by_openai, stream_by_urllib])
def test_a_streamed_download_is_decoded_as_it_comes(provider, monkeypatch, stream, encoding):
    monkeypatch.setattr("spanloom._record.batches._LAG_BYTES", 20_000)
    lines = [openai_line(n, words=random.Random(n).randbytes(2000).hex()) for n in range(30)]
    provider.answers(file_of(*lines, encoding=encoding))
    stream(provider)
    assert bill() == (pytest.approx(30 * GPT_5_USD), True)


def test_other_ways_to_download(provider):
    provider.answers(file_of(openai_line(1)), file_of(openai_line(2), encoding="gzip"))
    asyncio.run(clients.plain_openai(provider, is_async=True).files.content("file-1"))
    requests.get(f"{provider.url}/v1/files/file-2/content")
    assert bill() == (pytest.approx(2 * GPT_5_USD), True)
    assert [len(run.spans) for run in all_runs()] == [2, 2]


def test_making_a_batch_has_an_unknown_cost_until_its_results_are_read(provider):
    batch = {"id": "batch_1", "object": "batch"}
    done = batch | {"status": "completed", "output_file_id": "file-1"}
    provider.answers(Canned(batch), Canned(batch), Canned(done), file_of(openai_line(1)))
    client = clients.plain_openai(provider)
    with spanloom.start_run("nightly") as job:
        client.batches.create(input_file_id="f", endpoint="/v1/responses", completion_window="24h")
        client.batches.retrieve("batch_1")
        made = span(spanloom.get_run(job.id), "model")
        assert made.cost_note == "a batch does not say what it costs until its results are read"
        client.files.content(client.batches.retrieve("batch_1").output_file_id)
    assert bill() == (pytest.approx(GPT_5_USD), True)


def anthropic_results(provider, *lines):
    url = f"{provider.url}/v1/messages/batches/msgbatch_1/results"
    status = {"id": "msgbatch_1", "type": "message_batch", "results_url": url}
    provider.answers(Canned(status), file_of(*lines))
    return clients.plain_anthropic(provider).messages.batches.results("msgbatch_1")


def test_anthropics_results_settle_a_batch_that_another_run_made(provider):
    provider.answers(Canned({"id": "msgbatch_1", "type": "message_batch"}))
    asked = {"custom_id": "order-1", "params": {"model": "claude-opus-5"}}
    clients.plain_anthropic(provider).messages.batches.create(requests=[asked])
    assert bill() == (0, False)
    expired = {"custom_id": "order-3", "result": {"type": "expired"}}
    assert len(list(anthropic_results(provider, anthropic_line(1), expired))) == 2
    assert bill() == (pytest.approx(OPUS_USD), True)


def test_results_that_are_left_early_are_a_lower_bound(provider):
    results = anthropic_results(provider, *map(anthropic_line, range(20)))
    next(results)
    results.close()
    cost, is_complete = bill()
    assert (OPUS_USD <= cost < 20 * OPUS_USD, is_complete) == (True, False)


def test_geminis_results_in_a_file_and_inline(provider):
    inline = {"inlinedResponses": {"inlinedResponses": [gemini_line(2), {"error": {"code": 3}}]}}
    status = {"name": "batches/1", "metadata": {"state": "BATCH_STATE_SUCCEEDED", "output": inline}}
    provider.answers(file_of(gemini_line(1), {"key": "a", "error": {"code": 3}}), Canned(status))
    client = clients.plain_gemini(provider)
    client.files.download(file="files/batch-1")
    assert len(client.batches.get(name="batches/1").dest.inlined_responses) == 2
    assert bill() == (pytest.approx(2 * FLASH_USD), True)


@pytest.mark.slow
def test_a_second_reading_is_billed_once_in_any_run_or_process(provider):
    embedded = {"object": "list", "model": "gpt-5", "usage": {"prompt_tokens": 1000}, "data": []}
    without_id = {"custom_id": "a", "response": {"status_code": 200, "body": embedded}}
    provider.answers(*[file_of(openai_line(1), openai_line(2), without_id)] * 4)
    expected = pytest.approx(2 * GPT_5_USD + 1000 * 0.625 / 1e6), True
    with spanloom.start_run("nightly"):
        download(provider)
        download(provider)
    assert bill() == expected
    download(provider)
    run_program(f"""
        import spanloom, urllib.request
        spanloom.autolog()
        urllib.request.urlopen("{provider.url}/v1/files/file-1/content").read()
    """)
    assert (len(all_runs()), bill()) == (3, expected)


def test_a_model_without_a_batch_rate_has_an_unknown_cost(provider):
    spanloom.register_price("ours", spanloom.ModelPrice(input_per_1m=1, output_per_1m=1))
    spanloom.register_price("gpt-5", spanloom.ModelPrice(input_per_1m=1, output_per_1m=10))
    provider.answers(file_of(openai_line(1, "o1-mini"), openai_line(2, "ours"), openai_line(3)))
    download(provider)
    listed, own, discounted = spans(only_run(), "model")
    assert listed.cost_note == "no rate is known for o1-mini in the batch tier"
    assert (listed.cost_usd, own.cost_usd, discounted.cost_usd) == (None, None, 0.001)


def test_a_line_that_cannot_be_read_leaves_the_total_open(provider, monkeypatch):
    monkeypatch.setattr(batches, "LONGEST_LINE", 1000)
    long = openai_line(2, words="x" * 2000)
    provider.answers(file_of(openai_line(1), long, "nonsense", openai_line(3)))
    download(provider)
    assert [each.cost_usd is None for each in spans(only_run(), "model")] == [0, 1, 1, 0]


def test_other_files_are_left_alone(provider):
    request = {"custom_id": "order-1", "method": "POST", "body": {"model": "gpt-5"}}
    provider.answers(file_of(request, request), Canned([b"%PDF", b"\n{}"]), Canned({}, status=404))
    for _ in range(3):
        requests.get(f"{provider.url}/v1/files/file-1/content")
    assert all_runs() == []


def test_a_budget_counts_results_once_and_refuses_only_the_next_batch(provider):
    provider.answers(*[file_of(openai_line(1), openai_line(2))] * 2)
    with spanloom.budget(usd=GPT_5_USD) as budget:
        download(provider)
        download(provider)
        with pytest.raises(spanloom.BudgetExceeded):
            clients.plain_openai(provider).batches.create(
                input_file_id="f", endpoint="/v1/responses", completion_window="24h"
            )
    assert (budget.spent_usd, budget.spent_calls) == (pytest.approx(2 * GPT_5_USD), 2)


@pytest.mark.parametrize("first", [lambda: spanloom.budget(usd=1), lambda: spanloom.span("job")])
def test_a_later_budget_does_not_pay_for_results_that_were_read_before(provider, first):
    provider.answers(*[file_of(openai_line(1), openai_line(2))] * 2)
    with first():
        download(provider)
    with spanloom.budget(usd=1) as later:
        download(provider)
    assert (later.spent_usd, later.spent_calls) == (0, 0)


def test_results_keep_the_privacy_of_whoever_asked_for_them(provider):
    provider.answers(*[file_of(openai_line(n, words="cara@example.com")) for n in (1, 2)])
    with spanloom.untraced():
        download(provider)
    with spanloom.start_run("nightly", anonymizer=spanloom.PatternAnonymizer()):
        download(provider)
    assert len(spans(only_run(), "model")) == 1
    assert b"cara@example.com" not in stored_bytes()


def large_file():
    for number in range(300):
        yield json.dumps(openai_line(number, words=f"{number} " * 20_000)).encode() + b"\n"


def size_of_download(provider):
    with requests.get(f"{provider.url}/v1/files/file-2/content", stream=True) as reply:
        return sum(map(len, reply.iter_content(65_536)))


def test_a_large_file_is_never_held_whole(provider):
    spanloom.configure(capture_content=False)
    provider.answers(file_of(openai_line("first")), Canned(large_file()))
    download(provider)
    spanloom.flush()
    tracemalloc.start()
    try:
        size = size_of_download(provider)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size / 4
    assert bill() == (pytest.approx(301 * GPT_5_USD), True)


def test_a_download_that_outruns_the_store_loses_nothing(provider, monkeypatch):
    for module in "_export.sink_queue", "_record.batches":
        monkeypatch.setattr(f"spanloom.{module}.MAX_BYTES", 4_000_000)
    provider.answers(Canned(large_file()))
    size_of_download(provider)
    assert spanloom.flush()
    assert bill() == (pytest.approx(300 * GPT_5_USD), True)

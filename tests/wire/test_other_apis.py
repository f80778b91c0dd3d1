"""Embeddings, background responses, speech, images and the vendors' lesser APIs."""

import asyncio
import json

import pytest

import spanloom
from support.plain_calls import ASK
from support.processes import run_program
from support.provider import Canned, Reply, Tokens, clients
from support.runs import all_runs, assert_billed, assert_tree, only_run, span, spans, stored_bytes

pytestmark = pytest.mark.usefixtures("autolog")


@pytest.mark.parametrize("is_async", [False, True])
def test_langchains_embeddings_are_billed_and_their_vectors_only_counted(provider, is_async):
    provider.replies(Reply(tokens=Tokens(50_000, 0)))
    model = clients.openai_embeddings(provider)
    asyncio.run(model.aembed_documents(["a", "b"])) if is_async else model.embed_documents(
        ["a", "b"]
    )
    assert_billed(provider, run := only_run())
    [only] = run.spans
    assert (only.input, only.output) == (["a", "b"], {"vectors": 2, "dimensions": 3})
    assert (only.cost_usd, only.attrs["operation"]) == (0.0065, "embeddings")


def test_a_background_response_is_billed_once_when_it_has_finished(provider):
    queued = {
        "id": "resp_1",
        "model": "gpt-5",
        "status": "queued",
        "background": True,
        "output": [],
    }
    done = queued | {"status": "completed", "usage": {"input_tokens": 1000, "output_tokens": 100}}
    provider.answers(*map(Canned, [queued, queued, done, done, done]))
    responses = clients.plain_openai(provider).responses
    with spanloom.start_run("job") as job:
        responses.create(model="gpt-5", input="Hi", background=True)
        responses.retrieve("resp_1")
        assert not spanloom.get_run(job.id).cost_complete
        responses.retrieve("resp_1"), responses.retrieve("resp_1"), responses.retrieve("resp_old")
    run = only_run()
    assert (len(spans(run, "model")), run.cost_usd, run.cost_complete) == (1, 0.00225, True)


@pytest.mark.slow
def test_a_program_with_no_framework_whose_background_response_is_never_fetched(provider):
    provider.answers(Canned({"id": "resp_1", "model": "gpt-5", "status": "queued"}))
    run_program(f"""
        import sys, spanloom
        spanloom.autolog(adapters=["clients"])
        import openai
        client = openai.OpenAI(base_url="{provider.url}/v1", api_key="k")
        with spanloom.start_run("job"):
            client.responses.create(model="gpt-5", input="Hi", background=True)
            client.responses.create(model="gpt-5", input="Hi")
        assert not {{"anthropic", "litellm", "langchain_core", "agents"}} & sys.modules.keys()
    """)
    assert_tree(run := only_run(), "run job\n  model gpt-5\n  model gpt-5")
    assert (run.cost_usd, run.cost_complete) == (provider.billed, False)
    assert "background response was not fetched" in run.spans[1].cost_note


def test_speech_transcription_and_images(provider):
    image_usage = {
        "input_tokens": 50,
        "output_tokens": 1000,
        "input_tokens_details": {"image_tokens": 20},
    }
    provider.answers(
        Canned([b"\xff\xfbsound"], type="audio/mpeg"),
        Canned({"text": "Hello", "usage": {"type": "duration", "seconds": 60}}),
        Canned({"data": [{"b64_json": "QUJD" * 500}], "usage": image_usage}),
        Canned({"id": "batch_1"}),
    )
    client = clients.plain_openai(provider)
    assert (
        client.audio.speech.create(model="tts-1", voice="ash", input="x" * 1000).content[2:]
        == b"sound"
    )
    client.audio.transcriptions.create(model="whisper-1", file=("a.mp3", b"opaque-sound"))
    client.images.generate(model="gpt-image-1", prompt="A cat")
    client.batches.create(input_file_id="f", endpoint="/v1/responses", completion_window="24h")
    runs = all_runs()
    image = (30 * 5 + 20 * 10 + 1000 * 40) / 1e6
    assert [run.cost_usd for run in runs] == [0.015, 0.006, pytest.approx(image), None]
    assert [(run.status, run.cost_complete) for run in runs] == [("ok", True)] * 3 + [("ok", False)]
    assert (runs[1].answer, span(runs[2], "model").output[0]["bytes"]) == ("Hello", 1500)
    assert b"opaque" not in stored_bytes()


def test_bedrocks_invoke_model(provider):
    claude = {"content": [{"type": "text", "text": "Hi"}], "usage": {"input_tokens": 1000}}
    provider.answers(Canned({"embedding": [0.5] * 4, "inputTextTokenCount": 1000}), Canned(claude))
    invoke = clients.plain_bedrock(provider).invoke_model
    for model, body in {
        "amazon.titan-embed-text-v2:0": {"inputText": "Hi"},
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0": {"messages": ASK},
    }.items():
        assert json.load(invoke(modelId=model, body=json.dumps(body))["body"])
    assert [(run.cost_usd, run.question) for run in all_runs()] == [(0.00002, "Hi"), (0.0033, "Hi")]


def test_geminis_embeddings_and_interactions(provider):
    counts = {"total_input_tokens": 1000, "total_output_tokens": 60, "total_thought_tokens": 40}
    step = {"type": "model_output", "content": [{"type": "text", "text": "Hello"}]}
    provider.answers(
        Canned(
            {"embeddings": [{"values": [0.5] * 4}], "usageMetadata": {"promptTokenCount": 1000}}
        ),
        Canned({"id": "i", "status": "completed", "steps": [step], "usage": counts}),
    )
    client = clients.plain_gemini(provider)
    client.models.embed_content(model="gemini-embedding-001", contents="Hi")
    client.interactions.create(model="gemini-3.5-flash", input="Hi")
    assert [(run.cost_usd, run.question) for run in all_runs()] == [(0.00015, "Hi"), (0.0024, "Hi")]
    assert all_runs()[1].answer == "Hello"

"""Record a run of each kind that users store, into the default store."""

import json
import os
import subprocess
import sys
from pathlib import Path

import spanloom
from spanloom.testing._samples import sample_run
from spanloom_evals import contains, evaluate
from support import stories
from support.cli import cli
from support.media import picture
from support.provider import Canned, Reply, clients
from support.provider.sockets import SOUND, Sockets
from support.sightings import run_of, seen

PROGRAM = (
    "import openai; print(openai.OpenAI().responses.create(model='gpt-5', input='Hi').output_text)"
)
ANSWER = "Recorded long ago."
PHOTO = {"question": "What is this?", "photo": picture(4, 4)}
BATCH_REPLY = {
    "id": "chatcmpl-batched",
    "object": "chat.completion",
    "model": "gpt-5",
    "choices": [{"message": {"role": "assistant", "content": "Shipped"}}],
    "usage": {"prompt_tokens": 1000, "completion_tokens": 100},
}


def record_runs(provider):
    spanloom.configure(release="v1")
    stories.handoff(provider)
    stories.pause_and_resume(provider)
    spanloom.configure(capture_media=True, release="v2")
    with spanloom.start_run("photo", user_id="ann", metadata={"plan": "pro"}, input=PHOTO):
        spanloom.update_run(session_id="later", tags=["refund"], metadata={"seats": 3})
        with spanloom.span("search", kind="tool") as search:
            search.set_usage(cost_usd=0.008, provider="tavily")
    run_experiments()
    read_a_batch(provider)
    speak(provider)
    record_a_program(provider)
    store = spanloom.SqliteSink("spanloom.db")
    store.emit(sample_run(status="error"))
    # One call, as two tracers saw it.
    store.emit([*run_of(11, seen("wire", 2)), *run_of(12, seen("otel", 2))])
    assert cli("score", "last", "accuracy", "0.5", "--comment", "Half right").status == 0
    # Tracebacks and the recorded command name folders of the machine.
    for folder in machine_folders():
        assert cli("scrub", "--match", folder).status == 0


def machine_folders():
    return sys.prefix, sys.base_prefix, str(Path(__file__).parents[2]), os.getcwd()


def run_experiments():
    assert spanloom.flush()
    assert cli("cases", "add", "cases.jsonl", "last", "--expected=cat").status == 0
    evaluate(lambda question: "A dog.", "cases.jsonl", [contains], name="before")
    evaluate(lambda question: "A cat.", "cases.jsonl", [contains], name="after")


def read_a_batch(provider):
    response = {"status_code": 200, "body": BATCH_REPLY}
    line = json.dumps({"id": "batch_req_1", "custom_id": "order-1", "response": response})
    provider.answers(Canned([line.encode()], type="application/octet-stream"))
    clients.plain_openai(provider).files.content("file-1").read()


def speak(provider):
    provider.replies(Reply("It has shipped"))
    with Sockets(provider) as sockets:
        client = clients.plain_openai(provider, websocket_base_url=f"{sockets.url}/v1")
        with client.realtime.connect(model="gpt-realtime") as connection:
            connection.input_audio_buffer.append(audio=SOUND)
            next(event for event in connection if event.type == "response.done")


def record_a_program(provider):
    provider.replies(Reply(ANSWER))
    env = os.environ | {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "none"}
    record = [sys.executable, "-m", "spanloom", "record", "--project=recorded"]
    subprocess.run([*record, "--", "python", "-c", PROGRAM], env=env, check=True)

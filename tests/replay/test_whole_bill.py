"""Every billed call of a program is one span, whether an adapter, the recorder or both see it."""

from pathlib import Path

import pytest

from support.processes import run_program
from support.provider import Canned, Reply, Tokens, call
from support.runs import all_runs, assert_billed, only_run, spans

pytestmark = pytest.mark.slow

SERVICE = Path(__file__).parents[2] / "examples/rag_service.py"


def script(request):
    if request.api == "embeddings":
        return Reply(tokens=Tokens(50_000, 0))
    if request.tools and not request.tool_results:
        return Reply(calls=[call(request.tools[0])], tokens=Tokens(300, 20))
    return Reply("Yes, for 30 days.", tokens=Tokens(1000 + len(request.system), 100, 500))


@pytest.mark.parametrize("how", ["autolog", "record"])
def test_the_example_service_totals_the_ledger(provider, record, how):
    provider.script = script
    program = f"""
        import runpy, sys
        for mode in "sync", "async", "stream":
            sys.argv[1:] = ["Can I return these shoes?", mode]
            runpy.run_path({str(SERVICE)!r}, run_name="__main__")
    """
    env = {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "none"}
    done = (record if how == "record" else run_program)(program, **env)
    assert done.stdout == "Yes, for 30 days.\n" * 3
    assert_billed(provider, *(runs := all_runs()))
    assert [run.status for run in runs] == ["ok"] * (1 if how == "record" else 3)
    assert [each.name for run in runs for each in spans(run, "handoff")] == ["Editor"] * 3
    streamed = [request.stream for request in provider.requests]
    assert (len(provider.ledger), sum(streamed[:10]), sum(streamed[10:])) == (15, 0, 4)


@pytest.mark.parametrize("flags", [[], ["--no-agent-spans"]], ids=["adapter", "traffic"])
def test_embeddings_compaction_background_work_and_audio_are_priced(provider, record, flags):
    queued = {"id": "resp_1", "model": "gpt-5", "status": "queued", "background": True}
    done = queued | {"status": "completed", "usage": {"input_tokens": 1000, "output_tokens": 100}}
    heard = {"text": "Hello", "usage": {"type": "duration", "seconds": 60}}
    provider.answers(*map(Canned, [queued, queued, done, done, heard]))
    provider.replies(Reply(tokens=Tokens(50_000, 0)), Reply(model="gpt-5"))
    program = """
        import openai
        client = openai.OpenAI()
        client.responses.create(model="gpt-5", input="Hi", background=True)
        for _ in range(3):
            client.responses.retrieve("resp_1")
        client.audio.transcriptions.create(model="whisper-1", file=("a.mp3", b"\\xffsound"))
        client.embeddings.create(model="text-embedding-3-large", input="Hi")
        client.responses.compact(model="gpt-5", input="Hi")
    """
    record(program, *flags)
    assert [each.cost_usd for each in spans(only_run(), "model")] == [
        0.00225,
        0.006,
        0.0065,
        0.00225,
    ]
    assert only_run().cost_complete

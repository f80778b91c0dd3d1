"""The providers' own clients, with no framework."""

import gzip
import json
import pickle

import httpx
import pytest

import spanloom
from spanloom import BudgetExceeded, Usage
from support.plain_calls import WAYS, ask, said
from support.provider import Canned, Reply, Tokens, call
from support.runs import all_runs, assert_billed, only_run

pytestmark = pytest.mark.usefixtures("autolog")


@pytest.mark.parametrize(("client", "mode"), WAYS)
def test_a_call_is_a_run_with_its_messages_and_its_bill(provider, client, mode):
    wave = call("wave", hand="left")
    provider.replies(Reply("Hello there", calls=[wave], tokens=Tokens(2000, 100, cache_read=1500)))
    ask(provider, client, mode)
    assert_billed(provider, run := only_run())
    [only] = run.spans
    assert (run.status, run.question, run.answer, only.actor) == (
        "ok",
        "Hi",
        "Hello there",
        "client",
    )
    assert only.input == said("Hi", "user")
    assert only.output[0]["parts"][1] == {"type": "tool_call", **vars(wave)}
    assert ("time_to_first_token_ms" in only.attrs) == ("stream" in mode)


@pytest.mark.slow
@pytest.mark.parametrize(("client", "mode"), WAYS)
def test_a_budget_stops_it_before_any_request(provider, warned, client, mode):
    with spanloom.budget(usd=0.001) as spent:
        ask(provider, client, mode)
        with pytest.raises(Exception, match="of a budget") as stopped, spanloom.start_run("job"):
            ask(provider, client, mode)
    assert (len(provider.requests), spent.spent_calls, warned()) == (1, 1, [])
    assert spent.spent_usd == pytest.approx(provider.billed)
    assert all_runs()[1].status == "blocked"
    if not client.startswith("litellm"):
        assert type(pickle.loads(pickle.dumps(stopped.value))) is BudgetExceeded


@pytest.mark.parametrize("typed", ["1.10", "true", '"quoted"'])
def test_the_free_text_of_a_custom_tool_stays_text(provider, typed):
    asked = {"type": "custom_tool_call", "call_id": "c", "name": "install", "input": typed}
    provider.answers(Canned({"model": "gpt-5", "status": "completed", "output": [asked]}))
    httpx.post(f"{provider.url}/v1/responses", json={"model": "gpt-5", "input": "Go"})
    [message] = only_run().spans[0].output
    assert message["parts"][0]["arguments"] == typed


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("client", ["anthropic", "gemini"])
def test_a_compressed_reply(provider, client, mode):
    body = {"usage": {"input_tokens": 7}, "usageMetadata": {"promptTokenCount": 7}}
    packed = gzip.compress(json.dumps(body).encode())
    provider.answers(Canned([packed], 200, {"Content-Encoding": "gzip"}, "application/json"))
    ask(provider, client, mode)
    assert only_run().usage == Usage(7)

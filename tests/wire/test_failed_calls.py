"""Plain calls that are refused, retried, cancelled or never answered."""

import asyncio

import openai
import pytest

import spanloom
from spanloom.stores import RunQuery
from support.plain_calls import CALLERS, WAYS, ask
from support.postgres import free_port
from support.processes import wait_for
from support.provider import Reply
from support.runs import all_runs, assert_billed, only_run

pytestmark = pytest.mark.usefixtures("autolog")


@pytest.mark.parametrize(("client", "mode"), WAYS)
def test_a_refused_call_is_free_and_is_the_cause(provider, client, mode):
    provider.replies(Reply("Too long", status=400))
    with pytest.raises(Exception, match="Too long"), spanloom.start_run("job"):
        ask(provider, client, mode)
    run = only_run()
    assert (run.cost_usd, run.cost_complete, run.error_count) == (0, True, 1)
    assert (run.error.type, run.error.message) == ("HTTP400", "Too long")


@pytest.mark.parametrize("mode", ["sync", "astream"])
@pytest.mark.parametrize("client", ["chat", "anthropic"])
def test_a_clients_own_retries_are_one_call(provider, client, mode):
    provider.replies(Reply(status=429), Reply(status=500), Reply("Hello"))
    with spanloom.budget(calls=1):
        ask(provider, client, mode, max_retries=2)
    assert_billed(provider, run := only_run())
    assert (run.status, run.spans[0].attrs["attempt"]) == ("ok", 3)
    assert [mark.attrs["after"] for mark in run.marks] == ["HTTP429", "HTTP500"]


def test_retries_that_never_succeed_end_as_one_error_and_a_new_call_is_its_own(provider):
    provider.replies(*[Reply("Slow down", status=429)] * 2, Reply("Hello"))
    with pytest.raises(openai.RateLimitError):
        ask(provider, "chat", max_retries=1)
    ask(provider, "chat")
    assert [(run.status, run.cost_complete) for run in all_runs()] == [
        ("error", True),
        ("ok", True),
    ]


def test_a_failure_is_stored_without_a_flush_once_no_retry_comes(provider, monkeypatch):
    monkeypatch.setattr("spanloom._record.calls._RETRY_SECONDS", 0)
    spanloom.configure(sinks=[sink := spanloom.MemorySink()])
    provider.replies(Reply(status=503))
    with pytest.raises(openai.InternalServerError):
        ask(provider, "chat")
    wait_for(lambda: [run.status for run in sink.search(RunQuery())] == ["error"])


def test_an_attempt_of_unknown_fate_makes_a_lower_bound(provider):
    provider.replies(Reply(status=504), Reply("Hello"))
    ask(provider, "chat", max_retries=1)
    run = only_run()
    assert (run.status, run.cost_usd, run.cost_complete) == ("ok", provider.billed, False)
    assert "may have been billed" in run.spans[0].cost_note


def test_a_request_that_reached_no_server_is_free(provider):
    with pytest.raises(openai.APIConnectionError), spanloom.start_run("job"):
        ask(provider, "chat", base_url=f"http://127.0.0.1:{free_port()}/v1")
    run = only_run()
    assert (run.cost_usd, run.cost_complete, run.error_count) == (0, True, 1)


def test_a_cancelled_call_has_an_unknown_cost(provider):
    provider.replies(Reply(delay=100))

    async def impatient():
        task = asyncio.create_task(CALLERS["chat"](provider, True, False))
        await asyncio.to_thread(wait_for, lambda: provider.requests)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    asyncio.run(impatient())
    assert (only_run().status, only_run().cost_usd) == ("cancelled", None)

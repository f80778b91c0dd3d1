"""Only a request that its client numbers as a retry belongs to the call before it."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

import spanloom
from support.plain_calls import ASK, ask
from support.provider import Reply, Tokens, clients
from support.runs import all_runs, spans

pytestmark = pytest.mark.usefixtures("autolog")


@pytest.mark.parametrize("in_model_span", [False, True])
@pytest.mark.parametrize("client", ["chat", "gemini", "litellm-anthropic", "bedrock"])
def test_the_apps_own_repeats_are_each_put_to_the_budget(provider, client, in_model_span):
    provider.script = lambda _: Reply(status=504)
    block = spanloom.span("ask", kind="model" if in_model_span else "custom")
    with spanloom.budget(calls=2) as spent, block:
        for _ in range(5):
            with contextlib.suppress(Exception):
                ask(provider, client)
    assert (len(provider.requests), spent.spent_calls) == (2, 2)


@pytest.mark.slow
@pytest.mark.parametrize("client", ["gemini", "litellm-anthropic"])
def test_the_same_request_after_a_failure_is_a_call_of_its_own(provider, client):
    provider.replies(Reply("Busy", status=503), Reply("Hello"))
    with spanloom.budget(usd=1) as first, pytest.raises(Exception, match="Busy"):
        ask(provider, client)
    with spanloom.budget(usd=1) as second:
        ask(provider, client)
    assert [run.status for run in all_runs()] == ["error", "ok"]
    assert (first.spent_usd, second.spent_usd) == (0, pytest.approx(provider.billed))


def test_a_clients_retries_are_one_call_even_if_the_run_is_not_sampled(provider):
    spanloom.configure(sample_rate=0)
    provider.replies(Reply(status=429), Reply("Hello"))
    with spanloom.budget(calls=1) as spent:
        ask(provider, "chat", max_retries=1)
    assert (spent.spent_calls, spent.spent_tokens) == (1, 1100)


def test_a_retry_stays_with_its_own_user_and_budget(provider):
    provider.replies(Reply(status=429), Reply(status=429), Reply("Hi", tokens=Tokens(2000, 0)))

    def user(retries):
        with spanloom.budget(tokens=10**6) as spent, contextlib.suppress(openai.RateLimitError):
            ask(provider, "chat", max_retries=retries)
        return spent.spent_tokens

    with ThreadPoolExecutor(1) as pool:
        assert list(pool.map(user, [0, 1])) == [0, 2000]
    assert [run.spans[0].attrs.get("attempt") for run in all_runs()] == [None, 2]


def test_parallel_retries_of_one_request_are_not_mixed_up(provider):
    provider.replies(Reply(status=429), Reply(status=504), Reply("Hi"), Reply("Hi"))
    first_failed, second_done = threading.Event(), threading.Event()

    class Slow(openai.DefaultHttpxClient):
        def send(self, request: httpx2.Request, **options):
            if request.headers["x-stainless-retry-count"] == "1":
                first_failed.set()
                second_done.wait()
            return super().send(request, **options)

    slow = clients.plain_openai(provider, max_retries=1, http_client=Slow(verify=False))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(slow.chat.completions.create, model="gpt-5", messages=ASK)
        first_failed.wait()
        ask(provider, "chat", max_retries=1)
        second_done.set()
        first.result()
    first, second = all_runs()
    assert [len(spans(run, "model")) for run in (first, second)] == [1, 1]
    assert (first.cost_complete, second.cost_complete) == (True, False)
    assert first.duration_ms > second.duration_ms

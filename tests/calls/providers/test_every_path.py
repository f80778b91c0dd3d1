"""The same exchange gives the same messages, usage and cost, whoever reports it."""

import json
from datetime import UTC, datetime

import agents
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

import spanloom
from spanloom._calls.providers.routes import APIS
from spanloom.adapter import ModelCall, price, snapshot
from spanloom.stores import decode_batch, encode_batch
from spanloom_replay._proxy.listener import Proxy
from spanloom_replay._recordings.calls import span_of
from spanloom_replay._session import Session
from support.apps.modes import run_agent
from support.provider import Reply, Tokens, call, clients
from support.runs import spans

pytestmark = pytest.mark.slow

LANGCHAIN = {
    "chat": lambda p: clients.chat_openai(p, stream_usage=True),
    "responses": lambda p: clients.chat_openai(p, use_responses_api=True),
    "anthropic": clients.chat_anthropic,
    "gemini": clients.chat_gemini,
    "bedrock": clients.chat_bedrock,
}
WORDS = st.text('abé雪 "\\\n', min_size=1, max_size=12).map(lambda text: f"x{text}x")
COUNTS = st.integers(0, 5000)
NOW = datetime(2026, 12, 20, tzinfo=UTC)


@st.composite
def replies(draw, api):
    read, hidden = draw(COUNTS), draw(COUNTS) * (api != "bedrock")
    written = draw(COUNTS) * (api in ("anthropic", "bedrock"))
    searches = draw(st.integers(0, 2)) * (api in ("responses", "gemini"))
    sent, made = read + written + draw(COUNTS) + 1, hidden + draw(COUNTS) + 1
    return Reply(
        draw(WORDS),
        [call("wave", hand=hand) for hand in draw(st.lists(WORDS, max_size=2))],
        Tokens(sent, made, read, written, reasoning=hidden, web_searches=searches),
    )


class Elsewhere:
    def __init__(self, url):
        self.url = url


@pytest.fixture
def proxy(provider):
    session = Session()
    proxy = Proxy(lambda: session)
    proxy.route({"A": provider.url})
    proxy.exchanges = session.exchanges
    yield proxy
    proxy.close()


def account(span):
    def without_ids(value):
        if isinstance(value, dict):
            return {key: without_ids(item) for key, item in value.items() if key != "id"}
        return list(map(without_ids, value)) if isinstance(value, list) else value

    return without_ids([span.input, span.output]), span.usage, span.cost_usd, span.cost_note


def accounts(provider, proxy, reply, ask, *paths):
    """Of the first call, by each set of adapters and then by the proxy."""
    found = []
    for adapters in paths:
        provider.script = lambda request: reply
        spanloom.autolog(disable=True)
        spanloom.autolog(adapters=adapters)
        with spanloom.start_run("job") as job:
            ask()
        [only] = spans(spanloom.get_run(job.id), "model")
        assert only.cost_usd == pytest.approx(provider.ledger[-1].usd)
        found.append(account(only))
    return [*found, account(span_of(proxy.exchanges()[-1]))]


@pytest.mark.parametrize("api", LANGCHAIN)
def test_langchain_the_client_and_the_proxy_agree(provider, proxy, api):
    model = LANGCHAIN[api](Elsewhere(f"{proxy.url}/A"))
    model = model.bind_tools(
        [
            {
                "name": "wave",
                "description": "Wave.",
                "parameters": {"type": "object", "properties": {}},
            }
        ]
    )

    @settings(max_examples=12)
    @given(replies(api), st.lists(WORDS, min_size=5, max_size=5), st.booleans())
    def check(reply, texts, streamed):
        earlier = [{"name": "wave", "args": {"hand": texts[0]}, "id": f"c{n}"} for n in (1, 2)]
        history = [
            SystemMessage(texts[1]),
            HumanMessage(texts[2]),
            AIMessage(texts[3], tool_calls=earlier),
        ]
        history += [ToolMessage(texts[4], tool_call_id=each["id"]) for each in earlier]

        def ask():
            return list(model.stream(history)) if streamed else model.invoke(history)

        paths = ["langchain"], ["clients"], ["langchain", "clients"]
        first, *others = accounts(provider, proxy, reply, ask, *paths)
        assert others == [first] * len(others)

    check()


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_the_agents_sdk_the_client_and_the_proxy_agree(provider, proxy, api):
    spanloom.autolog()  # This removes the SDK's own exporter.

    @agents.function_tool
    def wave(hand: str) -> str:
        return "waved"

    @settings(max_examples=12)
    @given(replies(api), WORDS, WORDS, st.sampled_from(["async", "stream"]))
    def check(reply, system, question, mode):
        def ask():
            agent = agents.Agent(
                "Desk",
                instructions=system,
                model=clients.agents_model(Elsewhere(f"{proxy.url}/A"), api),
                model_settings=agents.ModelSettings(include_usage=True),
                tools=[wave],
                tool_use_behavior="stop_on_first_tool",
            )
            run_agent(mode, agent, question)

        paths = ["openai-agents"], ["clients"], ["openai-agents", "clients"]
        first, *others = accounts(provider, proxy, reply, ask, *paths)
        assert others == [first] * 3

    check()


KEYS = st.sampled_from(
    """usage usageMetadata model id content choices message delta index tool_calls function output
    type role parts candidates text data embedding input messages contents iterations input_tokens
    output_tokens prompt_tokens cost error response item tools tool_usage steps summary source
    content_block toolUse contentBlockDelta audio arguments groundingMetadata cache_control
    """.split()  # noqa: SIM905
)
KINDS = """message_start content_block_start content_block_delta message_delta reasoning image text
    tool_result server_tool_use compaction fallback response.completed web_search_call""".split()  # noqa: SIM905
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(KINDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=15,
)


@settings(max_examples=150)
@given(st.lists(st.dictionaries(KEYS, JUNK, max_size=6), min_size=2, max_size=4))
def test_a_reply_of_any_shape_gives_a_span_that_can_be_stored(bodies):
    request, *events = (json.dumps(body).encode() for body in bodies)
    for api in APIS:
        for reply in events[0], b"".join(b"data: %s\n\n" % event for event in events):
            (found := ModelCall(api, request)).read_reply(reply)
            ending = found.ending()
            snapshot([found.opening(), ending["output"]])
            bill = {name: ending[name] for name in ("model", "usage", "billing")}
            span = spanloom.Span(id="0" * 16, kind="model", name="", started_at=NOW, **bill)
            event = spanloom.SpanEnd(run_id="0" * 32, project="p", span=price(span))
            assert decode_batch(encode_batch([event])) == [event]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("start", ["", "\ufeff", ": keep-alive\n\n"])
def test_server_sent_events_with_any_line_ending(start, ending):
    frames = 'data: {"choices": [{"delta":\ndata: {"content": "Hi"}}]}\n\n'
    frames += 'data:{"usage": {"prompt_tokens": 7}}'
    (found := ModelCall("chat", {})).read_reply((start + frames).replace("\n", ending).encode())
    assert found.ending()["usage"].input_tokens == 7
    assert snapshot(found.ending()["output"])[0]["parts"] == [{"type": "text", "content": "Hi"}]

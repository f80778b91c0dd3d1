"""Whole applications replay from `autolog()` alone, with the same tree and no tool run."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.tools import tool
from pydantic import BaseModel

import spanloom
from spanloom.testing import outline
from support.apps import deep
from support.apps.modes import run_graph
from support.plain_calls import ASK, ask
from support.provider import Reply, call, clients

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("autolog")]
MODELS = {
    "responses": lambda provider: clients.chat_openai(provider, use_responses_api=True),
    "anthropic": clients.chat_anthropic,
    "gemini": clients.chat_gemini,
    "bedrock": clients.chat_bedrock,
}


class Tide(BaseModel):
    hour: int


@pytest.mark.parametrize("mode", ["sync", "stream"])
@pytest.mark.parametrize("api", MODELS)
def test_an_agent_with_a_tool_and_structured_output_on_each_api(provider, replaying, api, mode):
    ran = []
    lookup = tool("lookup", description="Look up.")(lambda query: ran.append(query) or "noon")
    agent = create_agent(MODELS[api](provider), [lookup], response_format=ToolStrategy(Tide))
    provider.replies(
        Reply(calls=[call("lookup", query="tides")], reasoning="Hm."),
        Reply(calls=[call("Tide", hour=12)]),
    )
    run_graph(mode, agent, {"messages": "When?"})
    tree = outline(spanloom.get_run("last"))
    with replaying() as session:
        assert run_graph(mode, agent, {"messages": "When?"})["structured_response"].hour == 12
    assert (ran, outline(spanloom.get_run("last")), session.player.notes) == (["tides"], tree, [])


@pytest.mark.parametrize("tools", ["live", "recorded"])
def test_a_deep_agent_and_its_sub_agents(provider, replaying, tools):
    agent, given = deep.deep_agent(provider), deep.QUESTION
    first = agent.invoke(given)
    with replaying(tools=tools):
        again = agent.invoke(given)
    assert [m.content for m in again["messages"]] == [m.content for m in first["messages"]]
    assert again.get("todos") == first.get("todos")


def test_a_call_that_the_program_gave_up_is_given_up_again(provider, replaying):
    async def work():
        create = clients.plain_openai(provider, is_async=True).chat.completions.create
        with spanloom.start_run("job"):
            slow = asyncio.ensure_future(create(model="gpt-5", messages=ASK))
            while not provider.requests:
                await asyncio.sleep(0.01)
            await create(model="gpt-4o-mini", messages=ASK)
            await asyncio.sleep(0.01)
            slow.cancel()
            return await asyncio.gather(slow, return_exceptions=True)

    provider.script = lambda request: Reply("ok", delay=60 * (request.model == "gpt-5"))
    asyncio.run(work())
    with replaying():
        assert [type(each) for each in asyncio.run(work())] == [asyncio.CancelledError]


@pytest.mark.parametrize("client", ["azure", "gemini", "litellm-anthropic"])
@pytest.mark.parametrize("mode", ["sync", "astream"])
def test_a_fork_changes_the_model_wherever_the_api_names_it(provider, replaying, client, mode):
    ask(provider, client, mode)
    with replaying(live_from=1, model="other-model"):
        ask(provider, client, mode)
    assert [request.model for request in provider.requests[1:]] == ["other-model"]
    assert len(spanloom.get_run("last").spans) == 1

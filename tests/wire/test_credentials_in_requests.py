"""A request's settings and tools may carry the keys to other services."""

import agents
import pytest

import spanloom
from support.apps.modes import run_agent
from support.plain_calls import ASK
from support.provider import Canned, clients
from support.runs import only_run, span

pytestmark = pytest.mark.usefixtures("autolog")
SECRET = "opensesame"
MCP = {
    "type": "mcp",
    "server_label": "shop",
    "server_url": "https://shop.example",
    "headers": {"X-Shop": SECRET},
    "authorization": SECRET,
}
SEARCH = {"index_name": "shop", "authentication": {"type": "api_key", "key": SECRET}}
SHELL = {"type": "shell", "name": "shop", "domain_secrets": [{"name": "KEY", "value": SECRET}]}
REPLY = {"id": "r", "model": "gpt-5", "output": [], "tools": [MCP]}
REPLY |= {"choices": [{"message": {"role": "assistant", "content": "Hi"}}]}


def mcp_servers(provider):
    server = {"type": "url", "name": "shop", "url": "https://x", "authorization_token": SECRET}
    create = clients.plain_anthropic(provider).beta.messages.create
    create(model="claude-opus-5", max_tokens=9, messages=ASK, mcp_servers=[server])


def data_sources(provider):
    sources = {"data_sources": [{"type": "azure_search", "parameters": SEARCH}]}
    create = clients.plain_openai(provider).chat.completions.create
    create(model="gpt-5", messages=ASK, extra_body=sources)


def gemini_retrieval(provider):
    auth = {"apiKeyConfig": {"apiKeyString": SECRET}}
    tool = {"retrieval": {"externalApi": {"endpoint": "shop", "authConfig": auth}}}
    config = {"http_options": {"extra_body": {"tools": [tool]}}}
    client = clients.plain_gemini(provider)
    client.models.generate_content(model="gemini-3.5-flash", contents="Hi", config=config)


def hosted_mcp_tool(provider):
    tool = agents.HostedMCPTool(MCP)
    said = {"type": "output_text", "text": "Hi", "annotations": []}
    message = {"id": "m", "type": "message", "role": "assistant", "content": [said]}
    provider.canned[0] = Canned(REPLY | {"output": [message]})
    run_agent(
        "async", agents.Agent("Desk", model=clients.agents_model(provider), tools=[tool]), "Hi"
    )


WAYS = {
    "mcp_servers": mcp_servers,
    "data_sources": data_sources,
    "Gemini's retrieval": gemini_retrieval,
    "an MCP tool": lambda p: clients.plain_openai(p).responses.create(model="gpt-5", tools=[MCP]),
    "a shell": lambda p: clients.plain_openai(p).responses.create(model="gpt-5", tools=[SHELL]),
    "an agent's MCP tool": hosted_mcp_tool,
    "LangChain's extra_headers": lambda p: clients.chat_openai(p).invoke(
        "Hi", user="shop", extra_headers={"X-Shop": SECRET}, extra_query={"code": SECRET}
    ),
    "LangChain's extra_body": lambda p: clients.chat_openai(
        p, extra_body={"data_sources": [{"parameters": SEARCH}]}
    ).invoke("Hi"),
    "LangChain's MCP tool": lambda p: clients.chat_openai(p).bind_tools([MCP]).invoke("Hi"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("masks", [True, False])
def test_they_are_never_stored(provider, way, masks):
    spanloom.configure(mask_credentials=masks, sinks=[sink := spanloom.MemorySink()])
    provider.answers(Canned(REPLY))
    WAYS[way](provider)
    assert SECRET in str(provider.received)
    assert "shop" in str(span(only_run(), "model").attrs)
    assert SECRET not in str(sink.events(only_run().id))


def test_a_schema_may_have_a_field_of_such_a_name(provider):
    schema = {"type": "object", "properties": {"headers": {"type": "string"}}}
    tool = {"type": "function", "name": "fetch", "parameters": schema}
    shape = {"format": {"type": "json_schema", "name": "page", "schema": schema}}
    clients.plain_openai(provider).responses.create(
        model="gpt-5", input="Hi", tools=[tool], text=shape
    )
    assert only_run().spans[0].attrs["tools"] == [tool]
    assert only_run().spans[0].attrs["settings"] == {"text": shape}

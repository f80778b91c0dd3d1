"""An agent that calls a tool as often as a test says, in either framework."""

from support.provider import Reply, Tokens, call
from support.provider.clients import agents_model, chat_openai


def lookup(query: str) -> str:
    """Look something up."""
    return f"about {query}"


def asks_for(provider, queries, answer="Done.", tokens=None):
    """A turn for each item of `queries`; a list in it is one turn's parallel calls."""
    tokens = tokens or Tokens()
    turns = [each if isinstance(each, list) else [each] for each in queries]
    provider.replies(
        *(Reply(calls=[call("lookup", query=q) for q in turn], tokens=tokens) for turn in turns),
        Reply(answer, tokens=tokens),
    )


def langgraph_agent(provider, tool=lookup, model="gpt-5", instructions="Help.", name="helper"):
    from langchain.agents import create_agent
    from langchain_core.tools import tool as as_tool

    tools = [as_tool("lookup", description="Look up.")(tool)]
    client = chat_openai(provider, model, stream_usage=True)
    return create_agent(client, tools, system_prompt=instructions, name=name)


def sdk_agent(provider, tool=lookup, model="gpt-5", instructions="Help.", name="helper"):
    from agents import Agent, function_tool

    tools = [function_tool(tool, name_override="lookup")]
    client = agents_model(provider, model=model)
    return Agent(name, instructions=instructions, tools=tools, model=client)


def ask(framework, provider, question="Go", **options):
    if framework == "langgraph":
        return langgraph_agent(provider, **options).invoke({"messages": [("user", question)]})
    from agents import Runner

    return Runner.run_sync(sdk_agent(provider, **options), question, max_turns=50)


FRAMEWORKS = ("langgraph", "agents")

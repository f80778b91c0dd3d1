"""deepagents: an orchestrator delegates to a sub-agent with its own model and tool."""

from deepagents import create_deep_agent
from langchain_core.tools import tool

from support.provider import Reply, Tokens, call
from support.provider.clients import chat_anthropic, chat_openai

QUESTION = {"messages": [{"role": "user", "content": "What is the weather in Oslo?"}]}
ANSWER = "It is 4 degrees in Oslo."


@tool
def thermometer(city: str) -> str:
    """Read the temperature in a city."""
    return f"4 degrees in {city}"


def deep_agent(provider, sub_agent="forecaster", **options):
    def script(request):
        if "thermometer" in request.tools:
            asks = call("thermometer", city="Oslo")
            tokens = Tokens(700, 50)
            return (
                Reply("4 degrees", tokens=tokens)
                if request.tool_results
                else Reply(calls=[asks], tokens=tokens)
            )
        asks = call("task", description="Find the weather in Oslo", subagent_type=sub_agent)
        return Reply(ANSWER) if request.tool_results else Reply(calls=[asks])

    provider.script = script
    forecaster = {
        "name": sub_agent,
        "description": "Knows the weather.",
        "system_prompt": "Use the thermometer.",
        "model": chat_anthropic(provider),
        "tools": [thermometer],
    }
    model = chat_openai(provider, stream_usage=True)
    return create_deep_agent(model, subagents=[forecaster], **options)

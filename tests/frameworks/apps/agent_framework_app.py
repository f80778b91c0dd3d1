import asyncio

import tracing
from agent_framework import Agent
from agent_framework.openai import OpenAIChatClient

tracing.start()


def weather(city: str) -> str:
    """Tell the weather in a city."""
    return "sunny"


agent = Agent(client=OpenAIChatClient(model="gpt-5"), name="desk", tools=[weather])
print(asyncio.run(agent.run("What is the weather in Oslo?")))

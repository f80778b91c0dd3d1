import asyncio

import tracing
from google.adk.agents import Agent
from google.adk.runners import InMemoryRunner

tracing.start()


def weather(city: str) -> str:
    """Tell the weather in a city."""
    return "sunny"


runner = InMemoryRunner(Agent(name="desk", model="gemini-3.5-flash", tools=[weather]))
asyncio.run(runner.run_debug("What is the weather in Oslo?", user_id="ada", session_id="chat-1"))

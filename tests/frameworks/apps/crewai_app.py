import os

import tracing
from crewai import Agent, Crew, Task
from crewai.tools import tool
from openinference.instrumentation.crewai import CrewAIInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor

tracing.start()
CrewAIInstrumentor().instrument()
if "exporter" in os.environ["TRACING"]:
    OpenAIInstrumentor().instrument()


@tool
def weather(city: str) -> str:
    """Tell the weather in a city."""
    return "sunny"


agent = Agent(role="desk", goal="Answer", backstory="A clerk", llm="gpt-5", tools=[weather])
task = Task(description="What is the weather in Oslo?", expected_output="A sentence", agent=agent)
print(Crew(name="shop", agents=[agent], tasks=[task]).kickoff())

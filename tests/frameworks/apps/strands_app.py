import tracing
from strands import Agent, tool
from strands.models.openai import OpenAIModel

tracing.start()


@tool
def weather(city: str) -> str:
    """Tell the weather in a city."""
    return "sunny"


agent = Agent(
    name="desk",
    model=OpenAIModel(model_id="gpt-5"),
    tools=[weather],
    trace_attributes={"user.id": "ada", "session.id": "chat-1"},
    callback_handler=None,
)
print(agent("What is the weather in Oslo?"))

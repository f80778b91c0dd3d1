"""One question with one tool, asked through each kind of client."""

QUESTION = {"role": "user", "content": "Weather in Oslo?"}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
OPENAI_TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]


def weather(city: str) -> str:
    """The weather in a city."""
    return "sunny"


def ask_chat(create, model, tool):
    """`create` takes the arguments of OpenAI's Chat Completions."""
    asked = create(model=model, messages=[QUESTION], tools=OPENAI_TOOLS).choices[0].message
    result = {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": tool(city="Oslo")}
    messages = [QUESTION, asked.model_dump(exclude_none=True), result]
    return create(model=model, messages=messages, tools=OPENAI_TOOLS).choices[0].message.content


def ask_anthropic(client, tool):
    tools = [{"name": "weather", "input_schema": CITY}]
    settings = {"model": "claude-sonnet-4-5", "max_tokens": 500, "tools": tools}
    asked = client.messages.create(messages=[QUESTION], **settings).content[0]
    result = {"type": "tool_result", "tool_use_id": asked.id, "content": tool(city="Oslo")}
    messages = [
        QUESTION,
        {"role": "assistant", "content": [asked.model_dump(exclude_none=True)]},
        {"role": "user", "content": [result]},
    ]
    return client.messages.create(messages=messages, **settings).content[0].text


def ask_langchain(**config):
    from langchain.agents import create_agent

    agent = create_agent("anthropic:claude-sonnet-4-5", [weather], name="forecaster")
    agent.invoke({"messages": [QUESTION]}, config)

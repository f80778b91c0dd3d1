"""Asks each of its arguments in turn. The variables WAY, BUDGET and RESUME choose how."""

import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path

import claude_agent_sdk as sdk
import tracing
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

import spanloom

tracing.start()
read_messages = SubprocessCLITransport.read_messages


async def read_and_keep(transport):
    with Path("messages.jsonl").open("a", buffering=1) as kept:
        async for message in read_messages(transport):
            print(json.dumps(message), file=kept)
            yield message


SubprocessCLITransport.read_messages = read_and_keep


@sdk.tool("weather", "Tell the weather in a city.", {"city": str})
async def weather(arguments):
    with spanloom.span("look up"):
        return {"content": [{"type": "text", "text": "sunny"}]}


options = sdk.ClaudeAgentOptions(
    model="claude-sonnet-4-5",
    mcp_servers={"shop": sdk.create_sdk_mcp_server("shop", tools=[weather])},
    allowed_tools=["mcp__shop__weather", "Agent"],
    agents={"scout": sdk.AgentDefinition(description="Looks things up.", prompt="You are SCOUT.")},
    resume=os.environ.get("RESUME"),
)


async def show(messages):
    async for message in messages:
        print(type(message).__name__, getattr(message, "result", ""))


async def with_query():
    for prompt in sys.argv[1:]:
        await show(sdk.query(prompt=prompt, options=options))


async def with_client():
    async with sdk.ClaudeSDKClient(options) as client:
        for prompt in sys.argv[1:]:
            try:
                await client.query(prompt)
                await show(client.receive_response())
            except spanloom.BudgetExceeded:
                print("refused")


limit = os.environ.get("BUDGET")
with spanloom.budget(usd=float(limit)) if limit else contextlib.nullcontext():
    asyncio.run(with_client() if os.environ.get("WAY") == "client" else with_query())

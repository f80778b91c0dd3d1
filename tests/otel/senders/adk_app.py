"""Google's Agent Development Kit, in any version: an agent with a tool."""

import asyncio

import turns
from google.adk.agents import Agent
from google.adk.runners import InMemoryRunner
from google.genai import types
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)


async def main():
    agent = Agent(name="forecaster", model="gemini-3.5-flash", tools=[turns.weather])
    runner = InMemoryRunner(agent, app_name="shop")
    ids = {"user_id": "ada", "session_id": "harbour"}
    await runner.session_service.create_session(app_name="shop", **ids)
    question = types.Content(role="user", parts=[types.Part(text=turns.QUESTION["content"])])
    async for _ in runner.run_async(new_message=question, **ids):
        pass


asyncio.run(main())

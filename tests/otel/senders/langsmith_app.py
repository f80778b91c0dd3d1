"""The LangSmith SDK in its OpenTelemetry mode: its wrappers under `traceable`, and LangChain."""

import os

os.environ["LANGSMITH_ENDPOINT"] = os.environ.pop("OTEL_EXPORTER_OTLP_ENDPOINT")
os.environ["LANGSMITH_API_KEY"] = os.environ.get("KEY", "any")
os.environ |= {"LANGSMITH_TRACING": "true", "LANGSMITH_TRACING_MODE": "otel"}

import turns
from anthropic import Anthropic
from langchain_core.tracers.langchain import wait_for_all_tracers
from langsmith import traceable
from langsmith.wrappers import wrap_anthropic, wrap_openai
from openai import OpenAI
from opentelemetry import trace

LABELS = {"tags": ["eu"], "metadata": {"user_id": "ada", "session_id": "harbour", "plan": "pro"}}
tool = traceable(run_type="tool")(turns.weather)


@traceable(**LABELS)
def on_openai(question):
    return turns.ask_chat(wrap_openai(OpenAI()).chat.completions.create, "gpt-5", tool)


@traceable(**LABELS)
def on_anthropic(question):
    return turns.ask_anthropic(wrap_anthropic(Anthropic()), tool)


on_openai(turns.QUESTION["content"])
on_anthropic(turns.QUESTION["content"])
turns.ask_langchain(**LABELS)
wait_for_all_tracers()
trace.get_tracer_provider().force_flush()

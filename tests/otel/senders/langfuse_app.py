"""The Langfuse SDK: its OpenAI wrapper under `observe`, and its LangChain handler."""

import os

import turns
from langfuse import Langfuse, observe, propagate_attributes
from langfuse.langchain import CallbackHandler
from langfuse.openai import OpenAI

langfuse = Langfuse(
    base_url=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"],
    public_key="pk-any",
    secret_key=os.environ.get("KEY", "sk-any"),
    release="1.4.0",
)
client = OpenAI()


@observe(as_type="agent")
def forecaster(question):
    client.embeddings.create(model="text-embedding-3-large", input=["Oslo"])
    tool = observe(as_type="tool")(turns.weather)
    return turns.ask_chat(client.chat.completions.create, "gpt-5", tool)


labels = {"user_id": "ada", "session_id": "harbour", "tags": ["eu"], "metadata": {"plan": "pro"}}
with propagate_attributes(**labels):
    forecaster(turns.QUESTION["content"])
    turns.ask_langchain(callbacks=[CallbackHandler()])
langfuse.shutdown()

"""Play back what `nox -s frameworks` has captured from the real frameworks."""

import asyncio
import json
from pathlib import Path

import httpx
from opentelemetry import trace

from spanloom_claude_agent import _connection

CAPTURED = Path(__file__).parents[1] / "frameworks" / "captured"
QUESTION = "What is the weather in Oslo?"


def send_call(provider):
    body = {"model": "gpt-5", "messages": [{"role": "user", "content": QUESTION}]}
    return httpx.post(f"{provider.url}/v1/chat/completions", json=body).status_code


def play_spans(framework, provider=None):
    """Make a framework's spans again. With `provider`, each model span sends its call."""
    for told in json.loads((CAPTURED / f"{framework}.json").read_text()):
        _play(told, provider)


def _play(told, provider):
    tracer = trace.get_tracer(told["scope"])
    attributes = told["attributes"]
    kinds = {attributes.get("gen_ai.operation.name"), attributes.get("openinference.span.kind")}
    with tracer.start_as_current_span(told["name"], kind=trace.SpanKind[told["kind"]]) as span:
        span.set_attributes(attributes)
        for child in told["children"]:
            _play(child, provider)
        if provider and kinds & {"chat", "generate_content", "LLM"}:
            send_call(provider)
        for name, event in told["events"]:
            span.add_event(name, event)


class _Transport:
    def __init__(self, messages):
        self.messages = messages

    async def write(self, data):
        pass

    async def read_messages(self):
        while self.messages:
            message = self.messages.pop(0)
            if isinstance(message, Exception):
                raise message
            yield message

    async def close(self):
        pass


class ClaudeQuery:
    """Drives a transport as the SDK's `Query` does, with Claude Code's captured messages."""

    def __init__(self, messages):
        self.transport = _Transport(messages)
        self.hooks = {}
        self._incoming = None

    async def receive_frame(self):
        self._incoming = self._incoming or self.transport.read_messages()
        message = await anext(self._incoming, None)
        if message and message["type"] == "hook":
            for matcher in self.hooks.get("PostToolBatch", ()):
                if await matcher["hooks"][0](message, None, {}):
                    self._stop()
        return message

    def _stop(self):
        """Claude Code makes no more calls, and gives a result."""
        self.transport.messages[:] = [{"type": "result", "subtype": "success"}]

    async def ask(self, *prompts):
        """Return the last result of each prompt, or of all that follows the last one."""
        answers = []
        try:
            for prompt in prompts:
                sent = {"type": "user", "message": {"role": "user", "content": prompt}}
                await self.transport.write(json.dumps(sent))
                while message := await self.receive_frame():
                    if message["type"] == "result":
                        answers.append(message.get("result"))
                        if prompt != prompts[-1]:
                            break
        finally:
            await self.transport.close()
        return answers


_connection.wrap_query(ClaudeQuery)


def claude_messages(name):
    return [json.loads(line) for line in (CAPTURED / f"{name}.jsonl").read_text().splitlines()]


def ask_claude(messages, *prompts):
    return asyncio.run(ClaudeQuery(messages).ask(*prompts))

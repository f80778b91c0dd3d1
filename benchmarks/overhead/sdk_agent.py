"""An Agents SDK run whose model answers at once: a guardrail, a handoff, then tool calls."""

import asyncio
import functools
import json
from typing import Any

import agents
import httpx2
import openai
from agents.models.chatcmpl_converter import Converter
from openai.types.chat import ChatCompletionMessage

from benchmarks._common import prose
from benchmarks.overhead import provider


class InstantModel(agents.Model):
    """Fills in its span as the SDK's Chat Completions model does."""

    def __init__(self, turns: int) -> None:
        self._turns = turns

    def _reply(self, turn: int) -> dict[str, Any]:
        if turn == self._turns:
            return {"role": "assistant", "content": prose(200)}
        function = {"name": "look_up", "arguments": json.dumps({"topic": prose(20)})}
        if turn == 1:
            function = {"name": "transfer_to_expert", "arguments": "{}"}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        return {"role": "assistant", "tool_calls": [call]}

    async def get_response(self, *_: Any, **request: Any) -> agents.ModelResponse:
        turn = (len(request["input"]) + 1) // 2
        usage = agents.Usage(requests=1, input_tokens=500 + 300 * turn, output_tokens=50)
        system = {"role": "system", "content": request["system_instructions"]}
        with agents.generation_span(
            model="gpt-4o-mini", disabled=request["tracing"].is_disabled()
        ) as span:
            sent: list[Any] = [system, *Converter.items_to_messages(request["input"])]
            span.span_data.input, span.span_data.output = sent, [reply := self._reply(turn)]
            span.span_data.usage = {"input_tokens": usage.input_tokens, "output_tokens": 50}
        items = Converter.message_to_output_items(ChatCompletionMessage(**reply))
        return agents.ModelResponse(items, usage, response_id=None)

    def stream_response(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError


@agents.function_tool
async def look_up(topic: str) -> str:
    """Find the handbook's page on a topic."""
    return prose(1000)


@agents.input_guardrail
async def on_topic(context: Any, agent: Any, question: Any) -> agents.GuardrailFunctionOutput:
    return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)


def openai_model(turns: int) -> agents.Model:
    transport = provider.transport(functools.partial(provider.response, turns))
    http_client = httpx2.AsyncClient(transport=transport)
    client = openai.AsyncOpenAI(api_key="none", base_url=provider.BASE_URL, http_client=http_client)
    return agents.OpenAIResponsesModel(provider.MODEL, client)


class SdkAgent:
    def __init__(self, turns: int, has_client: bool) -> None:
        agents.set_trace_processors([])
        self._turns = turns
        model = openai_model(turns) if has_client else InstantModel(turns)
        expert = agents.Agent[None](
            "expert", instructions=prose(2048), model=model, tools=[look_up]
        )
        self._desk = expert.clone(name="desk", handoffs=[expert], input_guardrails=[on_topic])

    def run(self, times: int) -> None:
        asyncio.run(self._run(times))

    async def _run(self, times: int) -> None:
        for _ in range(times):
            await agents.Runner.run(self._desk, prose(200), max_turns=self._turns)

"""A triage agent with a guardrail, a handoff and a tool, on a scripted model."""

import json
from typing import Any

import httpx2
from agents import (
    Agent,
    GuardrailFunctionOutput,
    OpenAIChatCompletionsModel,
    RunConfig,
    Runner,
    function_tool,
    input_guardrail,
)
from openai import AsyncOpenAI


def _completion(tokens_in: int, tokens_out: int, **message: Any) -> dict[str, Any]:
    usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}
    return {
        "id": "scripted",
        "object": "chat.completion",
        "choices": [{"index": 0, "message": {"role": "assistant", **message}}],
        "usage": usage | {"total_tokens": tokens_in + tokens_out},
    }


def _calling(name: str, **arguments: Any) -> list[dict[str, Any]]:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return [{"id": f"call_{name}", "type": "function", "function": function}]


@function_tool
def find_invoice(month: str) -> str:
    """Look up the customer's invoice for a month."""
    return f"{month}: charged twice, 49.00 each"


@input_guardrail(run_in_parallel=False)
def on_topic(context: Any, agent: Any, question: Any) -> GuardrailFunctionOutput:
    return GuardrailFunctionOutput(None, tripwire_triggered=False)


def run() -> None:
    script = [
        _completion(380, 14, tool_calls=_calling("transfer_to_billing")),
        _completion(520, 22, tool_calls=_calling("find_invoice", month="March")),
        _completion(590, 31, content="Yes, March was charged twice. I have refunded 49.00."),
    ]
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=script.pop(0)))
    client = AsyncOpenAI(
        api_key="none",
        base_url="http://scripted.invalid",
        http_client=httpx2.AsyncClient(transport=transport, trust_env=False),
    )
    model = OpenAIChatCompletionsModel("scripted-demo", client)
    billing = Agent(
        "Billing", instructions="Settle billing questions.", model=model, tools=[find_invoice]
    )
    triage = Agent("Triage", model=model, handoffs=[billing], input_guardrails=[on_topic])
    config = RunConfig(workflow_name="support_desk (scripted demo)")
    Runner.run_sync(triage, "Was I charged twice in March?", run_config=config)

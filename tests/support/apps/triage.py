"""Agents SDK: a triage agent hands off to a specialist with a tool, behind two guardrails."""

from agents import Agent, GuardrailFunctionOutput, ModelSettings, function_tool, input_guardrail

from support.provider import Reply, Tokens, call
from support.provider.clients import agents_model

QUESTION = "Was I charged twice in March?"
ANSWER = "Yes. I have refunded the second charge of 49.00."


def triage_agent(
    provider, api="responses", *, trips=False, tool_raises=False, loops=False, **tool_options
):
    """`tool_options`, such as `needs_approval=True`, go to `function_tool`."""

    def script(request):
        if "transfer_to_billing" in request.tools:
            return Reply(calls=[call("transfer_to_billing")], tokens=Tokens(400, 20))
        if loops or len(request.tool_results) < 2:
            return Reply(calls=[call("find_invoice", month="March")], tokens=Tokens(900, 30))
        return Reply(ANSWER, tokens=Tokens(2000, 60, cache_read=1500))

    provider.script = script

    @function_tool(**tool_options)
    def find_invoice(month: str) -> str:
        """Look up the invoice for a month."""
        if tool_raises:
            raise ConnectionError("the ledger is down")
        return f"{month}: charged twice, 49.00 each"

    @input_guardrail(run_in_parallel=False)
    def on_topic(context, agent, question):
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    @input_guardrail(run_in_parallel=False)
    def no_secrets(context, agent, question):
        return GuardrailFunctionOutput(None, tripwire_triggered=trips)

    common = {
        "model": agents_model(provider, api),
        "model_settings": ModelSettings(include_usage=True),
    }
    billing = Agent(
        "Billing", instructions="Settle billing questions.", tools=[find_invoice], **common
    )
    return Agent(
        "Triage",
        instructions="Route the customer.",
        handoffs=[billing],
        input_guardrails=[on_topic, no_secrets],
        **common,
    )

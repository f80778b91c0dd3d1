"""Gemini's Interactions API."""

from typing import Any

from spanloom._calls.providers.counts import Counts
from spanloom._calls.providers.data import Fields, append, count, fields, objects, text
from spanloom._calls.providers.gemini import (
    MIXED_TOOL_TOKENS,
    add_modalities,
    add_searches,
    tier_of,
)
from spanloom._calls.providers.messages import MESSAGES
from spanloom._calls.providers.reader import Reader, Reply
from spanloom._schema.span import Usage

_BY_MODALITY = {
    "input_tokens_by_modality": "input_{}_tokens",
    "tool_use_tokens_by_modality": "input_{}_tokens",
    "cached_tokens_by_modality": "cache_{}_read_tokens",
    "output_tokens_by_modality": "output_{}_tokens",
}
_TOOL_TOKENS = ("total_tool_use_tokens", "tool_use_tokens_by_modality")
_FREE_RETRIEVAL = ("google_search", "google_maps")
_CHARGED_STEPS = (
    *("url_context_call", "code_execution_call", "file_search_call", "retrieval_call"),
    "mcp_server_tool_call",
)
_FAILURES = ("failed", "incomplete", "budget_exceeded")
_STEP_ROLES = {"user_input": "user", "model_output": "assistant"}


def _as_message(step: Fields, role: str) -> Fields:
    if (kind := str(step.get("type"))) in _STEP_ROLES:
        return {"role": _STEP_ROLES[kind], "content": step.get("content")}
    if kind == "function_result":
        return {"role": "tool", "tool_call_id": step.get("call_id"), "content": step.get("result")}
    is_the_models = kind in ("thought", "function_call")
    return (
        step
        if "role" in step
        else {"role": "assistant" if is_the_models else role, "content": [step]}
    )


def _read_prompt(request: Fields) -> Any:
    said, system = request.get("input"), request.get("system_instruction")
    steps = [{"type": "text", "text": said}] if text(said) else objects(said) or objects([said])
    messages = [_as_message(step, "user") for step in steps]
    return MESSAGES.wrap([*[{"role": "system", "content": system}] * bool(system), *messages])


def _charged_usage(body: Fields) -> tuple[Fields, str | None]:
    """Return the usage without what Search and Maps retrieved, and what is then unknown."""
    told = fields(body.get("usage"))
    groundings = objects(told.get("grounding_tool_count"))
    is_grounded = any(g.get("type") in _FREE_RETRIEVAL and g.get("count") for g in groundings)
    if not is_grounded or not told.get("total_tool_use_tokens"):
        return told, None
    charged = {key: value for key, value in told.items() if key not in _TOOL_TOKENS}
    steps = objects(body.get("steps")) + objects(body.get("started_steps"))
    is_mixed = any(step.get("type") in _CHARGED_STEPS for step in steps)
    return charged, MIXED_TOOL_TOKENS if is_mixed else None


def _read_reply(body: Fields, request: Fields) -> Reply:
    told, missing = _charged_usage(body)
    reply, counts = Reply(id=text(body.get("id")), model=text(body.get("model"))), Counts(told)
    reply.provider, reply.tier = "google", tier_of(body.get("service_tier"))
    reply.missing = missing
    if body.get("status") in _FAILURES:
        reply.finish_reason = body["status"]
    steps = [_as_message(step, "assistant") for step in objects(body.get("steps"))]
    reply.output = (
        MESSAGES.wrap(each for each in steps if each["role"] != "user") if steps else None
    )
    reply.is_pending = body.get("status") == "in_progress" and bool(request.get("background"))
    sent = counts.take("total_input_tokens") + counts.take("total_tool_use_tokens")
    reasoning, read = counts.take("total_thought_tokens"), counts.take("total_cached_tokens")
    made = counts.take("total_output_tokens") + reasoning
    reply.usage = Usage(sent, made, read, 0, reasoning) if sent or made else None
    for key, unit in _BY_MODALITY.items():
        details = objects(told.get(key))
        add_modalities(reply, unit, [(d.get("modality"), d.get("tokens")) for d in details])
    for tool in objects(told.get("grounding_tool_count")):
        if tool.get("type") == "google_search":
            add_searches(reply, reply.model or "", count(tool.get("count")))
        else:
            reply.units[f"{str(tool.get('type'))[:40]} groundings"] = count(tool.get("count"))
    counts.take("total_tokens", "initial_input_tokens")
    reply.units |= counts.unknown()
    return reply


def _join_stream(events: list[Fields]) -> tuple[Fields, bool]:
    body: Fields = {}
    said: Fields = {"type": "model_output"}
    for event in events:
        body |= fields(event.get("interaction"))
        append(said, "content", fields(event.get("delta")).get("text"))
    is_whole = any(event.get("event_type") == "interaction.completed" for event in events)
    started = [event["step"] for event in events if "step" in event]
    return body | {"steps": body.get("steps") or [said], "started_steps": started}, is_whole


READERS = {
    "gemini-interactions": Reader(
        content=("input", "system_instruction"),
        read_prompt=_read_prompt,
        read_reply=_read_reply,
        join_stream=_join_stream,
        has_token=lambda event: event.get("delta"),
        is_call=lambda request: "input" in request and ("model" in request or "agent" in request),
    )
}

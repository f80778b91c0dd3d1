"""Claude Code, Codex and Gemini CLI."""

import msgspec

from spanloom_otel._spans.billing import as_count, note_uncounted_cache
from spanloom_otel._spans.messages import answer_in, prompt_in
from spanloom_otel._spans.model import (
    COST,
    FIRST_CHUNK,
    INPUT_MESSAGES,
    OPERATION,
    OUTPUT_MESSAGES,
    SERVICE_TIER,
    USAGE,
    Dialect,
    OtelSpan,
    dig,
    fields,
    objects,
    parsed,
    take,
    take_seconds,
    take_text,
)

_CLAUDE_CODE_CALL_NAMES = {
    "model": "gen_ai.request.model",
    "output_tokens": USAGE + "output_tokens",
    "cache_read_tokens": USAGE + "cache_read.input_tokens",
    "cache_creation_tokens": USAGE + "cache_write.input_tokens",
    "cost_usd": COST,
    "stop_reason": "gen_ai.response.stop_reason",
    "status_code": "http.response.status_code",
    "response.model_output": "output.value",
}
_CLAUDE_CODE_TOOL_NAMES = {
    "tool_name": "gen_ai.tool.name",
    "tool_use_id": "gen_ai.tool.call.id",
    "tool_input": "input.value",
    "full_command": "input.value",
    "file_path": "input.value",
}
_CODEX_CALL_NAMES = {
    "codex.usage.reasoning_output_tokens": USAGE + "reasoning.output_tokens",
    "codex.usage.total_tokens": USAGE + "total_tokens",
}
_CODEX_TOOL_NAMES = {"tool_name": "gen_ai.tool.name", "call_id": "gen_ai.tool.call.id"}
_LEVELS_TO_THE_MODEL = 3


def _translate_claude_code(span: OtelSpan) -> None:
    attributes = span.attributes
    if attributes.get("success") is False:
        span.has_failed = True
        span.status_message = span.status_message or take_text(attributes, "error") or ""
    match span.name:
        case "claude_code.interaction":
            attributes[OPERATION] = "invoke_agent"
            span.offer("gen_ai.agent.name", "Claude Code")
            if attributes.get("user_prompt") != "<REDACTED>":
                span.rename({"user_prompt": "input.value"})
        case "claude_code.llm_request":
            attributes[OPERATION] = "chat"
            _read_claude_code_call(span)
        case "claude_code.tool":
            attributes[OPERATION] = "execute_tool"
            span.rename(_CLAUDE_CODE_TOOL_NAMES)
            for event in span.events:
                if event.name == "tool.output":
                    span.offer("output.value", event.attributes)
            span.events = [event for event in span.events if event.name != "tool.output"]


def _read_claude_code_call(span: OtelSpan) -> None:
    attributes = span.attributes
    # Its own count of the input leaves out the cache, as Anthropic's does.
    if as_count(attributes.get("input_tokens")) is not None:
        cached = [attributes.get("cache_read_tokens"), attributes.get("cache_creation_tokens")]
        counts = [attributes.pop("input_tokens"), *cached]
        span.offer(USAGE + "input_tokens", sum(as_count(count) or 0 for count in counts))
    if attributes.get("cache_ttl") == "1h":
        written = attributes.get("cache_creation_tokens")
        span.offer(USAGE + "cache_creation.ephemeral_1h_input_tokens", written)
    if attributes.get("speed") == "fast":
        span.offer(SERVICE_TIER, "fast")
    span.offer(FIRST_CHUNK, take_seconds(attributes, "ttft_ms"))
    span.rename(_CLAUDE_CODE_CALL_NAMES)


def _translate_codex(span: OtelSpan) -> None:
    attributes = span.attributes
    span.rename({"conversation.id": "gen_ai.conversation.id"})
    for event in span.events:
        # An event is named after its line in the source.
        event.name = take_text(event.attributes, "event.name") or event.name
        span.offer("gen_ai.conversation.id", event.attributes.get("conversation.id"))
    if USAGE + "input_tokens" in attributes:
        attributes[OPERATION] = "chat"
        span.rename(_CODEX_CALL_NAMES)
        span.offer("gen_ai.request.model", model_around(span))
    elif attributes.get("codex.tool.phase") == "dispatch":
        attributes[OPERATION] = "execute_tool"
        span.rename(_CODEX_TOOL_NAMES)
    elif span.name == "session_task.turn":
        attributes[OPERATION] = "invoke_agent"
        span.offer("gen_ai.agent.name", "Codex")


def model_around(span: OtelSpan) -> object:
    """Find the model of Codex's call. Only the span of the request around the counts names it."""
    outer = span.parent
    for _ in range(_LEVELS_TO_THE_MODEL):
        if outer is None:
            break
        if "model" in outer.attributes:
            return outer.attributes["model"]
        outer = outer.parent
    return None


def _translate_gemini_cli(span: OtelSpan) -> None:
    attributes = span.attributes
    # It gives the version of Node.js as its own.
    span.resource = {k: v for k, v in span.resource.items() if k != "service.version"}
    take(attributes, "gen_ai.agent.description")
    operation = attributes.get(OPERATION)
    # These hold any value, whatever their names say.
    given = parsed(take(attributes, INPUT_MESSAGES), is_json=True)
    result = parsed(take(attributes, OUTPUT_MESSAGES), is_json=True)
    if operation == "llm_call":
        attributes[OPERATION] = "chat"
        _read_gemini_cli_call(span, given, result)
        return
    if operation == "tool_call":
        attributes[OPERATION] = "execute_tool"
        span.rename({"gen_ai.tool.call_id": "gen_ai.tool.call.id"})
        given = fields(given).get("args", given)
        answered = dig(result, "response", "responseParts", 0, "functionResponse", "response")
        result = answered or result
    else:
        attributes[OPERATION] = "invoke_agent" if operation == "agent_call" else "chain"
    span.offer("input.value", given)
    span.offer("output.value", result)


def _read_gemini_cli_call(span: OtelSpan, given: object, result: object) -> None:
    if objects(given):
        request = {"contents": given}
        system = parsed(take(span.attributes, "gen_ai.system_instructions"), is_json=True)
        if system:
            request["systemInstruction"] = fields(system) or {"parts": [{"text": system}]}
        given = prompt_in("gemini", request)
    span.offer(INPUT_MESSAGES, given)
    # A streamed answer is the list of its chunks.
    chunks = objects(result) or objects([result])
    if chunks:
        stream = [{"candidates": [{"content": chunk}]} for chunk in chunks]
        result = answer_in("gemini", msgspec.json.encode(stream))
    span.offer(OUTPUT_MESSAGES, result)
    span.offer("gen_ai.provider.name", "gcp.gen_ai")
    note_uncounted_cache(span, "Gemini CLI reports neither cached tokens nor thinking")


CLAUDE_CODE = Dialect(_translate_claude_code, names=("claude_code.",))
CODEX = Dialect(_translate_codex, scopes=("codex",), attributes=("codex.",))
GEMINI_CLI = Dialect(_translate_gemini_cli, scopes=("gemini-cli",))

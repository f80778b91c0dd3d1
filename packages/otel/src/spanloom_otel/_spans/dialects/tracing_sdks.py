"""The SDKs of Langfuse and LangSmith. Both count tokens with LangChain's words."""

import contextlib
import re
from collections import Counter
from datetime import datetime
from typing import Any

from spanloom_otel._spans.billing import as_count
from spanloom_otel._spans.messages import MESSAGES, answer_in, is_message
from spanloom_otel._spans.model import (
    COST,
    FIRST_CHUNK,
    INPUT_MESSAGES,
    MISSING,
    OPERATION,
    OUTPUT_MESSAGES,
    REPLY,
    SERVICE_TIER,
    SETTINGS,
    TOOL_DEFINITIONS,
    USAGE,
    Attributes,
    Dialect,
    OtelSpan,
    dig,
    fields,
    kind_of,
    objects,
    parsed,
    take,
    take_text,
    take_under,
)

_LANGFUSE_NAMES = {
    "langfuse.user.id": "user.id",
    "langfuse.session.id": "session.id",
    "langfuse.trace.tags": "tag.tags",
    "langfuse.release": "service.version",
    "langfuse.observation.input": "input.value",
    "langfuse.observation.output": "output.value",
    "langfuse.trace.input": "input.value",
    "langfuse.trace.output": "output.value",
}
_LANGFUSE_CALL_NAMES = {
    "langfuse.observation.model.name": "gen_ai.request.model",
    "langfuse.observation.model.parameters": SETTINGS,
}
_OPENAI_USAGE = ("prompt_tokens", "input_tokens_details", "output_tokens_details")

_WRITTEN = "cache_write_tokens"
_WRITTEN_FOR_AN_HOUR = "cache_creation.ephemeral_1h_input_tokens"
# The figures that each part of the input or the output counts towards.
_PARTS = {
    **dict.fromkeys(("input_cache_read", "input_cached_tokens"), ("cached_tokens",)),
    **dict.fromkeys(("input_cache_creation", "input_cache_write_tokens"), (_WRITTEN,)),
    **dict.fromkeys(("input_cache_creation_5m", "input_ephemeral_5m_input_tokens"), (_WRITTEN,)),
    **dict.fromkeys(
        ("input_cache_creation_1h", "input_ephemeral_1h_input_tokens"),
        (_WRITTEN, _WRITTEN_FOR_AN_HOUR),
    ),
    **dict.fromkeys(("output_reasoning", "output_reasoning_tokens"), ("reasoning_tokens",)),
    **dict.fromkeys(("input_audio", "input_audio_tokens"), ("audio.input_tokens",)),
    **dict.fromkeys(("output_audio", "output_audio_tokens"), ("audio.output_tokens",)),
    "cache_read_input_tokens": ("cached_tokens",),
    "cache_creation_input_tokens": (_WRITTEN,),
    # What is left of the input or output in a tier.
    **dict.fromkeys(("input", "output"), ()),
}
_TIER = re.compile(r"_(priority|flex)(?=_|$)")
# LangChain gives these tags to a single step.
_STEP_TAGS = ("graph:step:", "seq:step:", "map:key:", "langsmith:")


def _translate_langfuse(span: OtelSpan) -> None:
    attributes = span.attributes
    span.rename(_LANGFUSE_NAMES)
    own = "langfuse.observation.metadata."
    metadata = fields(parsed(take(attributes, "langfuse.trace.metadata")))
    metadata |= take_under(attributes, "langfuse.trace.metadata.")
    for name in "langgraph_node", "langgraph_step":
        if own + name in attributes:
            metadata[name] = attributes.pop(own + name)
    metadata = {name: parsed(value, is_json=True) for name, value in metadata.items()}
    span.offer("metadata", metadata or None)
    if attributes.get("langfuse.observation.level") == "ERROR":
        span.has_failed = True
        span.status_message = take_text(attributes, "langfuse.observation.status_message") or ""

    operation = take_text(attributes, "langfuse.observation.type")
    operation = "chat" if operation == "generation" else operation
    span.offer(OPERATION if kind_of(operation) else "langfuse.observation.type", operation)
    if kind_of(operation) == "model":
        provider = parsed(take(attributes, own + "ls_provider"), is_json=True)
        span.offer("gen_ai.provider.name", provider)
        _read_langfuse_call(span)
    elif "input.value" in attributes:
        attributes["input.value"] = _arguments(parsed(attributes["input.value"]))


def _arguments(given: Any) -> Any:
    """Take a function's arguments out of the `args` and `kwargs` that `observe` records."""
    match given:
        case {"args": [], "kwargs": dict(named)}:
            return named
        case {"args": [only], "kwargs": named} if not named:
            return only
    return given


def _read_langfuse_call(span: OtelSpan) -> None:
    attributes = span.attributes
    span.rename(_LANGFUSE_CALL_NAMES)
    span.offer(SERVICE_TIER, dig(parsed(attributes.get(SETTINGS)), "service_tier"))
    if attributes[OPERATION] == "chat":
        _read_conversation(span)
    began = parsed(take(attributes, "langfuse.observation.completion_start_time"), is_json=True)
    with contextlib.suppress(TypeError, ValueError):
        waited = datetime.fromisoformat(began).timestamp() - span.start / 1e9
        span.offer(FIRST_CHUNK, max(waited, 0))

    costs = fields(parsed(take(attributes, "langfuse.observation.cost_details")))
    amounts = [usd for usd in costs.values() if type(usd) in (int, float)]
    span.offer(COST, costs.get("total") or sum(amounts))
    usage = parsed(take(attributes, "langfuse.observation.usage_details"))
    if not isinstance(usage, dict):
        span.offer(MISSING, usage and "the span's usage_details are not an object")
    elif any(name in usage for name in _OPENAI_USAGE):
        span.offer(REPLY, {"choices": [], "usage": usage})
    else:
        _read_buckets(span, usage)


def _read_buckets(span: OtelSpan, buckets: Attributes) -> None:
    """Read Langfuse's own usage, in which `input` and `output` leave out the other buckets."""
    sides = {
        "input": take(buckets, "input", "input_tokens"),
        "output": take(buckets, "output", "output_tokens"),
    }
    total = take(buckets, "total", "total_tokens")
    is_inclusive = total == sum(as_count(count) or 0 for count in sides.values())
    for side, rest in sides.items():
        count = as_count(rest)
        if count is None:
            span.offer(f"{USAGE}{side}_tokens", rest)
            continue
        for name, part in buckets.items():
            # The LangChain handler leaves the parts in the priority tier within their side.
            if side in name and "_priority" not in name and not is_inclusive:
                count += as_count(part) or 0
        span.offer(f"{USAGE}{side}_tokens", count)
    span.offer(USAGE + "total_tokens", total)
    _read_parts(span, buckets)


def _read_parts(span: OtelSpan, parts: Attributes) -> None:
    """Read the parts of the input and output. One that is not known here makes a lower bound."""
    figures: Counter[str] = Counter()
    for name, value in parts.items():
        count = as_count(value)
        tier = _TIER.search(name)
        if tier:
            span.offer(SERVICE_TIER, tier[1])
        if count is None:
            span.offer(MISSING, value and f"the span's {name[:80]} is not a count")
            continue
        for figure in _PARTS.get(_TIER.sub("", name), (name,)):
            figures[figure] += count
    for figure, count in figures.items():
        span.offer(USAGE + figure, count)


def _read_conversation(span: OtelSpan) -> None:
    """Find the messages and tools in a call's input and output, if these are in a known shape."""
    attributes = span.attributes
    given = parsed(attributes.get("input.value"))
    request = given if isinstance(given, dict) else {"messages": given}
    prompt = request.get("messages") or request.get("input")
    # LangChain lists the prompts of a batch.
    if isinstance(dig(prompt, 0), list):
        prompt = dig(prompt, 0)
    if objects(prompt):
        del attributes["input.value"]
        _read_request(span, objects(prompt), request)

    result = parsed(attributes.get("output.value"))
    message = dig(result, "generations", 0, 0, "message") or result
    if is_message(message):
        answer = MESSAGES.wrap([message])
    elif "choices" in fields(result) or fields(result).get("object") == "response":
        answer = answer_in("chat" if "choices" in result else "responses", result)
    else:
        return
    span.offer(OUTPUT_MESSAGES, answer)


def _read_request(span: OtelSpan, prompt: list[Attributes], request: Attributes) -> None:
    said = []
    tools = objects(request.get("tools"))
    system = request.get("system") or request.get("instructions")
    if system:
        said.append({"role": "system", "content": system})
    for message in prompt:
        # Langfuse's LangChain handler lists the tools as messages.
        is_schema = isinstance(message.get("content"), dict) and "tool_call_id" not in message
        if is_schema and message.get("role") == "tool":
            tools.append(message["content"])
        else:
            said.append(message)
    span.offer(INPUT_MESSAGES, MESSAGES.wrap(said))
    span.offer(TOOL_DEFINITIONS, tools or None)
    content = ("messages", "input", "system", "instructions", "tools")
    span.offer(SETTINGS, {key: value for key, value in request.items() if key not in content})


def _translate_langsmith(span: OtelSpan) -> None:
    attributes = span.attributes
    operation = take_text(attributes, "langsmith.span.kind")
    if operation is None:
        return
    attributes[OPERATION] = operation if kind_of(operation) else "chain"
    span.rename({"gen_ai.prompt": "input.value", "gen_ai.completion": "output.value"})
    # The SDK guesses the provider from the model's name. Headers may hold credentials.
    take(attributes, "gen_ai.system", "langsmith.request.headers", "langsmith.trace.name")
    tags = (take_text(attributes, "langsmith.span.tags") or "").split(", ")
    span.offer("tag.tags", [tag for tag in tags if tag and not tag.startswith(_STEP_TAGS)] or None)
    metadata = take_under(attributes, "langsmith.metadata.")
    span.offer("user.id", take(metadata, "user_id"))
    span.offer("session.id", take(metadata, "session_id", "thread_id", "conversation_id"))
    span.offer("service.version", take(metadata, "revision_id"))
    usage = fields(parsed(take(metadata, "usage_metadata")))
    # The SDK adds its own settings, from the environment.
    metadata = {k: v for k, v in metadata.items() if not k.startswith(("LANGSMITH_", "LANGCHAIN_"))}
    if kind_of(operation) == "model":
        span.offer("gen_ai.provider.name", metadata.get("ls_provider"))
        attributes["langsmith.metadata"] = metadata
        _read_langsmith_call(span, usage)
        return
    span.offer("metadata", metadata or None)
    # A step that passes a model's message on has that message's counts, which are not its own.
    take_under(attributes, USAGE)
    take(attributes, "gen_ai.request.model", "gen_ai.response.model")
    result = parsed(attributes.get("output.value"))
    if list(fields(result)) == ["output"]:
        attributes["output.value"] = result["output"]


def _read_langsmith_call(span: OtelSpan, usage: Attributes) -> None:
    attributes = span.attributes
    if attributes[OPERATION] == "llm":
        _read_conversation(span)
    result = fields(parsed(attributes.get("output.value")))
    message = fields(dig(result, "generations", 0, 0, "message", "kwargs")) or result
    span.offer("gen_ai.response.model", dig(message, "response_metadata", "model_name"))
    usage = usage or fields(message.get("usage_metadata"))
    if not usage:
        if USAGE + "input_tokens" in attributes and not result:
            span.offer(MISSING, "the span has no output, which is where cached tokens are counted")
        return
    # These say the same, as Python prints it.
    take(attributes, USAGE + "input_token_details", USAGE + "output_token_details")
    span.offer(COST, usage.get("total_cost"))
    parts = {}
    for side in "input", "output":
        span.offer(f"{USAGE}{side}_tokens", usage.get(f"{side}_tokens"))
        for name, count in fields(usage.get(f"{side}_token_details")).items():
            parts[f"{side}_{name}"] = count
    if parts.get("input_ephemeral_5m_input_tokens") or parts.get("input_ephemeral_1h_input_tokens"):
        take(parts, "input_cache_creation")
    _read_parts(span, parts)


LANGFUSE = Dialect(_translate_langfuse, attributes=("langfuse.",))
LANGSMITH = Dialect(_translate_langsmith, attributes=("langsmith.",))

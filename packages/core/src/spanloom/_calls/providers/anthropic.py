"""Anthropic Messages, as Bedrock and Vertex serve it too."""

from collections import Counter
from typing import Any

from spanloom._calls.providers.data import (
    Fields,
    append,
    count,
    fields,
    given,
    objects,
    parse_json,
    text,
)
from spanloom._calls.providers.messages import MESSAGES, split_results
from spanloom._calls.providers.reader import Counts, Reader, Reply
from spanloom._schema.span import BillingPass, Usage

# A refusal before any output is billed only in these categories.
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
_FREE_TOOLS = ("web_fetch_requests", "tool_search_requests")
# Searches and the advisor are in the usage, and the others cost only their tokens.
_ACCOUNTED_TOOLS = ("web_search", "advisor", "web_fetch", "tool_search")
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_NO_SURCHARGE = (None, "global", "not_available")
_DELTAS = ("text", "thinking", "partial_json", "content")


def _read_prompt(request: Fields) -> Any:
    system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    said = split_results(
        objects(request.get("messages")), "content", lambda b: b.get("type") == "tool_result"
    )
    return MESSAGES.wrap([*system, *said])


def _counted(told: Fields) -> Reply:
    """Anthropic counts cached tokens beside the input."""
    reply, counts = Reply(), Counts(told)
    read = counts.take("cache_read_input_tokens")
    lifetimes = counts.take_cache_lifetimes()
    written = counts.take("cache_creation_input_tokens") or sum(lifetimes.values())
    sent, made = counts.take("input_tokens") + read + written, counts.take("output_tokens")
    reasoning = counts.take("output_tokens_details.thinking_tokens")
    reply.usage = Usage(sent, made, read, written, reasoning) if sent or made else None
    reply.add_cache_writes(lifetimes)
    if searches := counts.take("server_tool_use.web_search_requests"):
        reply.units["web_searches"] = searches
    counts.take("total_tokens", *(f"server_tool_use.{name}" for name in _FREE_TOOLS))
    reply.units |= counts.unknown()
    return reply


def _read_reply(body: Fields, request: Fields) -> Reply:
    told, blocks = fields(body.get("usage")), objects(body.get("content"))
    reply = _counted(told)
    reply.id, reply.finish_reason = text(body.get("id")), text(body.get("stop_reason"))
    # Bedrock's own id for the model decides the price there.
    is_bedrock = "anthropic." in str(request.get("model"))
    reply.model = None if is_bedrock else text(body.get("model"))
    reply.provider = "aws" if is_bedrock else "anthropic"
    reply.output = MESSAGES.wrap([{"role": "assistant", "content": blocks}]) if blocks else None
    reply.has_cache_count = "cache_read_input_tokens" in given(told)
    is_fast = (told.get("speed") or request.get("speed")) == "fast"
    reply.tier = "fast" if is_fast else text(told.get("service_tier"))
    region = text(told.get("inference_geo") or request.get("inference_geo"))
    reply.region = None if region in _NO_SURCHARGE else region
    _add_hosted_tools(reply, blocks, has_count="server_tool_use" in given(told))

    is_refusal = reply.finish_reason == "refusal" and not count(told.get("output_tokens"))
    if is_refusal and fields(body.get("stop_details")).get("category") not in _BILLED_REFUSALS:
        reply.usage, reply.units = Usage(), {}
    _add_passes(reply, objects(told.get("iterations")), blocks)
    if reply.usage == Usage():
        reply.free = "refused"
    return reply


def _add_hosted_tools(reply: Reply, blocks: list[Fields], has_count: bool) -> None:
    used = [b for b in blocks if b.get("type") in ("server_tool_use", "server_tool_call")]
    # A search that fails is not billed.
    failed = [b.get("tool_use_id") for b in blocks if fields(b.get("content")).get("error_code")]
    for block in used:
        if block.get("name") == "web_search" and block.get("id", "") not in failed:
            asked = (
                block.get("input") or block.get("args") or parse_json(block.get("partial_json", ""))
            )
            reply.searches.append({"tool": "web_search", "input": fields(asked).get("query")})
    if reply.searches and not has_count:
        # A stream may be left before the result says whether the last search failed.
        is_open = blocks[-1] is used[-1] and used[-1].get("name") == "web_search"
        reply.units["web_searches"] = len(reply.searches) - (is_open and not reply.finish_reason)
    names = {str(block.get("name")) for block in used}
    for name in sorted(names):
        if "code_execution" in name:
            # Beside a search or a fetch, running code is free.
            if not names & {"web_search", "web_fetch"}:
                reply.missing = "the reply does not say what its code execution cost"
        elif not name.startswith(_ACCOUNTED_TOOLS):
            reply.missing = f"the reply does not say what its {name[:80]} tool cost"


def _add_passes(reply: Reply, iterations: list[Fields], blocks: list[Fields]) -> None:
    """The top-level counts cover only the passes of the model that answered."""
    fallbacks = {
        str(fields(block.get("from")).get("model")): fields(block.get("trigger")).get("category")
        for block in blocks
        if block.get("type") == "fallback"
    }
    served = [each.get("model") for each in iterations if each.get("type") == "fallback_message"]
    if served and not fallbacks:
        # The block that names the new model was in the middle of a stream too long to keep.
        reply.model = text(served[-1]) or reply.model
    own, extra = [], []
    for told in iterations:
        kind, model, part = str(told.get("type"))[:40], text(told.get("model")), _counted(told)
        if part.usage is None:
            continue
        found = BillingPass(kind, part.usage, model if model != reply.model else None, part.units)
        if kind in ("compaction", "advisor_message"):
            extra.append(found)
        elif kind == "message" and served and model not in served:
            if part.usage.output_tokens or fallbacks.get(str(model)) in _BILLED_REFUSALS:
                extra.append(BillingPass("declined", part.usage, model, part.units))
        elif kind in ("message", "fallback_message"):
            own.append(BillingPass(kind, part.usage, None, part.units))
        else:
            reply.missing = f"it is not known how the reply's {kind} pass is billed"
    # Each pass has its own length, which may decide its rate.
    sent = sum(each.usage.input_tokens for each in own)
    earlier = own[:-1] if reply.usage and sent == reply.usage.input_tokens else []
    reply.passes = (*extra, *earlier)
    for each in extra:
        reply.usage = (reply.usage or Usage()) + each.usage
        reply.units = dict(Counter(reply.units) + Counter(each.units))


def _updated(earlier: Fields, later: Fields) -> Fields:
    """Apply a stream's later usage. Its counts are totals, and may be lower than before."""
    if not later.get("iterations") and not any(map(later.get, _INPUT_COUNTS)):
        # Some gateways repeat the input's counts as zeros.
        later = {key: value for key, value in later.items() if key not in _INPUT_COUNTS}
    usage = earlier | {"output_tokens": 0} | later
    written = "cache_creation_input_tokens"
    if "cache_creation" not in later and count(usage.get(written)) < count(earlier.get(written)):
        # These were the lifetimes of the earlier count.
        usage.pop("cache_creation", None)
    return usage


def _join_stream(events: list[Fields]) -> tuple[Fields, bool]:
    body: Fields = {}
    blocks: dict[int, Fields] = {}
    is_whole = False
    for event in events:
        at, delta = count(event.get("index")), fields(event.get("delta"))
        match event.get("type"):
            case "message_start":
                body |= fields(event.get("message"))
            case "content_block_start":
                blocks[at] = dict(fields(event.get("content_block")))
            case "content_block_delta" if at in blocks:
                for key in _DELTAS:
                    append(blocks[at], key, delta.get(key))
            case "message_delta":
                usage = _updated(fields(body.get("usage")), given(event.get("usage")))
                body |= delta | {"usage": usage}
                is_whole = True
    for block in blocks.values():
        if arguments := block.pop("partial_json", None):
            block["input"] = arguments if (value := parse_json(arguments)) is None else value
        if block.get("type") == "fallback":
            body["model"] = fields(block.get("to")).get("model") or body.get("model")
    return body | {"content": list(blocks.values())}, is_whole


READERS = {
    "anthropic": Reader(
        content=("messages", "system"),
        read_prompt=_read_prompt,
        read_reply=_read_reply,
        join_stream=_join_stream,
        has_token=lambda event: event.get("type") == "content_block_delta",
        is_call=lambda request: request.get("model") and "messages" in request,
    )
}

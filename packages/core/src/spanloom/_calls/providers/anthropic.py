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
    parsed_or_text,
    text,
)
from spanloom._calls.providers.messages import MESSAGES, split_results, system_message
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
    messages = split_results(objects(request.get("messages")), "content", _is_result)
    return MESSAGES.wrap([*system_message(request.get("system")), *messages])


def _is_result(block: Fields) -> bool:
    return block.get("type") == "tool_result"


def _counted(usage: Fields) -> Reply:
    """Read a usage, in which Anthropic counts the cached tokens beside the input."""
    reply = Reply()
    counts = Counts(usage)
    lifetimes = counts.take_cache_lifetimes()
    reads = counts.take("cache_read_input_tokens")
    writes = counts.take("cache_creation_input_tokens") or sum(lifetimes.values())
    input_tokens = counts.take("input_tokens") + reads + writes
    output_tokens = counts.take("output_tokens")
    reasoning = counts.take("output_tokens_details.thinking_tokens")
    if input_tokens or output_tokens:
        reply.usage = Usage(input_tokens, output_tokens, reads, writes, reasoning)
    reply.add_cache_writes(lifetimes)
    searches = counts.take("server_tool_use.web_search_requests")
    if searches:
        reply.units["web_searches"] = searches
    counts.take("total_tokens", *(f"server_tool_use.{name}" for name in _FREE_TOOLS))
    reply.units |= counts.unknown()
    return reply


def _read_reply(body: Fields, request: Fields) -> Reply:
    usage = given(body.get("usage"))
    blocks = objects(body.get("content"))
    reply = _counted(usage)
    reply.id = text(body.get("id"))
    reply.finish_reason = text(body.get("stop_reason"))
    if "anthropic." in str(request.get("model")):
        # Bedrock's own id for the model decides the price there.
        reply.provider = "aws"
    else:
        reply.provider = "anthropic"
        reply.model = text(body.get("model"))
    if blocks:
        reply.output = MESSAGES.wrap([{"role": "assistant", "content": blocks}])
    reply.has_cache_count = "cache_read_input_tokens" in usage
    reply.tier = text(usage.get("service_tier"))
    if (usage.get("speed") or request.get("speed")) == "fast":
        reply.tier = "fast"
    region = text(usage.get("inference_geo") or request.get("inference_geo"))
    if region not in _NO_SURCHARGE:
        reply.region = region
    _add_hosted_tools(reply, blocks, has_count="server_tool_use" in usage)

    is_refusal = reply.finish_reason == "refusal" and not count(usage.get("output_tokens"))
    if is_refusal and fields(body.get("stop_details")).get("category") not in _BILLED_REFUSALS:
        reply.usage = Usage()
        reply.units = {}
    _add_passes(reply, objects(usage.get("iterations")), blocks)
    if reply.usage == Usage():
        reply.free = "refused"
    return reply


def _add_hosted_tools(reply: Reply, blocks: list[Fields], has_count: bool) -> None:
    """Add the searches that Anthropic ran, and note any other tool whose fee is unknown."""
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
    """Add the passes that the top-level counts, which are the answering model's, leave out."""
    fallbacks = {
        str(fields(block.get("from")).get("model")): fields(block.get("trigger")).get("category")
        for block in blocks
        if block.get("type") == "fallback"
    }
    served = [each.get("model") for each in iterations if each.get("type") == "fallback_message"]
    if served and not fallbacks:
        # The block that names the new model was in the middle of a stream too long to keep.
        reply.model = text(served[-1]) or reply.model
    own = []
    extra = []
    for iteration in iterations:
        kind = str(iteration.get("type"))[:40]
        model = text(iteration.get("model"))
        part = _counted(iteration)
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
        at = count(event.get("index"))
        delta = fields(event.get("delta"))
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
        arguments = block.pop("partial_json", None)
        if arguments:
            block["input"] = parsed_or_text(arguments)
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

"""An exchange as a model span."""

import os
from typing import Any

from spanloom import Billing, Error, Span, Usage
from spanloom.adapter import hosted_tool_units, mask, price, snapshot, was_refused
from spanloom_replay import _streams
from spanloom_replay._exchange import Exchange, now, parsed
from spanloom_replay._messages import MESSAGES, conversation_of
from spanloom_replay._streams import Fields, fields, listed

_NO_USAGE = 'the reply reported no usage; for a stream, send stream_options={"include_usage": true}'
_TRUNCATED = ("length", "max_tokens", "max_output_tokens")


class _RefusalError(Exception):
    def __init__(self, status_code: int) -> None:
        self.status_code = status_code


def _whole_reply(exchange: Exchange) -> Fields:
    """A stream, put together as the reply that it would have been unstreamed."""
    if not exchange.is_stream:
        return fields(parsed(exchange.reply))
    events = list(filter(None, map(fields, _streams.payloads(exchange.reply))))
    texts = {name: _streams.joined(pieces) for name, pieces in _streams.texts_in(events).items()}
    if exchange.api == "responses":
        return next((fields(e["response"]) for e in reversed(events) if "response" in e), {})
    reply: Fields = {}
    if exchange.api == "chat":
        calls: dict[str, Fields] = {}
        finish = None
        for event in events:
            reply |= {key: value for key, value in event.items() if value}
            for choice in listed(event.get("choices")):
                finish = choice.get("finish_reason") or finish
                for call in listed(fields(choice.get("delta")).get("tool_calls")):
                    given = {"arguments": texts.get(("arguments", "0", str(call.get("index"))))}
                    function = fields(call.get("function")) | given
                    calls.setdefault(str(call.get("index")), call | {"function": function})
        said = {"content": texts.get(("content", "0")), "tool_calls": list(calls.values())}
        return reply | {
            "choices": [{"message": {"role": "assistant"} | said, "finish_reason": finish}]
        }
    usage: Fields = {}
    blocks = []
    for event in events:
        reply |= fields(event.get("message"))
        usage |= fields(fields(event.get("message")).get("usage"))
        if event.get("type") == "message_delta":
            told = {key: value for key, value in fields(event.get("usage")).items() if value}
            reply |= fields(event.get("delta")) | {"usage": usage | told, "is_whole": True}
        elif event.get("type") == "content_block_start":
            index = str(event.get("index"))
            filled = {key: texts.get((key, index)) for key in ("text", "thinking")}
            filled["input"] = texts.get(("partial_json", index))
            blocks.append(
                fields(event.get("content_block")) | {k: v for k, v in filled.items() if v}
            )
        reply |= {"error": event["error"]} if "error" in event else {}
    # Until the last event, the count of output tokens is a placeholder.
    return reply | {"content": blocks} | ({} if reply.get("is_whole") else {"usage": None})


def _count(holder: Any, *names: str) -> int:
    return sum(n for name in names if type(n := fields(holder).get(name)) is int and n > 0)


def _usage(told: Fields) -> Usage | None:
    given = told.get("input_tokens_details") or told.get("prompt_tokens_details")
    made = told.get("output_tokens_details") or told.get("completion_tokens_details")
    # Anthropic counts cached tokens beside the input, and OpenAI within it.
    beside = ("cache_read_input_tokens", "cache_creation_input_tokens")
    usage = Usage(
        _count(told, "prompt_tokens") or _count(told, "input_tokens", *beside),
        _count(told, "completion_tokens") or _count(told, "output_tokens"),
        _count(given, "cached_tokens") or _count(told, beside[0]),
        _count(given, "cache_write_tokens") or _count(told, beside[1]),
        _count(made, "reasoning_tokens", "thinking_tokens"),
    )
    return usage if usage.input_tokens or usage.output_tokens else None


def _billing(reply: Fields, asked: str | None, usage: Usage | None) -> Billing:
    told = fields(reply.get("usage"))
    searches = fields(told.get("server_tool_use")).get("web_search_requests")
    if searches is None:
        searches = fields(fields(reply.get("tool_usage")).get("web_search")).get("num_requests")
    units, missing = hosted_tool_units(listed(reply.get("output")), searches)
    if hour_writes := _count(told.get("cache_creation"), "ephemeral_1h_input_tokens"):
        units["cache_write_1h_tokens"] = hour_writes
    tier = (
        "fast"
        if told.get("speed") == "fast"
        else reply.get("service_tier") or told.get("service_tier")
    )
    stated = told.get("cost")
    return Billing(
        requested_model=asked,
        service_tier=tier if isinstance(tier, str) else None,
        units=units,
        reported_usd=float(stated)
        if isinstance(stated, int | float) and 0 <= stated < 1e9
        else None,
        missing=_NO_USAGE if usage is None else missing,
    )


def _outcome(exchange: Exchange, reply: Fields) -> tuple[str, Error | None]:
    if exchange.status >= 400 or reply.get("error"):
        message = fields(reply.get("error")).get("message") or exchange.reply[:500]
        return "error", Error(f"HTTP{exchange.status}", mask(str(message)))
    if exchange.ending == "broken":
        return "error", Error("ConnectionError", "the provider broke off its reply")
    is_answered = (
        exchange.ending == "whole" or reply.get("usage") or "[DONE]" in exchange.reply[-20:]
    )
    return ("ok" if is_answered else "cancelled"), None


def span_of(exchange: Exchange, *, content: bool = True) -> Span:
    """Masked and priced, but without a parent."""
    body, reply = exchange.body, _whole_reply(exchange)
    asked, served = (mask(str(n)) if (n := each.get("model")) else None for each in (body, reply))
    status, error = _outcome(exchange, reply)
    usage = _usage(fields(reply.get("usage")))
    billing = _billing(reply, asked, usage)
    if was_refused(_RefusalError(exchange.status)):
        usage, billing = Usage(), Billing(free="refused")
    elif exchange.is_replayed:
        billing = Billing(free="replayed")
    choice = next(iter(listed(reply.get("choices"))), {})
    finish = choice.get("finish_reason") or reply.get("stop_reason")
    finish = finish or fields(reply.get("incomplete_details")).get("reason")
    span = Span(
        id=os.urandom(8).hex(),
        kind="model",
        name=served or asked or "model call",
        status=status,
        actor="proxy",
        started_at=exchange.started_at,
        duration_ms=((exchange.ended_at or now()) - exchange.started_at).total_seconds() * 1000,
        error=error if content else error and Error(error.type),
        attrs={"finish_reason": "length"} if finish in _TRUNCATED else {},
        model=served or asked,
        usage=usage,
        billing=billing,
    )
    if content:
        said = (
            [choice.get("message") or reply] if choice or "role" in reply else reply.get("output")
        )
        span.input = mask(snapshot(MESSAGES.wrap(conversation_of(body))))
        span.output = mask(snapshot(MESSAGES.wrap(listed(said)))) or None
    return price(span)

"""One billed call as the wire saw it, over all the requests that a client made for it.

The app's threads only add to a call. Its bytes are read on our thread, unless a budget needs them.
"""

import time
from typing import Any, NamedTuple

from msgspec import structs

from spanloom._calls import litellm
from spanloom._calls.exchanges.exchange import Exchange, attrs_of, fill_from
from spanloom._calls.exchanges.requests import is_ordinary
from spanloom._calls.http import hooks
from spanloom._calls.http.attempts import Attempt
from spanloom._calls.providers import refusals
from spanloom._calls.providers.data import Fields
from spanloom._calls.providers.model_call import ModelCall
from spanloom._calls.request import ModelRequest
from spanloom._schema.attrs import Attr
from spanloom._schema.span import Billing, Error, Usage
from spanloom._values.formats import MessageCache
from spanloom._values.snapshot import Snapshot, snapshot

_MAY_BE_BILLED = "an earlier attempt got no answer, and may have been billed"
_TOO_LONG = "the reply was too long to be read to its end"


class Sent(NamedTuple):
    """One request of a call, with its reply."""

    attempt: Attempt
    request: ModelRequest | None
    """None if it only asks for the result of a call that runs in the background."""


class Call:
    """A call's attempts. It does not hold its span, so a span that is dropped unended can end."""

    def __init__(self, request: ModelRequest, attempt: Attempt, shows_content: bool) -> None:
        self.shows_content = shows_content
        self.request = request
        """The latest. A retry may be another request, as in LiteLLM's fallbacks."""
        self.latest = attempt
        self.is_intercepted = hooks.interceptor is not None
        self._started_at = attempt.started_at
        self._earlier: list[Attempt] = []
        self._sent = [Sent(attempt, request)]
        self._provider = litellm.current_provider()
        self._reading: tuple[Attempt, ModelCall] | None = None

    def retry(self, request: ModelRequest, attempt: Attempt) -> str:
        """Add another attempt, and return the type of the failure before it."""
        failed = self.latest
        failed.end()
        failed.take_error()
        self._earlier.append(failed)
        self._sent.append(Sent(attempt, request))
        self._provider = litellm.current_provider()
        self.request = request
        self.latest = attempt
        return f"HTTP{failed.status}" if failed.status >= 300 else str(failed.error_type)

    def add_poll(self, attempt: Attempt) -> None:
        """Add a request that has fetched the result of a call that runs in the background."""
        self._sent.append(Sent(attempt, None))
        self.latest = attempt

    def close(self) -> None:
        """Take no more of the reply, so that our thread can read it."""
        self.latest.when_ended(None)
        self.latest.end()
        self.latest.take_error()

    def seconds_so_far(self) -> float:
        return time.perf_counter() - self._started_at

    def traffic(self) -> list[Sent]:
        """Return the requests that a replay needs. It runs a gateway in this process again."""
        return [sent for sent in self._sent if not sent.attempt.is_relayed]

    @property
    def size(self) -> int:
        """The bytes that it holds."""
        return self.request.size + self.latest.size

    def elapsed_ms(self, moment: float) -> float:
        """Return the time from the first request to `moment`."""
        return round((moment - self._started_at) * 1000, 3)

    def read(self, cache: MessageCache) -> ModelCall:
        """Read the latest request and what has arrived of its reply."""
        attempt = self.latest
        if self._reading is not None and self._reading[0] is attempt:
            return self._reading[1]
        has_ended = attempt.ended_at is not None
        model_call = self.request.reply_reader(cache)
        if attempt.status:
            reply = attempt.reply()
            # A reply that we have cut may lack its last event through no fault of the server.
            is_all = attempt.reached_end and not reply.is_cut
            body = reply.body(attempt.content_type)
            model_call.read_reply(body, attempt.status, attempt.header_fields(), ended=is_all)
        if has_ended:
            self._reading = attempt, model_call
        return model_call

    def prompt(self, cache: MessageCache) -> Fields:
        """Return the `input` and `details` of the call's span."""
        if not self.shows_content:
            return {}
        opening = self.request.prompt_reader(cache).opening()
        return {"input": opening["input"], "details": opening["details"]}

    def ending(self, cache: MessageCache) -> Fields:
        """Return what the reply says, as the arguments of a span's end."""
        model_call = self.read(cache)
        reply = self.latest.reply()
        ending = model_call.ending(content=self.shows_content)
        if self.latest.free_because and not self.latest.status:
            ending["usage"] = Usage()
            ending["billing"] = structs.replace(ending["billing"], free=self.latest.free_because)
        ending["billing"] = self._billing(
            ending["billing"], reply.is_cut and not model_call.is_whole
        )
        if self._may_be_billed() and not (ending["usage"] and ending["usage"].input_tokens):
            ending["usage"] = None
        if reply.is_cut and self.shows_content:
            ending["output"] = self._cut_output(cache)
        ending["attrs"] |= self._attrs(model_call)
        return ending

    def _billing(self, billing: Billing, is_too_long: bool) -> Billing:
        billing = structs.replace(
            billing, on_wire=True, provider=billing.provider or self._provider
        )
        if self._may_be_billed():
            return structs.replace(billing, free=None, missing=_MAY_BE_BILLED)
        if is_too_long:
            return structs.replace(billing, missing=_TOO_LONG)
        return billing

    def _may_be_billed(self) -> bool:
        """Whether an earlier attempt may have cost money."""
        for attempt in self._earlier:
            is_free = (
                refusals.is_refusal(attempt.status) if attempt.status else attempt.free_because
            )
            if not is_free:
                return True
        return False

    def _attrs(self, model_call: ModelCall) -> Fields:
        attrs: Fields = {Attr.OPERATION: model_call.operation} if model_call.operation else {}
        if model_call.first_token_offset is not None:
            first_token_at = self.latest.reply().time_of(model_call.first_token_offset)
            if first_token_at is not None:
                attrs[Attr.TIME_TO_FIRST_TOKEN_MS] = self.elapsed_ms(first_token_at)
        if self._earlier:
            attrs[Attr.ATTEMPT] = len(self._earlier) + 1
        return attrs

    def _cut_output(self, cache: MessageCache) -> list[Any]:
        """Return the start of a reply that was too long to keep, and how much is missing."""
        reply = self.latest.reply()
        start = reply.start(self.latest.content_type)
        model_call = self.request.reply_reader(cache)
        model_call.read_reply(start, self.latest.status)
        said = snapshot(model_call.ending()["output"])
        note = {"type": "text", "content": f"<cut: {reply.size - len(start)} more characters>"}
        return [*(said if isinstance(said, list) else []), {"role": "assistant", "parts": [note]}]

    def outcome(self, cache: MessageCache) -> tuple[str, Error | None] | None:
        """Return the status and error that the reply gives. None if the reply is incomplete."""
        model_call = self.read(cache)
        error = model_call.error
        if error is not None:
            return "error", error if self.shows_content else Error(error.type)
        if model_call.is_whole or (self.latest.reached_end and self.latest.reply().is_cut):
            return "ok", None
        return None

    def exchange_attrs(self, sent: Sent, copies: Snapshot) -> Fields:
        """Return the attrs of the mark that keeps one request and its reply for a replay."""
        attempt = sent.attempt
        exchange = Exchange(
            method=attempt.method,
            url=attempt.url,
            started_at=attempt.wall_time(attempt.started_at),
        )
        fill_from(attempt, exchange)
        if sent.request is not None:
            exchange.request = sent.request.split() or None
            exchange.body = sent.request.body if isinstance(sent.request.body, bytes) else b""
        # Some clients close a stream at its last event, before the end of the body.
        is_left = exchange.ending != "whole" and attempt is self.latest
        if is_left and self.read(copies.cache).is_whole:
            exchange.ending = "whole"
            exchange.error = None
        attrs = attrs_of(exchange, media=False)
        # The reply is parsed afresh and holds no media, so only the limits could change it.
        if "reply" not in attrs or not is_ordinary(exchange.reply):
            return dict(copies.take(attrs))
        copies.size += len(exchange.reply)
        reply = attrs.pop("reply")
        return dict(copies.take(attrs), reply=reply)

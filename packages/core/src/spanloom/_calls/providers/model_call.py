"""One call to a provider's API, as the fields of its span."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from spanloom._calls.providers import bedrock, gateways, refusals, routes, streams
from spanloom._calls.providers.data import Fields, fields, objects, parse_json, text
from spanloom._calls.providers.messages import TOOL_SCHEMAS, without_credentials
from spanloom._calls.providers.reader import Reply
from spanloom._schema.attrs import Attr
from spanloom._schema.span import Billing, Error, Usage

_NOT_SETTINGS = ("model", "stream", "tools", "functions")
_UNFINISHED = "the reply was not read to its end"
_IGNORED = "the reply reported no usage, though the request asked for it"
_CUT = Error("IncompleteReply", "the server ended the stream before the reply was complete")
_PENDING = "the background response was not fetched in this process after it finished"


@functools.lru_cache(maxsize=256)
def _host_path_and_model(url: str) -> tuple[str | None, str, str | None]:
    try:
        path = urlsplit(url).path
    except ValueError:
        return None, "", None
    host = routes.host_of(url)
    # Hugging Face's router has the host that bills in its path.
    if host == "router.huggingface.co":
        host += "/".join(path.split("/")[:2])
    return host, path, routes.model_in(path)


class ModelCall:
    """Reads a request to `api`, and then its reply. Each is JSON: its bytes, or parsed.

    `api` is what `find_api` returns: `chat`, `responses`, `anthropic`, `gemini`, `bedrock`,
    `embeddings` and so on. The host in `url` decides whose prices apply. Of the request's
    `headers`, only those that bear on the price are read.
    """

    def __init__(
        self,
        api: str,
        request: Mapping[str, Any] | bytes,
        url: str = "",
        headers: Mapping[str, Any] | None = None,
    ) -> None:
        self._host, self._path, named = _host_path_and_model(url)
        if api == "unknown":
            # What looks like a model in such a path may be any other id.
            named = None
        self.request: Fields = (
            fields(parse_json(request)) if isinstance(request, bytes) else dict(request)
        )
        self._is_invoked = api in ("anthropic", "bedrock-invoke") and "/invoke" in url
        if self._is_invoked:
            self.request |= bedrock.settings_in(headers or {})
            # The id of a profile or a provisioned model does not say that it is Claude.
            api = "anthropic" if "anthropic_version" in self.request else api
        self._reader = routes.reader_of(api)
        self._requested_model = named or text(self.request.get("model"))
        if named:
            self.request["model"] = named
        self.operation = self._reader.operation
        """Such as `embeddings`. None for a call that generates text."""
        self._name = self._path[:200] if api == "unknown" else self.operation
        if api == "bedrock-invoke" and "embed" in (named or ""):
            self.operation = "embeddings"
        self._start_reply()

    def _start_reply(self) -> None:
        self._reply = Reply()
        self._has_reply = False
        self._is_stream = False
        self.error: Error | None = None
        """What the reply says went wrong."""
        self.is_whole = False
        """Whether the reply was there to its end."""
        self.first_token_offset: int | None = None
        """For a stream, the number of bytes up to the end of its first token."""

    @property
    def is_model_call(self) -> bool:
        """Whether this is a model call, and not other traffic on a path such as `/messages`."""
        # At a provider's own host, a request that we cannot make sense of is billed all the same.
        return self._looks_like_a_call() or routes.may_be_billed(self._host or "", self._path)

    def _looks_like_a_call(self) -> bool:
        if self._reader.is_call:
            return bool(self._reader.is_call(self.request))
        return bool(self._requested_model) and any(k in self.request for k in self._reader.content)

    @property
    def pending_id(self) -> str | None:
        """The id of a background response that is still to finish. Read a later reply for it."""
        return self._reply.id if self._reply.is_pending else None

    def opening(self, *, content: bool = True) -> dict[str, Any]:
        """Return the arguments of `open_span`, after the kind."""
        opening: Fields = {
            "name": self._requested_model or self._name or "model call",
            "model": self._requested_model,
            "attrs": {Attr.OPERATION: self.operation} if self.operation else {},
        }
        if content:
            left_out = self._reader.content + _NOT_SETTINGS
            settings = {
                k: v for k, v in self.request.items() if k not in left_out and v is not None
            }
            opening["input"] = self._reader.read_prompt(self.request)
            opening["details"] = {Attr.SETTINGS: without_credentials(settings)}
            tools = self._reader.read_tools(self.request)
            if tools and isinstance(tools, list):
                opening["details"][Attr.TOOLS] = TOOL_SCHEMAS.wrap(tools)
        return opening

    def read_reply(
        self,
        reply: Mapping[str, Any] | bytes,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
        *,
        ended: bool = False,
    ) -> None:
        """Read a reply, in place of what was read before. Bytes may be a stream, whole or in part.

        `ended` says that the server has sent all that it will.
        """
        self._start_reply()
        if isinstance(reply, bytes):
            body = self._parse(reply, ended)
        else:
            body = dict(reply)
            self.is_whole = True
        if status >= 300 or body.get("error"):
            self.error = _error_in(body, reply, status)
        if status >= 300:
            # A gateway may have paid for work that it then withheld.
            self._reply.stated_usd = gateways.cost_in_headers(headers or {}) or None
            if refusals.is_refusal(status) and self._reply.stated_usd is None:
                self._reply.free = "refused"
            return
        self._has_reply = True
        if self._is_invoked and headers:
            body = bedrock.reply_fields_in(headers) | body
        self._reply = found = self._reader.read_reply(body, self.request)
        if self._is_invoked:
            bedrock.add_extras(found, body, self.request)
        if found.tier is None and _asks_for_flex(self.request):
            found.tier = "flex"
        self._read_gateway(found, body, headers or {})
        usage = found.usage
        if usage is None:
            return
        if usage.cache_write_tokens and not found.has_lifetimes:
            self._infer_cache_lifetime(found, usage.cache_write_tokens)
        if not (self.is_whole or usage.cache_read_tokens or found.has_cache_count):
            found.units["maybe_cached_tokens"] = usage.input_tokens

    def _read_gateway(self, found: Reply, body: Fields, headers: Mapping[str, str]) -> None:
        """Apply what a gateway says: a cache hit, or the call's cost."""
        if gateways.is_cache_hit(headers):
            # The id and the counts are those of the earlier call, which has the bill.
            self._reply = Reply(
                model=found.model,
                output=found.output,
                finish_reason=found.finish_reason,
                provider=found.provider,
                free="cache hit",
            )
            return
        found.stated_usd = gateways.cost_in_body(body)
        if found.stated_usd is None and not self._is_stream:
            found.stated_usd = gateways.cost_in_headers(headers)
        # LiteLLM caches each text by itself, and counts the cached ones in the usage.
        if self.operation == "embeddings" and found.usage and gateways.litellm_cost(headers) == 0:
            found.units["tokens that the gateway may have had cached"] = found.usage.input_tokens

    def _parse(self, reply: bytes, ended: bool) -> Fields:
        """Return the reply as it would have come unstreamed, and note whether it is whole."""
        reader = self._reader
        located = reader.split_stream(reply)
        if located is not None:
            events = [event for _, event in located if event is not streams.END_MARKER]
            self.first_token_offset = next((end for end, e in located if reader.has_token(e)), None)
            return self._join(events, ended, has_end_marker=len(events) < len(located))
        whole = reader.parse(reply)
        if isinstance(whole, list):
            # Without `alt=sse`, Gemini streams one JSON array.
            return self._join(objects(whole), ended, has_end_marker=False)
        self.is_whole = ended or isinstance(whole, dict) or self.operation == "speech"
        return fields(whole)

    def _join(self, events: list[Fields], ended: bool, has_end_marker: bool) -> Fields:
        self._is_stream = True
        body, is_whole = self._reader.join_stream(events)
        awaits_usage = not body.get("usage") and self._reader.asks_for_usage(self.request)
        if is_whole is None or (is_whole and awaits_usage):
            is_whole = ended
        self.is_whole = has_end_marker or is_whole
        if ended and not self.is_whole:
            self.error = _CUT
        for event in events:
            if event.get("error"):
                return body | {"error": event["error"]}
        return body

    def _infer_cache_lifetime(self, found: Reply, written: int) -> None:
        """Take the lifetime of cache writes from the request, if a gateway has dropped it."""
        lifetimes = set(_cache_lifetimes(self.request))
        if len(lifetimes) == 1:
            found.add_cache_writes({lifetimes.pop(): written})
        elif lifetimes or ("claude" in (self.model or "") and found.provider is None):
            found.missing = (
                "the reply did not say how long its cache writes last; an hour costs more"
            )

    def read_failure(self, error: BaseException) -> None:
        """Read the exception that ended a call before any reply."""
        self._start_reply()
        self._reply.free = refusals.why_free(error)

    @property
    def model(self) -> str | None:
        """The model that answered, if a reply says, or else the one that was asked for."""
        return self._reply.model or self._requested_model

    def ending(self, *, content: bool = True) -> dict[str, Any]:
        """Return the arguments of `OpenSpan.end`, but for the status and the error."""
        reply = self._reply
        attrs = {Attr.FINISH_REASON: reply.finish_reason, Attr.RESPONSE_ID: reply.id}
        model = self.model
        requested = self._requested_model
        ending: Fields = {
            "model": model,
            "usage": Usage() if reply.free else reply.usage,
            "billing": Billing(
                provider=reply.provider,
                host=self._host,
                requested_model=None if model == requested else requested,
                service_tier=reply.tier,
                region=reply.region,
                units={unit: count for unit, count in reply.units.items() if count},
                passes=reply.passes,
                reported_usd=reply.stated_usd,
                free=reply.free,
                missing=self._missing(),
            ),
            "attrs": {key: value for key, value in attrs.items() if value},
        }
        if content:
            ending["output"] = reply.output
            ending["details"] = {Attr.SEARCHES: reply.searches} if reply.searches else {}
        return ending

    def _missing(self) -> str | None:
        """Say why the reply's figures may not be the whole bill, if they may not."""
        reply = self._reply
        if not self._has_reply or reply.free:
            return None
        if reply.stated_usd is not None:
            # A later event may state more.
            return _UNFINISHED if self._is_stream and not self.is_whole else None
        if reply.is_pending:
            return _PENDING
        if not self.is_whole:
            return _UNFINISHED
        if reply.usage is None and self.operation == "job":
            return reply.missing or self._reader.no_usage
        if reply.usage is None:
            return _IGNORED if self._reader.asks_for_usage(self.request) else self._reader.no_usage
        return reply.missing


def _error_in(body: Fields, reply: object, status: int) -> Error:
    """Return what a failed reply says went wrong, or else the start of its bytes."""
    failure = body.get("error")
    message = text(failure) or text(fields(failure or body).get("message"))
    if message is None and isinstance(reply, bytes):
        message = reply[:500].decode(errors="replace")
    if status >= 300:
        return Error(f"HTTP{status}", message or "")
    kind = text(fields(failure).get("type")) or "ProviderError"
    return Error(kind[:80], message or "")


def _asks_for_flex(request: Fields) -> bool:
    """Whether a request asks for the cheaper tier, in which it is served or else refused."""
    return "flex" in (request.get("service_tier"), request.get("serviceTier"))


def _cache_lifetimes(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            if key in ("cache_control", "cachePoint") and isinstance(item, dict):
                yield (text(item.get("ttl")) or "5m")[:10]
            else:
                yield from _cache_lifetimes(item)
    elif isinstance(value, list):
        for item in value:
            yield from _cache_lifetimes(item)

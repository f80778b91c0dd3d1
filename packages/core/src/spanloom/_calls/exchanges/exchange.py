"""One request and its reply."""

import functools
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct, field

from spanloom._calls.exchanges import replies, requests
from spanloom._calls.http.attempts import Attempt
from spanloom._calls.http.buffer import MOST_BYTES
from spanloom._calls.providers.routes import find_api
from spanloom._privacy.credentials import add_secrets
from spanloom._privacy.masker import masker_for
from spanloom._safety.forks import random_id
from spanloom._schema.records import ExchangeRecord
from spanloom._values.snapshot import snapshot

# These bear on the price, on a client's retries, or on where an upload goes on.
_KEPT_HEADERS = re.compile(
    r"content-type$|x-should-retry$|x-litellm-response-cost$|x-amzn-bedrock-|x-amzn-errortype$"
    r"|x-goog-upload-(?:url|status)$|x-litellm-cache-key$|logfire-ai-gateway-cost$"
    r"|helicone-cache$|(?:cf-aig|x-openrouter|x-portkey)-cache-status$"
)
_KEPT_PARAMETERS = re.compile(
    r"(?:alt|after|after_id|before|before_id|filter|include[^=]*|limit|order|page[sS_]\w*|purpose"
    r"|starting_after|stream)="
)
_BEFORE_VERSION = re.compile(r".*?(?=/v\d\w*/)")
_TOKEN_AFTER_VERSION = re.compile(r"^((?:/-)?/v\d\w*/)(?=[^/]*\d)[^/]{16,}(?=/)")
_BEFORE_ROUTE = re.compile(
    r".*?(?=/(?:api|audio|chat|completions|deployments|embeddings|files|images|messages"
    r"|model|models|responses)(?:/|$))"
)
_MEDIA = re.compile(
    rb'"(?:b64_json|data|result|partial_image_b64|bytes|images|url)":\s*\[?\s*'
    rb'"(?:data:[^,"]{1,100},)?[A-Za-z0-9+/]{500}'
    # Smaller media: after its type, or a text that is a data URI, an image, a PDF or a sound.
    rb'|"(?:mimeType|mime_type|media_type)":\s*"[^"]{1,100}",\s*"data":\s*"[A-Za-z0-9+/]{46}'
    rb'|"(?:b64_json":\s*"|data:[^,"]{1,100};base64,|iVBORw0KGg|/9j/|R0lGOD|UklGR|JVBERi0|SUQz'
    rb'|T2dnUw)[A-Za-z0-9+/]{16,}={0,2}"'
)
_MOST_EMBEDDING_BYTES = 200_000
_JSON_HEADERS = {"content-type": "application/json"}


class Exchange(Struct, kw_only=True, eq=False):
    """One request to a provider, with its reply.

    No header of the request is kept, so no credential is.
    """

    MARK: ClassVar[str] = ExchangeRecord.MARK
    """The name of the mark that holds one."""

    method: str
    url: str
    body: bytes = b""
    """The request as it is sent. A stored exchange has only `request`."""
    body_type: str = ""
    request: Any = None
    """The body as plain data, once `read_body` was called."""
    status: int = 0
    headers: dict[str, str] = {}
    reply: bytes = b""
    ending: str = "open"
    """Or `whole`, `broken` on the way, or `abandoned` by the client."""
    error: str | None = None
    """The class of the exception that broke it."""
    withheld: str | None = None
    """Why a stored exchange lacks its reply."""
    started_at: float = field(default_factory=time.time)
    ended_at: float | None = None
    id: str = field(default_factory=random_id)
    span_id: str | None = None
    """The model span whose call this is."""
    parent_id: str | None = None
    """The span that was current, if it has none of its own."""
    variable: str | None = None
    """The variable that sent it to the proxy, if one did."""
    secrets: tuple[str, ...] = ()
    """The secrets of the sender's environment that it holds. They are never stored."""

    def __post_init__(self) -> None:
        # The process that stores it may lack these variables, if the sender read them from a file.
        if self.secrets:
            add_secrets(self.secrets)

    @property
    def api(self) -> str | None:
        """None for traffic that is no model call, such as a list of models."""
        return find_api(self.method, urlsplit(self.url).path)

    @property
    def address(self) -> str:
        """The URL without what may be a credential: a user, a gateway's own path or parameters."""
        return _address(self.url)

    def read_body(self) -> Any:
        if self.request is None:
            self.request = requests.read_body(self.body, self.body_type)
        return self.request

    def stored_request(self) -> Any:
        """Return the request as a run would give it back: masked, with hashes for its media."""
        settings, lists = requests.split(self.read_body())
        return masker_for(credentials=True).value(
            requests.join(snapshot(settings), snapshot(lists))
        )

    @staticmethod
    def to_attrs(exchanges: "Sequence[Exchange]") -> list[dict[str, Any]]:
        """Return the attrs of the exchanges' marks, masked, with the media of their replies."""
        found = [attrs_of(exchange, media=True) for exchange in exchanges]
        # In one snapshot, so that a message which recurs is one object.
        for attrs, lists in zip(found, snapshot([each["lists"] for each in found]), strict=True):
            attrs |= {"lists": lists, "settings": snapshot(attrs["settings"])}
        return list(map(masker_for(credentials=True).value, found))

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> Self:
        """Read an exchange from the attrs of its mark. Raises ValueError if they are damaged."""
        record = ExchangeRecord.from_attrs(attrs)
        exchange = cls(
            method=record.method,
            url=record.url,
            status=record.status,
            headers=dict(_JSON_HEADERS) if record.headers is None else record.headers,
            ending=record.ending,
            error=record.error,
            withheld=record.withheld,
            started_at=time.time() if record.started_at is None else record.started_at,
            ended_at=record.ended_at,
            parent_id=record.parent_id,
            variable=record.variable,
        )
        try:
            urlsplit(record.url)
            exchange.request = requests.join(record.settings, record.lists)
            if not record.withheld:
                exchange.reply = replies.unpack(record.reply)
        except (AttributeError, LookupError, TypeError, msgspec.ValidationError) as error:
            raise ValueError(f"{type(error).__name__}: {error}") from None
        return exchange


def fill_from(attempt: Attempt, exchange: Exchange) -> None:
    """Put into an exchange what has arrived of an attempt's reply."""
    reply = attempt.reply()
    exchange.status = attempt.status
    exchange.headers = attempt.header_fields()
    exchange.reply = reply.body(attempt.content_type)
    if reply.is_cut:
        exchange.withheld = f"is longer than {MOST_BYTES // 1_000_000} MB"
    ended_at = attempt.wall_time(attempt.ended_at or time.perf_counter())
    exchange.ended_at = max(ended_at, exchange.started_at)
    exchange.error = attempt.error_type
    if attempt.error_type:
        exchange.ending = "broken"
    else:
        exchange.ending = "whole" if attempt.reached_end else "abandoned"


def attrs_of(exchange: Exchange, *, media: bool) -> dict[str, Any]:
    """Return the attrs of an exchange's mark, which are still to be copied and masked."""
    headers = {k: v for k, v in exchange.headers.items() if _KEPT_HEADERS.match(k)}
    settings, lists = requests.split(exchange.read_body())
    withheld = exchange.withheld or None
    if not (withheld or media):
        withheld = _too_much(exchange)
    reply = None
    if not withheld:
        reply = replies.pack(exchange.reply, exchange.headers.get("content-type", ""))
        if "binary" in reply and not media:
            withheld = "is binary"
            reply = None
    record = ExchangeRecord(
        url=exchange.address,
        settings=settings,
        lists=lists,
        method=exchange.method,
        status=exchange.status,
        ending=exchange.ending,
        error=exchange.error,
        started_at=exchange.started_at,
        ended_at=exchange.ended_at,
        parent_id=exchange.parent_id,
        variable=exchange.variable,
        headers=None if headers == _JSON_HEADERS else headers,
        withheld=withheld,
        reply=reply,
    )
    return record.to_attrs()


def _too_much(exchange: Exchange) -> str | None:
    """Say why a reply is too much to keep without being asked to, if it is."""
    content_type = exchange.headers.get("content-type", "")
    if content_type.startswith(("audio/", "image/", "video/", "application/octet-stream")):
        return "is binary"
    if len(exchange.reply) > _MOST_EMBEDDING_BYTES and "embed" in exchange.url.lower():
        return f"holds more than {_MOST_EMBEDDING_BYTES // 1000} kB of embeddings"
    if "eventstream" not in content_type and _MEDIA.search(exchange.reply):
        return "holds media"
    return None


@functools.lru_cache(maxsize=256)
def _address(url: str) -> str:
    parts = urlsplit(url)
    own = _BEFORE_VERSION.match(parts.path) or _BEFORE_ROUTE.match(parts.path)
    path = "/-" + parts.path[own.end() :] if own and own[0] else parts.path
    return parts._replace(
        netloc=parts.netloc.rpartition("@")[2],
        path=_TOKEN_AFTER_VERSION.sub(r"\1-", path),
        query="&".join(filter(_KEPT_PARAMETERS.match, parts.query.split("&"))),
    ).geturl()

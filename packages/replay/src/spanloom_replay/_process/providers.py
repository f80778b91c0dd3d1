"""Tell a provider's traffic from a program's other traffic, and keep a replay from providers.

Offline, an audit hook refuses a connection to one by a library that is not intercepted.
"""

import contextlib
import functools
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from spanloom.traffic import Exchange
from spanloom_replay._protocol import SessionProtocol, stopping

_HOSTS = re.compile(
    r"(?:.+\.)?(?:api\.openai\.com|openai\.azure\.com|services\.ai\.azure\.com|api\.anthropic\.com"
    r"|(?:generativelanguage|(?:[\w-]+-)?aiplatform)\.googleapis\.com"
    r"|bedrock[\w-]*\.[\w-]+\.(?:amazonaws\.com|api\.aws)|openrouter\.ai"
    r"|api\.(?:groq\.com|x\.ai|mistral\.ai|deepseek\.com|together\.(?:ai|xyz)|cohere\.(?:ai|com)"
    r"|cerebras\.ai|fireworks\.ai|perplexity\.ai))"
)
_CLIENTS = re.compile(r"^(?:Async)?(?:Azure)?(?:OpenAI|Anthropic\w*)/|^Agents/|google-genai-sdk/")
# A gateway's host may serve a program's tools too, so there only these count.
_RESOURCES = re.compile(
    r"/(?:v\d\w*/)?(?:assistants|audio|batches|chat|containers|conversations|embeddings|evals|files"
    r"|fine_tuning|images|messages|models|moderations|realtime|responses|threads|uploads"
    r"|vector_stores|videos)\b"
)
_BASE = re.compile(r"(?:https?://[^/]+)(?:[^?]*?/v\d\w*(?=/))?")

Address = tuple[str, int]

_closed: list[tuple[set[Address], SessionProtocol]] = []


def header(headers: Mapping[str, Any], name: str) -> str:
    value = headers.get(name) or ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def base_of(url: str) -> str | None:
    """Return a URL up to its version, or else up to its host."""
    without_user = re.sub(r"//[^/]*@", "//", url, count=1)
    found = _BASE.match(without_user)
    return found[0] if found else None


def is_providers(url: str, headers: Mapping[str, Any], bases: Collection[str]) -> bool:
    """Whether a request goes to a provider, by its client, its host or one of the known `bases`."""
    if _CLIENTS.search(header(headers, "user-agent")) or "anthropic-version" in headers:
        return True
    if _HOSTS.fullmatch(urlsplit(url).hostname or ""):
        return True
    # A run keeps the address without a gateway's own path.
    for spelling in url, Exchange(method="", url=url).address:
        base = base_of(spelling)
        if base in bases and _RESOURCES.match(spelling, len(base or "")):
            return True
    return False


def _address(url: str) -> Address:
    parts = urlsplit(url)
    try:
        return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return "", 0


@contextlib.contextmanager
def closed_to(bases: Iterable[str], session: SessionProtocol) -> Iterator[None]:
    """Stop the session if the block connects to one of these bases, or to a known provider."""
    _listen_to_sockets()
    _closed.append((set(map(_address, bases)), session))
    try:
        yield
    finally:
        _closed.pop()


def allow(url: str) -> None:
    """Let the program connect to this URL's host, which serves more than a model."""
    if _closed:
        _closed[-1][0].discard(_address(url))


@functools.cache
def _listen_to_sockets() -> None:
    sys.addaudithook(_audit_socket)


def _audit_socket(event: str, arguments: tuple[Any, ...]) -> None:
    if not _closed or event not in ("socket.getaddrinfo", "socket.connect"):
        return
    target = arguments if event == "socket.getaddrinfo" else arguments[1]
    if isinstance(target, tuple) and target[1:]:
        host = target[0].decode() if isinstance(target[0], bytes) else str(target[0])
        addresses, session = _closed[-1]
        if (host, target[1]) in addresses or _HOSTS.fullmatch(host):
            with stopping():
                session.stop(
                    f"the program connects to the provider {host} in a way that a recording "
                    "cannot answer, such as a WebSocket"
                )

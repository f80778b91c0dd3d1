"""Tell a provider's traffic from a program's other traffic."""

import re
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import urlsplit

from spanloom.traffic import Exchange

HOSTS = re.compile(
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


def header(headers: Mapping[str, Any], name: str) -> str:
    value = headers.get(name) or ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def base_of(url: str) -> str | None:
    """Up to the version, or else the host."""
    return found[0] if (found := _BASE.match(re.sub(r"//[^/]*@", "//", url, count=1))) else None


def is_providers(url: str, headers: Mapping[str, Any], bases: Collection[str]) -> bool:
    if _CLIENTS.search(header(headers, "user-agent")) or "anthropic-version" in headers:
        return True
    if HOSTS.fullmatch(urlsplit(url).hostname or ""):
        return True
    # A run keeps the address without a gateway's own path.
    return any(
        (base := base_of(each)) in bases and _RESOURCES.match(each, len(base or ""))
        for each in (url, Exchange(method="", url=url).address)
    )

"""The providers' hosts, and the routes there that cost nothing. Any other POST may be billed."""

import functools
import re

_HOSTS = (
    r"(?:.+\.)?api\.openai\.com|.+\.(?:openai|services\.ai)\.azure\.com|api\.anthropic\.com"
    r"|(?:generativelanguage|(?:[\w-]+-)?aiplatform(?:\.\w+\.rep)?)\.googleapis\.com"
    r"|bedrock-(?:runtime|agent-runtime|mantle)(?:-fips)?\.[\w-]+\.(?:amazonaws\.com|api\.aws)"
    r"|openrouter\.ai|api\.(?:groq|deepseek|voyageai|cohere)\.com|api\.together\.xyz"
    r"|api\.(?:x|z|mistral|together|cohere|cerebras|fireworks|perplexity|moonshot)\.ai"
)
_ID = "[^/]+"
# All that is under these stores or manages things. What storage costs is no call's cost.
_FREE_RESOURCES = (
    *("files", "uploads", "vector_stores", "fileSearchStores", "memory_stores", "history_stores"),
    *("skills", "assistants", "environments", "vaults", "credentials", "tunnels", "user_profiles"),
    *("organizations?", "compliance", "webhooks", "webhook_endpoints", "traces", "oauth", "keys"),
    *("voice_consents", "chatkit", "tags"),
)
_FREE_ENDINGS = (
    # Counting tokens, and moderation.
    *("count_tokens", "count-tokens(?::rawPredict)?", "countTokens", "computeTokens"),
    *("input_tokens", "(?:de)?tokenize(?:r|-text)?", "estimate-token-count", "moderations"),
    # Stopping work, or asking how it goes.
    *("cancel", "stop", "pause", "archive", "hangup", "reject", "refer", "fetchPredictOperation"),
    # Keys for a browser.
    *("client_secrets", "auth_tokens", "realtime/(?:transcription_)?sessions"),
    # Defining or changing what runs later.
    *(f"agents(?:/(?!sessions|completions){_ID})?", f"automations(?:/{_ID})?", f"evals(?:/{_ID})?"),
    *(f"deployments(?:/{_ID})?", "triggers", "graders/validate", f"chat/completions/{_ID}"),
    *(f"threads(?:/thread_{_ID}(?:/messages|/(?:messages|runs)/{_ID})?)?", f"roles(?:/{_ID})?"),
    *(f"sessions/{_ID}(?:/resources(?:/{_ID})?)?",),
)
_FREE = rf"/(?:{'|'.join(_FREE_RESOURCES)})(?:[/:]|$)|[/:](?:{'|'.join(_FREE_ENDINGS)})$"
# At another provider, the same path starts billed work.
_FREE_AT = {
    r"openai\.com|azure\.com": "/conversations",
    "bedrock-agent-runtime": "^/sessions/",
}


@functools.lru_cache(maxsize=1024)
def is_providers(host: str) -> bool:
    """Whether a model provider, and nobody else, answers at this host."""
    return re.fullmatch(_HOSTS, host.lower().removesuffix(":443")) is not None


def may_be_billed(host: str, path: str) -> bool:
    """Whether a POST goes to a provider, on a route that is not known to be free."""
    if not is_providers(host) or re.search(_FREE, path):
        return False
    return not any(re.search(at, host) and re.search(free, path) for at, free in _FREE_AT.items())

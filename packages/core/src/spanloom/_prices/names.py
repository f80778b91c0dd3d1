"""The ways in which clients and gateways spell a model's name."""

import re
from collections.abc import Iterator

_DATE = re.compile(r"[-@](?:\d{4}-\d\d-\d\d|\d{8})$")
_BEDROCK_ID = re.compile(r"(?:[a-z-]+\.)?[a-z0-9]+\.[a-z].*")
_PROVIDERS = {
    "google_genai": "google",
    "google_vertexai": "google",
    "vertex_ai": "google",
    "gemini": "google",
    "bedrock_converse": "aws",
    "amazon_bedrock": "aws",
    "together_ai": "together",
    "fireworks_ai": "fireworks",
}
# A model on the user's own hardware does not cost what its maker charges for it.
_SELF_HOSTED = frozenset(
    {"ollama", "ollama_chat", "llamacpp", "gpt4all", "lm_studio", "vllm", "hosted_vllm"}
)


def spellings(model: str) -> list[str]:
    """The name in lower case, then without each gateway prefix, then without its date."""
    parts = model.lower().split("/")
    names = ["/".join(parts[start:]) for start in range(len(parts))]
    return list(dict.fromkeys([*names, *(_DATE.sub("", name) for name in names)]))


def lookups(model: str, provider: str | None) -> Iterator[tuple[str, str | None]]:
    """The pairs of name and provider to try in the price data, the most exact first."""
    prefixes = model.lower().split("/")[:-1]
    hosts = [*prefixes, provider.lower()] if provider else prefixes
    if _SELF_HOSTED.intersection(hosts):
        return
    # Any server can speak OpenAI's protocol, so that name says the least about who bills.
    if provider and provider.lower() != "openai":
        hosts.insert(0, hosts.pop())
    for host in hosts:
        for name in spellings(model):
            yield name, _PROVIDERS.get(host, host)
    for name in spellings(model):
        yield name, "aws" if _BEDROCK_ID.fullmatch(name) else None

"""The ways in which clients and gateways spell a model's name, and its host's."""

import re
from collections.abc import Iterator

from spanloom._schema.span import Billing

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
_MAKERS = ("openai", "google", "cohere", "voyageai")
# As LangChain and LiteLLM name them.
SELF_HOSTED = frozenset(
    {
        *("ollama", "ollama_chat", "llamacpp", "llamafile", "gpt4all", "lm_studio", "vllm"),
        *("hosted_vllm", "oobabooga", "xinference", "triton", "docker_model_runner", "lemonade"),
    }
)
# The ports are the defaults of Ollama and LM Studio.
_SELF_HOSTED_ADDRESS = re.compile(r"ollama|vllm|llama-?cpp|lm-?studio|:(?:11434|1234)$")
_MAKERS_ADDRESS = re.compile(r"(?:^|\.)(?:ollama|vllm|lmstudio)\.(?:com|ai)$")


def spellings(model: str) -> list[str]:
    """List the name in lower case, then without each gateway prefix, then without its date."""
    parts = model.lower().split("/")
    names = ["/".join(parts[start:]) for start in range(len(parts))]
    return list(dict.fromkeys([*names, *(_DATE.sub("", name) for name in names)]))


def is_self_hosted(model: str, billing: Billing) -> bool:
    """Whether a model runs on the user's own hardware, where its maker's price does not apply."""
    # A local Ollama passes its "cloud" models on to ollama.com.
    if _MAKERS_ADDRESS.search(billing.host or "") or model.endswith((":cloud", "-cloud")):
        return False
    names = f"{billing.provider}/{model}/{billing.requested_model}".lower().split("/")
    return not SELF_HOSTED.isdisjoint(names) or bool(
        _SELF_HOSTED_ADDRESS.search(billing.host or "")
    )


def lookups(model: str, provider: str | None) -> Iterator[tuple[str, str | None]]:
    """Yield the pairs of name and provider to try in the price data, the most exact first."""
    prefixes = model.lower().split("/")[:-1]
    hosts = [*prefixes, provider.lower()] if provider else prefixes
    # Any server can speak OpenAI's protocol, so that name says the least about who bills.
    if provider and provider.lower() != "openai":
        hosts.insert(0, hosts.pop())
    for host in hosts:
        for name in spellings(model):
            yield name, _PROVIDERS.get(host, host)
    for name in spellings(model):
        yield name, "aws" if _BEDROCK_ID.fullmatch(name) else None
    # The data tells no maker by the names of embedding, speech and image models.
    for maker in _MAKERS:
        yield from ((name, maker) for name in spellings(model))

"""A call's usage as a framework passes it on, for the calls that the wire has not seen."""

from collections.abc import Mapping
from typing import Any

from spanloom._calls.providers.data import count, fields
from spanloom._schema.span import Usage

# LangChain's client for OpenAI counts the tokens of these tiers once more, under their names.
_WITHOUT_OWN_RATE = ("text", "priority", "flex")


def read_usage(counts: Mapping[str, Any]) -> tuple[Usage | None, dict[str, int]]:
    """Read token counts, under OpenAI's names or LangChain's, as a `Usage` and `Billing.units`.

    The input must include the cached tokens. The usage is None if there are no tokens.
    """
    input_tokens = count(counts.get("input_tokens") or counts.get("prompt_tokens"))
    output_tokens = count(counts.get("output_tokens") or counts.get("completion_tokens"))
    if not (input_tokens or output_tokens):
        return None, {}
    inputs = counts.get("input_token_details") or counts.get("input_tokens_details")
    outputs = counts.get("output_token_details") or counts.get("output_tokens_details")
    if not (inputs or outputs):
        return Usage(input_tokens, output_tokens), {}

    inputs = _details(inputs)
    outputs = _details(outputs)
    reads = max(inputs.pop("cache_read", 0), inputs.pop("cached", 0))
    writes = max(inputs.pop("cache_creation", 0), inputs.pop("cache_write", 0))
    long_writes = inputs.pop("ephemeral_1h_input", 0)
    writes_by_lifetime = long_writes + inputs.pop("ephemeral_5m_input", 0)
    reasoning = outputs.pop("reasoning", 0)
    usage = Usage(input_tokens, output_tokens, reads, writes_by_lifetime or writes, reasoning)

    units = {f"input_{name}_tokens": tokens for name, tokens in inputs.items()}
    units |= {f"output_{name}_tokens": tokens for name, tokens in outputs.items()}
    if long_writes:
        units["cache_write_1h_tokens"] = long_writes
    return usage, units


def _details(counts: object) -> dict[str, int]:
    """Return the counts above zero, by their names without a tier or the word `tokens`."""
    details = {}
    for name, tokens in fields(counts).items():
        if tokens and count(tokens):
            kind = name.removeprefix("priority_").removeprefix("flex_").removesuffix("_tokens")
            if kind not in _WITHOUT_OWN_RATE:
                details[kind] = count(tokens)
    return details

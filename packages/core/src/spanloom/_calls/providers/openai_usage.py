"""The `usage` of OpenAI's routes, and what compatible hosts and gateways add to it."""

from spanloom._calls.providers.counts import Counts
from spanloom._calls.providers.data import Fields, count, fields, given, text
from spanloom._calls.providers.reader import Reply
from spanloom._schema.span import Usage

# What a server on the user's own hardware says of itself in `system_fingerprint`.
_SELF_HOSTED = {"fp_ollama": "ollama", "vllm": "vllm"}


def read(body: Fields) -> Reply:
    """All that these routes have in common."""
    told = fields(fields(body.get("x_groq")).get("usage")) | given(body.get("usage"))
    reply = Reply(
        id=text(body.get("id")),
        model=text(body.get("model")),
        tier=text(body.get("service_tier")),
        provider=_own_server(body),
    )
    if told:
        read_counts(reply, told)
    return reply


def _own_server(body: Fields) -> str | None:
    """Name the kind of server, if the reply shows that it runs on the user's own hardware."""
    if "predicted_n" in fields(body.get("timings")):
        return "llamacpp"
    return _SELF_HOSTED.get(str(body.get("system_fingerprint")).partition("-")[0])


def read_counts(reply: Reply, told: Fields) -> None:
    counts = Counts(told)
    into = next(filter(told.get, _INPUT_DETAILS), "")
    out = next(filter(told.get, _OUTPUT_DETAILS), "")
    sent = counts.take("prompt_tokens", "input_tokens")
    made = counts.take("completion_tokens", "output_tokens")
    total = counts.take("total_tokens")
    read = counts.take(f"{into}.cached_tokens", *_CACHE_READS, f"{into}.cache_read_input_tokens")
    written = counts.take(
        f"{into}.cache_write_tokens",
        f"{into}.cache_creation_tokens",
        f"{into}.cache_creation_input_tokens",
        "cache_creation_input_tokens",
    )
    reasoning = counts.take(f"{out}.reasoning_tokens", "reasoning_tokens")

    # Some hosts count outside the input or output what OpenAI counts within. The total tells.
    beyond = total - sent - made
    if reasoning and (beyond == reasoning or reasoning > made):
        made += reasoning
    elif beyond > 0 and beyond == read + written:
        sent += beyond
    elif beyond > 0 and not (sent or made):
        sent = total
    elif beyond > 0 and "gemini" in (reply.model or ""):
        # LiteLLM's total includes what Google's searches retrieved, which is not charged.
        if not any(map(fields(told.get(into)).get, _GROUNDINGS)):
            made, reasoning = made + beyond, reasoning + beyond
    elif beyond > 0:
        reply.units["tokens outside the input and output"] = beyond

    # Some clients and gateways fill in zeros for a reply that had no usage.
    if sent or made:
        reply.usage = Usage(sent, made, read, written, reasoning)
    if counts:
        _read_units(reply, counts, into, out)


def _read_units(reply: Reply, counts: Counts, into: str, out: str) -> None:
    for modality in "audio", "image", "video":
        reply.units[f"input_{modality}_tokens"] = counts.take(f"{into}.{modality}_tokens")
        reply.units[f"output_{modality}_tokens"] = counts.take(f"{out}.{modality}_tokens")
    for modality in "audio", "image":
        reply.units[f"cache_{modality}_read_tokens"] = counts.take(
            f"{into}.cached_tokens_details.{modality}_tokens",
            f"cached_tokens_details.cached_{modality}_tokens",
        )
    reply.units["web_searches"] = counts.take(*_WEB_SEARCHES, f"{into}.web_search_requests")
    reply.add_cache_writes(counts.take_cache_lifetimes())
    counts.take(
        *("prompt_cache_miss_tokens", "requests", "cached_tokens_details.cached_text_tokens"),
        *(f"{into}.text_tokens", f"{out}.text_tokens", f"{into}.cached_tokens_details.text_tokens"),
        *(f"{out}.accepted_prediction_tokens", f"{out}.rejected_prediction_tokens"),
    )
    reply.units |= counts.unknown()


_INPUT_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details", "output_token_details")
_CACHE_READS = (
    "cached_tokens",
    "cache_read_input_tokens",
    "prompt_cache_hit_tokens",  # DeepSeek
    "num_cached_tokens",  # Mistral
    "prompt_token_details.cached_tokens",  # Mistral
    "cached_prompt_text_tokens",  # xAI
)
_WEB_SEARCHES = (
    "server_tool_use.web_search_requests",
    "num_search_queries",  # Perplexity
    "tool_calls_details.search_web.invocation",  # Perplexity
)
_GROUNDINGS = ("web_search_requests", "google_maps_grounding_requests")


def place(item: Fields) -> int:
    """The `index` of a choice or a block in a stream."""
    return count(item.get("index"))

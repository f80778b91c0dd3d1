"""Why a reply ended, in each provider's words. The tables are in lower case."""

from collections.abc import Iterable

from spanloom._calls.providers.data import text

AT_THE_LIMIT = frozenset(
    {
        *("length", "max_tokens", "max_output_tokens", "model_length", "continuation"),
        "model_context_window_exceeded",
    }
)
MALFORMED = frozenset(
    {
        *("malformed_function_call", "malformed_tool_use", "malformed_model_output"),
        *("malformed_response", "unexpected_tool_call", "schema_enforcement_failed"),
    }
)
BLOCKED = frozenset(
    {
        *("content_filter", "content_filtered", "guardrail_intervened", "refusal", "sensitive"),
        *("safety", "recitation", "language", "blocklist", "prohibited_content", "spii"),
        *("image_safety", "image_prohibited_content", "image_recitation", "error_toxic"),
        *("escalation", "model_armor", "jailbreak", "pup_limited_disabled"),
    }
)
GIVEN_UP = frozenset(
    {
        *("error", "failed", "incomplete", "other", "image_other", "no_image", "network_error"),
        *("timeout", "server_timeout", "reasoning_deadline_exceeded", "max_messages"),
        *("too_many_tool_calls", "missing_thought_signature", "budget_exceeded"),
        *("insufficient_system_resource", "aborted"),
    }
)
_TROUBLE = AT_THE_LIMIT | MALFORMED | BLOCKED | GIVEN_UP


def most_telling(reasons: Iterable[object]) -> str | None:
    """Return the first reason that means trouble, or else the first of all."""
    named = list(filter(None, map(text, reasons)))
    for reason in named:
        if reason.lower() in _TROUBLE:
            return reason
    return named[0] if named else None

"""The libraries whose OpenTelemetry spans repeat what Spanloom records in another way."""

import functools

from spanloom.adapter import is_enabled

# For each adapter, how the scopes begin under which others trace its framework.
_TRACED_BY_ADAPTERS = {
    "langchain": (
        "openinference.instrumentation.langchain",
        "opentelemetry.instrumentation.langchain",
        "opentelemetry.instrumentation.genai.langchain",
        "langsmith",
    ),
    "openai-agents": (
        "openinference.instrumentation.openai_agents",
        "opentelemetry.instrumentation.openai_agents",
        "opentelemetry.instrumentation.genai.openai_agents",
        "logfire.openai_agents",
    ),
    "pydantic-ai": ("pydantic-ai",),
    "claude-agent": (
        "openinference.instrumentation.claude_agent_sdk",
        "opentelemetry.instrumentation.claude_agent_sdk",
    ),
}
# These tell of a call afterwards, or on another thread, so the wire's call cannot join their span.
_LATE_CALLS = ("litellm", "openinference.instrumentation.crewai")
# A server's side of a tool call, which the agent's framework reports too.
_MCP = "mcp-python-sdk"

ANTHROPIC = "com.anthropic.sdk.python"


@functools.lru_cache(maxsize=256)
def _adapter_for(scope: str) -> str | None:
    for adapter, starts in _TRACED_BY_ADAPTERS.items():
        if scope.startswith(starts):
            return adapter
    return None


def has_adapter(scope: str) -> bool:
    """Tell whether another adapter is recording the work of the library with this scope."""
    adapter = _adapter_for(scope)
    return adapter is not None and is_enabled(adapter)


def is_repeated(scope: str) -> bool:
    """Tell whether all the spans of a scope are to be left out."""
    return scope == _MCP or has_adapter(scope)


def repeats_calls(scope: str) -> bool:
    """Tell whether the model spans of a scope are to be left out, since the wire has the calls."""
    return scope.startswith(_LATE_CALLS)

"""The table of dialects: those of plug-ins, then ours."""

from spanloom.adapter import extensions, warn_once
from spanloom_otel._spans.dialects import (
    clients,
    coding_agents,
    frameworks,
    instrumentations,
    tracing_sdks,
    vercel,
)
from spanloom_otel._spans.model import MISSING, Dialect, OtelSpan

_BUILT_IN = (
    vercel.VERCEL,
    tracing_sdks.LANGFUSE,
    tracing_sdks.LANGSMITH,
    clients.LITELLM,
    clients.ANTHROPIC,
    coding_agents.CLAUDE_CODE,
    coding_agents.CODEX,
    coding_agents.GEMINI_CLI,
    frameworks.ADK,
    frameworks.STRANDS,
    frameworks.AGENT_FRAMEWORK,
    frameworks.CREWAI,
    frameworks.PYDANTIC_AI,
    # Other senders borrow their attributes, so these come last.
    instrumentations.OPENINFERENCE,
    instrumentations.OPENINFERENCE_STEPS,
    instrumentations.OPENINFERENCE_CALLS,
    instrumentations.OPENLLMETRY,
)
_MOST_SHAPES = 1000
_LONGEST_SHAPE = 4000


class DialectTable:
    """Finds the dialects that a span is written in. It may be in several, or in none."""

    def __init__(self) -> None:
        added = [each for each in extensions("opentelemetry") if isinstance(each, Dialect)]
        self._dialects = [*added, *_BUILT_IN]
        self._by_shape: dict[tuple[str, ...], list[Dialect]] = {}

    def translate(self, span: OtelSpan) -> None:
        """Rewrite a span in the GenAI conventions. A dialect that fails costs no span."""
        for dialect in self._dialects_of(span):
            try:
                dialect.translate(span)
            except Exception as error:
                # The error's own text may quote the span's content.
                cause = f"a dialect failed to read the span: {type(error).__name__}"
                warn_once(f"{cause}, in {dialect.translate!r}", key=id(dialect))
                span.attributes[MISSING] = cause

    def _dialects_of(self, span: OtelSpan) -> list[Dialect]:
        """Find a span's dialects. A sender's spans have few shapes, so those are remembered."""
        shape = (span.scope, span.name, *span.attributes)
        found = self._by_shape.get(shape)
        if found is None:
            found = [each for each in self._dialects if _matches(each, span)]
            if len(self._by_shape) >= _MOST_SHAPES:
                self._by_shape.clear()
            if sum(map(len, shape)) <= _LONGEST_SHAPE:
                self._by_shape[shape] = found
        return found


def _matches(dialect: Dialect, span: OtelSpan) -> bool:
    if span.scope.startswith(dialect.scopes) or span.name.startswith(dialect.names):
        return True
    return any(name.startswith(dialect.attributes) for name in span.attributes)

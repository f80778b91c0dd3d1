"""The keys of a span's `attrs` that Spanloom reads."""

from typing import Final


class Attr:
    """The keys of a span's `attrs` that Spanloom reads. docs/plugins.md says what each holds."""

    # Structure, for `attrs=`.
    ATTEMPT: Final = "attempt"
    CALL_ID: Final = "call_id"
    FINISH_REASON: Final = "finish_reason"
    FROM: Final = "from"
    HANDOFFS: Final = "handoffs"
    HINT: Final = "hint"
    INFERRED: Final = "inferred"
    INTERRUPT_ID: Final = "interrupt_id"
    MAIN: Final = "main"
    OPERATION: Final = "operation"
    ORCHESTRATOR: Final = "orchestrator"
    PHRASES: Final = "phrases"
    REMOTE_PARENT: Final = "remote_parent"
    RESPONSE_ID: Final = "response_id"
    SERVER: Final = "server"
    STEP: Final = "step"
    TIME_TO_FIRST_TOKEN_MS: Final = "time_to_first_token_ms"
    TO: Final = "to"
    TOPOLOGY: Final = "topology"
    TRIGGERED: Final = "triggered"
    TRIGGERS: Final = "triggers"

    # The user's data, for `details=`.
    METADATA: Final = "metadata"
    QUESTION: Final = "question"
    SEARCHES: Final = "searches"
    SETTINGS: Final = "settings"
    TOOLS: Final = "tools"

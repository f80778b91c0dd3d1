"""The keys of a span's `attrs` that Spanloom reads."""

from typing import Final


class Attr:
    """The keys of a span's `attrs` that Spanloom reads. Pass a detail in `details=`."""

    # Structure, for `attrs=`.
    ATTEMPT: Final = "attempt"
    """Of a model call or a node: the number of the try, from 1."""
    CALL_ID: Final = "call_id"
    """Of a tool: the id that the model gave the call."""
    CONTENT_REMOVED: Final = "content_removed"
    """True on a span whose content has been removed from the store, for its age."""
    FINISH_REASON: Final = "finish_reason"
    """Of a model call: why the reply ended, as the provider said it."""
    FROM: Final = "from"
    """Of a handoff: the agent that hands off."""
    HANDOFFS: Final = "handoffs"
    """Of an agent: the agents that it may hand off to."""
    HINT: Final = "hint"
    """Of any span: a sentence for the reader, shown under the tree."""
    INFERRED: Final = "inferred"
    """Of a handoff: true if the framework did not report it as one."""
    INTERRUPT_ID: Final = "interrupt_id"
    """Of a paused span: the key under which a resume gives the reply, if several questions wait."""
    MAIN: Final = "main"
    """Of an agent: true for the run's main agent."""
    OPERATION: Final = "operation"
    """Of a model call: what it does, if not generate text, such as `embeddings`."""
    ORCHESTRATOR: Final = "orchestrator"
    """Of the root: the main agent's name in the viewer's Lanes."""
    PHRASES: Final = "phrases"
    """Of the root: the words on the arrows in the viewer's Lanes."""
    REMOTE_PARENT: Final = "remote_parent"
    """True on a span under another process's. It is the run's root until that parent arrives."""
    RESPONSE_ID: Final = "response_id"
    """Of a model call: the reply's id, as the provider gave it."""
    SERVER: Final = "server"
    """Of a tool: its server."""
    STEP: Final = "step"
    """Of a node: the graph's step."""
    TIME_TO_FIRST_TOKEN_MS: Final = "time_to_first_token_ms"
    """Of a streamed model call: how long its first token took."""
    TO: Final = "to"
    """Of a handoff: the agent that takes over."""
    TOPOLOGY: Final = "topology"
    """Of a graph: its declared `nodes`, and `edges` with a `source` and a `target`."""
    TRIGGERED: Final = "triggered"
    """Of a guardrail: whether it tripped."""
    TRIGGERS: Final = "triggers"
    """Of a node: the nodes that a join waited for."""

    # The user's data, for `details=`.
    METADATA: Final = "metadata"
    """A detail of an outermost span: what the app told the framework. It gives the labels."""
    PYTHON_TYPES: Final = "python_types"
    """A detail of a tool: the classes in its result, by path, for a replay."""
    QUESTION: Final = "question"
    """A detail of a paused span: what it asks."""
    SEARCHES: Final = "searches"
    """A detail of a model call: the provider's own searches, each with a `tool` and an `input`."""
    SETTINGS: Final = "settings"
    """A detail of a model call: the request's settings."""
    TOOLS: Final = "tools"
    """A detail of a model call: the schemas of its tools."""


_DETAILS = {
    Attr.METADATA,
    Attr.PYTHON_TYPES,
    Attr.QUESTION,
    Attr.SEARCHES,
    Attr.SETTINGS,
    Attr.TOOLS,
}
STRUCTURE = frozenset(key for name, key in vars(Attr).items() if name.isupper()) - _DETAILS
"""The keys that hold no content."""

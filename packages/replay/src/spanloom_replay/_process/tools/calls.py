"""What the wrappers of all frameworks share: asking the session about a tool call."""

import contextlib
import importlib.metadata
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NoReturn

from spanloom.adapter import warn_once
from spanloom_replay._protocol import (
    ReplayDiverged,
    SessionProtocol,
    ToolCall,
    ToolResult,
    stopping,
)
from spanloom_replay._recordings.calls import masked

_DISTRIBUTIONS = {
    "agents": "openai-agents",
    "langchain_core": "langchain-core",
    "pydantic_ai": "pydantic-ai-slim",
}

sessions: list[SessionProtocol] = []
"""The last one is asked. While there is none, the wrappers change nothing."""
intercepted: set[str] = set()
"""The names that a model may ask for, since a wrapper sees the call or nothing runs."""
deferred: set[str] = set()
"""The names of the tools that a framework hands to the program's own code."""

is_in_running_tool = ContextVar("spanloom_running_tool", default=False)


@contextlib.contextmanager
def asking(session: SessionProtocol) -> Iterator[None]:
    """Make this the session that the wrappers ask, for the length of a block."""
    sessions.append(session)
    try:
        yield
    finally:
        sessions.pop()
        intercepted.clear()
        deferred.clear()


def warn_of_missing(module: str, name: str) -> None:
    """Say once that a framework's module lacks a name on which replays rely."""
    package = module.partition(".")[0]
    distribution = _DISTRIBUTIONS.get(package, package)
    try:
        version = importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        version = "of an unknown version"
    warn_once(
        f"{distribution} {version} has no {name}, so a replay may not answer or hold back all of "
        "its tools; upgrade it and spanloom-replay",
        key=("replay", distribution),
    )


def result_of(
    source: str, name: str, call_id: str | None, arguments: Any, **facts: bool
) -> ToolResult | None:
    """Return the recorded result, or None if the tool is to run. `facts` go on the `ToolCall`."""
    if not sessions:
        return None
    facts["is_in_running_tool"] = is_in_running_tool.get()
    with stopping():
        return sessions[-1].answer_tool(ToolCall(source, name, call_id, masked(arguments), **facts))


@contextlib.contextmanager
def running() -> Iterator[None]:
    """Mark the work of a tool that really runs."""
    token = is_in_running_tool.set(True)
    try:
        yield
    finally:
        is_in_running_tool.reset(token)


def lets_run(name: str) -> bool:
    """Whether the user lets this tool run."""
    with stopping():
        return not sessions or sessions[-1].lets_run(name)


def stop_unless_allowed(name: str, reason: str) -> None:
    """Stop the program, unless the user lets this tool run."""
    if sessions:
        with stopping():
            sessions[-1].stop_at_tool(name, reason)


def stop(name: str, reason: str) -> NoReturn:
    """Stop at a tool that was to be answered."""
    stop_unless_allowed(name, reason)
    raise ReplayDiverged(reason)


def note(text: str) -> None:
    """Tell the user this when the replay ends."""
    if sessions:
        with stopping():
            sessions[-1].note(text)

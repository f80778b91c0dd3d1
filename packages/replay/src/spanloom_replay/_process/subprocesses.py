"""Stop a program as it is about to start another that could not join the replay."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from spanloom_replay._process.tools.calls import is_in_running_tool
from spanloom_replay._programs import obstacle_to_joining, starts_python
from spanloom_replay._protocol import SessionProtocol, stopping

SESSION_VARIABLE = "SPANLOOM_RECORDER_SESSION"

is_starting_a_server = ContextVar("spanloom_mcp_server", default=False)
"""An MCP server need not join, since its tools are answered in the client."""

_EVENTS = frozenset({"subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"})
_STARTUP_FOLDER = os.path.join("spanloom", "_launcher", "startup")
_CLAUDE_CODE = (
    "the Claude Agent SDK starts Claude Code, whose model calls and tools a recording cannot "
    "answer, so it was not started"
)
_sessions: list[tuple[SessionProtocol, bool]] = []
"""Each with whether it is offline."""


@contextlib.contextmanager
def checked_by(session: SessionProtocol, is_offline: bool) -> Iterator[None]:
    """Let the session check each program that the block starts."""
    _listen()
    _sessions.append((session, is_offline))
    try:
        yield
    finally:
        _sessions.pop()


@functools.cache
def _listen() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _sessions:
        return
    session, is_offline = _sessions[-1]
    command, cwd, env = _launch_in(event, arguments)
    # The SDK may be told to start any file, and passes on the real base URL, not the proxy's.
    is_claude_code = "CLAUDE_AGENT_SDK_VERSION" in env and "stream-json" in command
    if is_claude_code and is_offline:
        with stopping():
            session.stop(_CLAUDE_CODE)
    if not command or is_starting_a_server.get() or is_in_running_tool.get():
        return
    obstacle = obstacle_to_joining(command, env, cwd, must_be_python=False)
    if is_claude_code:
        obstacle = "the Claude Agent SDK starts Claude Code, which is not a Python program"
    if obstacle is None and not _leads_to_the_session(env) and starts_python(command, env, cwd):
        obstacle = (
            "the program starts a Python without the variables through which it joins; "
            "give it os.environ, and add to PYTHONPATH rather than replace it"
        )
    is_certain = obstacle is not None
    obstacle = obstacle or obstacle_to_joining(command, env, cwd, must_be_python=True)
    if obstacle:
        with stopping():
            session.check_program(obstacle, is_certain)


def _launch_in(
    event: str, arguments: tuple[Any, ...]
) -> tuple[list[str], str | None, Mapping[str, str]]:
    """Return the command, the folder and the environment of an audit event."""
    if event == "os.system":
        return ["sh", "-c", os.fsdecode(arguments[0])], None, os.environ
    program, words, *rest = arguments
    cwd = rest[0] if event == "subprocess.Popen" else None
    # Windows passes one command line.
    if isinstance(words, str):
        words = [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', words)]
    command = list(map(os.fsdecode, words))
    if program is not None and not isinstance(program, int):
        command[:1] = [os.fsdecode(program)]
    given = os.environ if rest[-1] is None else rest[-1]
    env = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    return command, cwd and os.fsdecode(cwd), env


def _leads_to_the_session(env: Mapping[str, str]) -> bool:
    """Whether the first `sitecustomize` that a Python would find with `env` is the recorder's."""
    for folder in env.get("PYTHONPATH", "").split(os.pathsep):
        if os.path.isfile(os.path.join(folder, "sitecustomize.py")):
            return SESSION_VARIABLE in env and folder.endswith(_STARTUP_FOLDER)
    return False

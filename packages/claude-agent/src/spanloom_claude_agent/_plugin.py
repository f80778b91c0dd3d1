"""The entry point. Nothing here imports the Claude Agent SDK before the app does."""

from spanloom.hooks import Adapter, hookimpl


def _switch(is_on: bool) -> None:
    from spanloom_claude_agent import _connection

    _connection.is_on = is_on
    if is_on:
        _connection.wrap_sdk()


@hookimpl
def spanloom_adapters() -> list[Adapter]:
    return [
        Adapter(
            name="claude-agent",
            module="claude_agent_sdk",
            distribution="claude-agent-sdk",
            attach=lambda: _switch(True),
            detach=lambda: _switch(False),
        )
    ]

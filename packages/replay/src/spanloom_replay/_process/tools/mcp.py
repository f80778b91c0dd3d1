"""MCP tools that a program calls by itself. The server still starts, and lists its tools."""

import importlib
import json
from collections.abc import Callable
from typing import Any

from spanloom_replay._process.subprocesses import SESSION_VARIABLE, is_starting_a_server
from spanloom_replay._process.tools import calls
from spanloom_replay._recordings.inputs import content_of


def _wrap_call_tool(call_tool: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(self: Any, name: str, arguments: Any = None, *args: Any, **kw: Any) -> Any:
        result = calls.result_of("mcp", name, None, arguments or {})
        if result is None:
            return await call_tool(self, name, arguments, *args, **kw)
        said = result.seen
        if not isinstance(said, list):
            said = [{"type": "text", "text": said if isinstance(said, str) else json.dumps(said)}]
        fields = {"content": content_of(said), "isError": result.status != "ok"}
        return importlib.import_module("mcp.types").CallToolResult.model_validate(fields)

    return wrapper


def _wrap_list_tools(list_tools: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        listed = await list_tools(self, *args, **kwargs)
        if calls.sessions:
            calls.intercepted.update(tool.name for tool in listed.tools)
        return listed

    return wrapper


def _wrap_start_of_server(start: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        if calls.sessions and kwargs.get("env"):
            kwargs["env"] = {k: v for k, v in kwargs["env"].items() if k != SESSION_VARIABLE}
        token = is_starting_a_server.set(True)
        try:
            return await start(*args, **kwargs)
        finally:
            is_starting_a_server.reset(token)

    return wrapper


WRAPPERS = {
    "mcp": {
        "ClientSession.call_tool": _wrap_call_tool,
        "ClientSession.list_tools": _wrap_list_tools,
    },
    "mcp.client.stdio": {"_create_platform_compatible_process": _wrap_start_of_server},
}

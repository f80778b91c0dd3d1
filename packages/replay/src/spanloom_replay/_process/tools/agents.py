"""The Agents SDK's function tools, its MCP tools among them."""

import copy
import json
import sys
from collections.abc import Callable
from typing import Any

from spanloom_replay._process.tools import calls
from spanloom_replay._process.tools.values import exception_of, value_for_the_model
from spanloom_replay._protocol import ToolResult


def _wrap_get_all_tools(get_all_tools: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(self: Any, *args: Any, **kwargs: Any) -> list[Any]:
        tools: list[Any] = await get_all_tools(self, *args, **kwargs)
        if not calls.sessions:
            return tools
        calls.intercepted.update(map(_name_of_handoff, getattr(self, "handoffs", ())))
        return [_answering(tool) for tool in tools]

    return wrapper


WRAPPERS = {"agents": {"AgentBase.get_all_tools": _wrap_get_all_tools}}


def _name_of_handoff(target: Any) -> str:
    handoff = sys.modules["agents"].Handoff
    return str(
        target.tool_name if isinstance(target, handoff) else handoff.default_tool_name(target)
    )


def _answering(tool: Any) -> Any:
    """Return a copy of a function tool that asks the session first. Other tools stay."""
    if not hasattr(tool, "on_invoke_tool"):
        return tool
    name = getattr(tool, "qualified_name", tool.name)
    calls.intercepted.update((name, tool.name))
    # The SDK waits for an approval before it calls the tool.
    facts = {"can_pause": False, "is_agent": _is_agent(tool)}

    async def invoke(context: Any, arguments: str) -> Any:
        result = calls.result_of("agents", name, context.tool_call_id, _parsed(arguments), **facts)
        if result:
            return _output(name, result)
        with calls.running():
            output = tool.on_invoke_tool(context, arguments)
            return await output if hasattr(output, "__await__") else output

    answering = copy.copy(tool)
    answering.on_invoke_tool = invoke
    return answering


def _is_agent(tool: Any) -> bool:
    if not hasattr(tool, "_is_agent_tool"):
        if isinstance(tool, sys.modules["agents"].FunctionTool):
            calls.warn_of_missing("agents", "FunctionTool._is_agent_tool")
        return False
    return bool(tool._is_agent_tool)


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def _output(name: str, result: ToolResult) -> Any:
    seen = result.seen
    if result.status != "ok":
        if result.output is None and seen is None:
            raise exception_of(name, result)
        # The SDK told the model of the failure, and noted it on the span.
        span = sys.modules["agents"].get_current_span()
        if span:
            details = {"tool_name": name, "error": result.error.message if result.error else ""}
            span.set_error({"message": "Error running tool (non-fatal)", "data": details})
    plain = result.output
    items = plain if isinstance(plain, list) and plain else [plain]
    is_content = all(
        isinstance(item, dict) and item.get("type") in ("text", "image", "file") for item in items
    )
    output = value_for_the_model(name, result, plain)
    # The model is told `str(output)`, which plain data need not give back.
    return seen if isinstance(seen, str) and seen != str(output) and not is_content else output

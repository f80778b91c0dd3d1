"""LangChain's tools, and so LangGraph's `ToolNode`."""

import ast
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from spanloom.adapter import Attr
from spanloom_replay._process.tools import calls
from spanloom_replay._process.tools.values import (
    NotKeptError,
    Types,
    exception_of,
    rebuild,
    value_or_stop,
)
from spanloom_replay._protocol import ToolResult
from spanloom_replay._recordings.calls import masked
from spanloom_replay._recordings.inputs import content_of, is_message, plain_message

_AGENTS = ("langchain_create_agent", "deepagents")
_COMMAND = {"graph", "update", "resume", "goto"}
_DOCUMENT = {"id", "metadata", "page_content", "type"}
# The classes whose `repr` is read back, by their module.
_READABLE = {
    **dict.fromkeys(
        ("AIMessage", "HumanMessage", "SystemMessage", "ToolMessage"), "langchain_core.messages"
    ),
    "Document": "langchain_core.documents",
    "Send": "langgraph.types",
}


def _wrap_run(run: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(self: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        stand_in = _stand_in_for(self, tool_input, kwargs)
        if stand_in is not None:
            return run(stand_in, tool_input, *args, **kwargs)
        with calls.running():
            return run(self, tool_input, *args, **kwargs)

    return wrapper


def _wrap_arun(arun: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(self: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        stand_in = _stand_in_for(self, tool_input, kwargs)
        if stand_in is not None:
            return await arun(stand_in, tool_input, *args, **kwargs)
        with calls.running():
            return await arun(self, tool_input, *args, **kwargs)

    return wrapper


def _wrap_stream(stream: Callable[..., Any]) -> Callable[..., Any]:
    """Note the tools of a graph's `ToolNode`s as the graph starts."""

    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not calls.sessions:
            return stream(self, *args, **kwargs)
        for node in self.nodes.values():
            runnable = getattr(node, "bound", None)
            # `with_fallbacks` puts another runnable around the node.
            runnable = getattr(runnable, "runnable", runnable)
            calls.intercepted.update(getattr(runnable, "tools_by_name", ()))
        return stream(self, *args, **kwargs)

    return wrapper


def _wrap_output_format(describe: Callable[..., Any]) -> Callable[..., Any]:
    """Note the schema of `with_structured_output`: the model calls it, but nothing runs."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        described = describe(*args, **kwargs)
        schema = described.get("ls_structured_output_format", {}).get("schema", {})
        if calls.sessions and "title" in schema:
            calls.intercepted.add(schema["title"])
        return described

    return wrapper


WRAPPERS = {
    "langchain_core.tools.base": {"BaseTool.run": _wrap_run, "BaseTool.arun": _wrap_arun},
    "langchain_core.language_models.chat_models": {
        "_format_ls_structured_output": _wrap_output_format
    },
    "langgraph.pregel": {"Pregel.stream": _wrap_stream, "Pregel.astream": _wrap_stream},
}


def is_loaded() -> bool:
    """Whether the program has imported LangChain's tools, which are then wrapped."""
    return "langchain_core.tools.base" in sys.modules


def is_in_agent() -> bool:
    """Whether this is the model node of an agent, which runs all its tools itself."""
    module = sys.modules.get("langchain_core.runnables.config")
    config = module.var_child_runnable_config.get() if module else None
    metadata = (config or {}).get("metadata") or {}
    is_model_node = metadata.get("langgraph_node") == "model"
    return is_model_node and metadata.get("ls_integration") in _AGENTS


def _from_the_model(tool: Any, given: Any) -> Any:
    """Return a tool's arguments as its span has them: without those that LangChain injects."""
    if not isinstance(given, dict):
        return given
    if not hasattr(tool, "_filter_injected_args"):
        calls.warn_of_missing("langchain_core", "BaseTool._filter_injected_args")
        return given
    return tool._filter_injected_args(given)


def _stand_in_for(tool: Any, given: Any, options: dict[str, Any]) -> Any:
    """Return a copy of the tool that only answers, or None if the tool is to run.

    The copy's `run` still checks the arguments and fires the callbacks.
    """
    if not calls.sessions:
        return None
    call_id = options.get("tool_call_id")
    arguments = _from_the_model(tool, given)
    name = options.get("run_name") or tool.name
    result = calls.result_of("langchain", name, call_id, arguments)
    if result is None:
        return None

    def answer(*args: Any, **kwargs: Any) -> Any:
        return _Answer(name, call_id, given, result).value(tool.name)

    async def answer_async(*args: Any, **kwargs: Any) -> Any:
        return answer()

    copy = tool.model_copy(update={"response_format": "content"})
    vars(copy).update(_run=answer, _arun=answer_async)
    return copy


class _Answer:
    """Makes LangChain's objects of the plain data that a span holds."""

    def __init__(self, name: str, call_id: str | None, given: Any, result: ToolResult) -> None:
        self._name = name
        self._call_id = call_id
        self._given = given
        self._result = result
        self._messages = importlib.import_module("langchain_core.messages")

    def value(self, message_name: str) -> Any:
        result = self._result
        if result.status == "paused":
            question = self._rebuilt(result.attrs.get(Attr.QUESTION), Attr.QUESTION)
            importlib.import_module("langgraph.types").interrupt(question)
            reason = f"the tool {self._name} paused in the recording, and is now resumed"
            calls.stop(self._name, reason)
        has_failed = result.status != "ok"
        output = result.seen if has_failed and result.output is None else result.output
        if has_failed and output is None:
            raise exception_of(self._name, result)
        outputs = output if isinstance(output, list) and output else [output]
        if self._call_id is None or all(_is_command(each) or is_message(each) for each in outputs):
            return self._rebuilt(output, "result")
        return self._messages.ToolMessage(
            content_of(output),
            artifact=self._rebuilt(result.attrs.get("artifact"), "artifact"),
            tool_call_id=self._call_id,
            name=message_name,
            status="error" if has_failed else "success",
        )

    def _rebuilt(self, value: Any, root: str) -> Any:
        types = Types.of(self._result, root)
        return value_or_stop(self._name, value, types, special=self._own_object)

    def _own_object(self, value: Any, types: Types) -> Any:
        """Make one of LangChain's objects. They are known by shape, as older recordings need."""
        if isinstance(value, list) and value and all(map(is_message, value)):
            return self._in_this_run([self._message(each) for each in value])
        if not isinstance(value, dict):
            return NotImplemented
        if is_message(value):
            return self._in_this_run([self._message(value)])[0]
        if value.keys() == {"remove_message"}:
            return self._messages.RemoveMessage(value["remove_message"])
        if value.keys() == _DOCUMENT:
            fields = rebuild(value, Types(inner=types.inner))
            return importlib.import_module("langchain_core.documents").Document(**fields)
        return self._command(value, types) if _is_command(value) else NotImplemented

    def _command(self, recorded: dict[str, Any], types: Types) -> Any:
        fields = {
            name: rebuild(recorded[name], types.inner.get(name, Types()), self._own_object)
            for name in ("graph", "update", "resume")
        }
        goto = recorded["goto"]
        goto = tuple(map(self._target, goto)) if isinstance(goto, list) else self._target(goto)
        return importlib.import_module("langgraph.types").Command(**fields, goto=goto)

    def _target(self, recorded: Any) -> Any:
        """A node's name, or a `Send`, which a span keeps as its `repr`."""
        if not str(recorded).startswith("Send("):
            return recorded
        try:
            return self._read(ast.parse(recorded, mode="eval").body)
        except (SyntaxError, ValueError, TypeError, RecursionError):
            raise NotKeptError("Send with objects of the app's own") from None

    def _read(self, node: ast.expr) -> Any:
        """Read literals and the `_READABLE` classes. Nothing is evaluated."""
        match node:
            case ast.Call(func=ast.Name(id=name), args=[]) if name in _READABLE:
                fields = {str(each.arg): self._read(each.value) for each in node.keywords}
                return getattr(importlib.import_module(_READABLE[name]), name)(**fields)
            case ast.Dict():
                keys = [ast.literal_eval(key) for key in node.keys if key]
                return dict(zip(keys, map(self._read, node.values), strict=True))
            case ast.List():
                items = list(map(self._read, node.elts))
                are_messages = all(isinstance(each, self._messages.BaseMessage) for each in items)
                if not are_messages:
                    return items
                return self._in_this_run([self._take_from_state(masked(m)) or m for m in items])
        return ast.literal_eval(node)

    def _message(self, recorded: dict[str, Any]) -> Any:
        own = self._take_from_state(recorded)
        return own or self._messages.convert_to_messages([plain_message(recorded)])[0]

    @functools.cached_property
    def _state(self) -> list[tuple[Any, Any]]:
        """The messages that the tool was given, each after its plain data."""
        return [(masked(message), message) for message in self._messages_in(self._given)]

    def _take_from_state(self, recorded: Any) -> Any:
        """A tool may hand the state's own messages back, and only those have this run's ids."""
        for place, (plain, message) in enumerate(self._state):
            if plain == recorded:
                del self._state[place]
                return message
        return None

    def _in_this_run(self, messages: list[Any]) -> list[Any]:
        """Fit messages to a live model's call, which has another id and another history."""
        old_id = self._result.call_id
        if old_id == self._call_id:
            return messages
        for message in messages:
            if getattr(message, "tool_call_id", None) == old_id:
                message.tool_call_id = self._call_id
        place = next((n for n, each in enumerate(messages) if _asks_for(each, old_id)), None)
        if place is None:
            return messages
        history = list({id(each): each for each in self._messages_in(self._given)}.values())
        is_last_reply = place == 0
        is_whole_history = bool(history) and messages[0] is history[0]
        if not (history and _asks_for(history[-1], self._call_id)):
            raise NotKeptError("reply of the recorded model")
        if not (is_last_reply or is_whole_history):
            raise NotKeptError("part of the recorded conversation")
        return (history[-1:] if is_last_reply else history) + messages[place + 1 :]

    def _messages_in(self, value: Any) -> Iterator[Any]:
        value = getattr(value, "state", value)
        if isinstance(value, self._messages.BaseMessage):
            yield value
        elif isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                yield from self._messages_in(item)
        elif isinstance(getattr(value, "messages", None), list):
            yield from self._messages_in(value.messages)


def _is_command(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == _COMMAND


def _asks_for(message: Any, call_id: str | None) -> bool:
    return any(call.get("id") == call_id for call in getattr(message, "tool_calls", ()))

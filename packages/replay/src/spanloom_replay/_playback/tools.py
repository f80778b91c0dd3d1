"""Answer tool calls from a recording."""

import json
import math
import re
from collections import defaultdict
from typing import Any

from msgspec import Struct

from spanloom import Span
from spanloom.adapter import Attr
from spanloom_replay._playback.gate import Permissions
from spanloom_replay._playback.player import LOOSE_HINT, Player
from spanloom_replay._playback.requests import diff, fits
from spanloom_replay._protocol import DivergenceError, ToolCall, ToolResult
from spanloom_replay._recordings.calls import masked
from spanloom_replay._recordings.inputs import CUT
from spanloom_replay._recordings.tool_calls import ACTORS, ToolHistory, tool_name

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_LONGEST_ARGUMENTS = 300


class _Recorded(Struct, eq=False):
    """One call in the recording. Without a span, only the conversation knows of it."""

    id: str | None
    arguments: Any
    started_at: float
    span: Span | None = None
    is_used: bool = False


class ToolResults:
    """Finds each tool call of a replay in the recording, and gives its result."""

    def __init__(self, player: Player, history: ToolHistory, permissions: Permissions) -> None:
        self._player = player
        self._history = history
        self._permissions = permissions
        self._calls: dict[tuple[str, str | None], list[_Recorded]] = defaultdict(list)
        """By the tool's name and the span's actor, which is None where there is no span."""
        self._by_arguments: dict[tuple[str, str | None, str], list[_Recorded]] = defaultdict(list)
        self._attempts: dict[str | None, list[_Recorded]] = defaultdict(list)
        self._within: dict[str, list[_Recorded]] = defaultdict(list)
        for span in history.spans:
            self._add_span(span)
        self._add_calls_without_a_span()
        self._around_fork: set[str] = set()
        """The spans in which the first live call is made, unless all calls are live."""
        if player.later and player.fork_time > -math.inf:
            holder = player.later[0].span_id or player.later[0].parent_id
            self._around_fork = {span.id for span in history.recorded.lineage(holder)}

    def _add(self, name: str, actor: str | None, call: _Recorded) -> None:
        self._calls[name, actor].append(call)
        self._by_arguments[name, actor, _as_key(call.arguments)].append(call)

    def _add_span(self, span: Span) -> None:
        began = span.started_at.timestamp()
        call = _Recorded(span.attrs.get(Attr.CALL_ID), _comparable(span.input), began, span)
        self._add(tool_name(span), span.actor, call)
        self._attempts[call.id].append(call)
        for outer in self._history.recorded.lineage(span.parent_id):
            self._within[outer.id].append(call)

    def _add_calls_without_a_span(self) -> None:
        for exchange, calls in self._history.asked.items():
            for asked in calls:
                if self._history.result_of(asked.id, exchange.started_at):
                    call = _Recorded(asked.id, _comparable(asked.arguments), exchange.started_at)
                    self._add(asked.name, None, call)

    def answer(self, call: ToolCall) -> ToolResult | None:
        """Return the recorded result, or None if the tool is to run."""
        if self._permissions.lets_run(call.name):
            return None
        # An MCP call is how an allowed tool does its work, unless a model asked for it.
        if call.source == "mcp" and call.is_in_running_tool and not self._calls[call.name, None]:
            return None
        found = self._find(call)
        if found.span and found.span.id in self._around_fork:
            # An agent that is offered as a tool has no effects but those of its own tools.
            if call.is_agent:
                return None
            reason = f"the model call that --from names is made inside the tool {call.name}"
            raise self._permissions.stop_at_tool(call.name, reason)
        found.is_used = True
        result = self._from_span(found) if found.span else self._from_conversation(call, found)
        self._check_whole(call.name, result)
        return result

    def _candidates(self, call: ToolCall, arguments: str | None = None) -> list[_Recorded]:
        """Return the tool's recorded calls: all, or those whose arguments have this key."""
        actor = ACTORS.get(call.source)
        if not self._calls[call.name, actor]:
            actor = None
        if arguments is None:
            found = self._calls[call.name, actor]
        else:
            found = self._by_arguments[call.name, actor, arguments]
        if call.can_pause or actor is None:
            return found
        return [each for each in found if each.span and _was_called(each.span)]

    def _find(self, call: ToolCall) -> _Recorded:
        arguments = _comparable(call.arguments)
        same = self._candidates(call, _as_key(arguments))
        if not same:
            # This process may know of secrets that the recording one did not.
            same = [
                each
                for each in self._candidates(call)
                if arguments == each.arguments or fits(arguments, masked(each.arguments))
            ]
        found = _first(same, call)
        if found:
            return found
        if self._player.is_live:
            return self._find_again(call, same)
        found = _first(self._candidates(call), call)
        if found is None:
            raise self._lacking(call)
        shown = diff(found.arguments, arguments)
        if not self._player.is_loose:
            reason = (
                f"the tool {call.name} gets other arguments than in the recording, "
                f"so it was not run:\n{shown}\n{LOOSE_HINT.partition('. ')[2]}"
            )
            raise self._permissions.stop_at_tool(call.name, reason)
        self._player.notes.append(f"the tool {call.name} matched loosely:\n{shown}")
        return found

    def _find_again(self, call: ToolCall, same: list[_Recorded]) -> _Recorded:
        """Answer a live model that repeats a call. Other arguments never match, even loosely."""
        if not same:
            raise self._lacking(call)
        self._player.note_once(
            f"the tool {call.name} is called more often than in the recording, "
            "and gets its last result again"
        )
        return same[-1]

    def _lacking(self, call: ToolCall) -> DivergenceError:
        arguments = json.dumps(call.arguments or {}, ensure_ascii=False)[:_LONGEST_ARGUMENTS]
        reason = (
            f"the recording lacks this call of the tool {call.name}, so it was not run: {arguments}"
        )
        return self._permissions.stop_at_tool(call.name, reason)

    def _from_span(self, found: _Recorded) -> ToolResult:
        span = found.span
        assert span is not None
        self._player.skip_within(span.id)
        for inner in self._within[span.id]:
            inner.is_used = True
        told = self._history.result_of(found.id, found.started_at)
        return ToolResult(
            status=span.status,
            output=span.output,
            seen=told.get("response") if told and not self._was_retried(found) else None,
            error=span.error,
            attrs=span.attrs,
            call_id=found.id,
        )

    def _was_retried(self, found: _Recorded) -> bool:
        """Whether the model was told the result of a later attempt of the same call."""
        told = self._history.result_of(found.id, found.started_at)
        return any(
            each.started_at > found.started_at
            and self._history.result_of(each.id, each.started_at) is told
            for each in self._attempts[found.id]
        )

    def _from_conversation(self, call: ToolCall, found: _Recorded) -> ToolResult:
        told = self._history.result_of(found.id, found.started_at) or {}
        self._player.note_once(
            f"the recording has no span for the tool {call.name}, so the app gets only the "
            "text that the model was told"
        )
        text = told.get("response")
        status = "error" if told.get("error") else "ok"
        return ToolResult(status=status, output=text, seen=text, call_id=found.id)

    def _check_whole(self, name: str, result: ToolResult) -> None:
        # A generator that was closed early gives what it had yielded by then.
        has_result = result.seen is not None or (result.is_stream and result.status == "cancelled")
        if result.status in ("running", "lost", "cancelled") and not has_result:
            reason = f"the tool {name} has no result, since its recorded call is {result.status}"
            raise self._permissions.stop_at_tool(name, reason)
        if result.status == "ok" and "error" in result.types:
            reason = f"the tool {name} ended by raising {result.types['error']}, which is not kept"
            raise self._permissions.stop_at_tool(name, reason)
        kept = ("artifact", "returned", "error_fields")
        values = [result.output, result.seen, *map(result.attrs.get, kept)]
        text = json.dumps(values, ensure_ascii=False)
        cut = CUT.search(text)
        if cut:
            reason = f"the result of the tool {name} was cut when it was recorded: {cut[0]}"
            raise self._permissions.stop_at_tool(name, reason)
        if _has_inline_media(values):
            reason = f"the result of the tool {name} holds media, which is not stored"
            raise self._permissions.stop_at_tool(name, reason)
        self._player.note_masks(f"the result of the tool {name}", text)


def _first(candidates: list[_Recorded], call: ToolCall) -> _Recorded | None:
    """Return the first that is unused, but one with the call's own id before any other."""
    unused = [each for each in candidates if not each.is_used]
    by_id = [each for each in unused if call.id is not None and each.id == call.id]
    return next(iter(by_id or unused), None)


def _comparable(arguments: Any) -> Any:
    """Drop the memory addresses of objects, such as a connection, which differ in each run."""
    return json.loads(_ADDRESS.sub("", json.dumps({} if arguments is None else arguments)))


def _as_key(arguments: Any) -> str:
    return json.dumps(arguments, sort_keys=True)


def _has_inline_media(value: Any) -> bool:
    if isinstance(value, dict):
        is_media = value.get("type") == "media" and "modality" in value and "uri" not in value
        return is_media or _has_inline_media(list(value.values()))
    return isinstance(value, list) and any(map(_has_inline_media, value))


def _was_called(span: Span) -> bool:
    """False for the framework's own wait for approval, and for a call that was rejected."""
    is_rejected = span.error is not None and span.error.type == "ApprovalRejected"
    return span.status != "paused" and not is_rejected

"""What is remembered while the SDK's spans are open."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from agents import ToolApprovalItem

from spanloom.adapter import Attr, OpenSpan, keep_private
from spanloom_openai_agents import _internals
from spanloom_openai_agents._model_calls import (
    CallData,
    answer_in,
    approval_request_in,
    ends_with_a_result,
    last_question,
)
from spanloom_openai_agents._outcomes import OK, PAUSED, Outcome


class Invocation:
    """One call of the Runner."""

    def __init__(self) -> None:
        self.shows_content = _internals.includes_sensitive_data()
        if not self.shows_content:
            keep_private()
        self.has_called_model = False
        self.resumed = False
        self.first_agent, given = _internals.first_agent_and_input()
        self.question: Any = last_question(given) if self.shows_content else None
        self._has_seen_prompt = False
        self._last_call: CallData | None = None
        self._answer: Any = None
        self.failure: Outcome | None = None
        """What a streamed run's reader will be told."""
        self.asked: Any = None
        """What a human has to approve."""
        self.paused_within: set[OpenSpan] = set()
        """The tools whose own agents have paused."""
        self._undecided: list[tuple[OpenSpan, dict[str, Any]]] = []

    def model_started(self) -> None:
        self._settle()
        self.has_called_model = True
        self.asked = None

    def tool_started(self) -> None:
        # Only a run that was paused begins with a tool.
        if not self.has_called_model:
            self.resumed = True

    def model_ended(self, call: CallData) -> None:
        if not self._has_seen_prompt and call.input:
            self._has_seen_prompt = True
            self.question = last_question(call.input) or self.question
            # An app may resume without a state, by passing the tool's result as its input.
            self.resumed |= ends_with_a_result(call.input)
        self._last_call = call
        self.asked = approval_request_in(call) or self.asked

    def answer(self) -> Any:
        """Return what the last model call or tool gave."""
        if self._last_call is not None:
            self._answer = answer_in(self._last_call)
            self._last_call = None
        return self._answer

    def tool_ended(self, span: OpenSpan, ending: dict[str, Any]) -> None:
        """End a tool's span. One without a result may await approval, so it waits for the agent."""
        self._last_call = None
        self._answer = ending["output"]
        if ending["output"] is None:
            self._undecided.append((span, ending | {"duration_ms": span.elapsed_ms}))
        else:
            span.end(**ending)

    def conclude(self, outcome: Outcome) -> Outcome:
        """Return the outcome of an agent, given how its span ended."""
        if outcome.status != "ok":
            self._settle()
            return outcome
        waiting = _internals.pending_approvals()
        self._settle(waiting)
        if waiting and self.asked is None:
            self.asked = {"tool": waiting[0].name, "arguments": arguments_of(waiting[0].arguments)}
        return OK if self.asked is None else PAUSED

    def _settle(self, waiting: Sequence[ToolApprovalItem] = ()) -> None:
        """End the tools without a result, as paused if they are among `waiting`."""
        while self._undecided:
            span, ending = self._undecided.pop()
            if waiting and (span in self.paused_within or _is_among(waiting, span, ending)):
                self.asked = {"tool": span.name, "arguments": ending["input"]}
                span.end(**ending, status="paused", details={Attr.QUESTION: self.asked})
            else:
                span.end(**ending)
        self.paused_within.clear()


def _is_among(calls: Sequence[ToolApprovalItem], span: OpenSpan, ending: dict[str, Any]) -> bool:
    """Whether a tool's span is one of `calls`. The SDK gives an id only for a function tool."""
    call_id = ending["attrs"].get(Attr.CALL_ID)
    if call_id:
        return any(call.call_id == call_id for call in calls)
    return any(call.name == span.name for call in calls)


def arguments_of(text: Any) -> Any:
    """Parse a tool's arguments, or return them as they are if they are no JSON object."""
    try:
        parsed = json.loads(text)
    except (TypeError, ValueError, RecursionError):
        return text
    return parsed if isinstance(parsed, dict) else text


class Step:
    """One of the SDK's traces or spans. `span` is None for one that is folded away."""

    def __init__(
        self, type: str, parent: "Step | None", span: OpenSpan | None, invocation: Invocation
    ) -> None:
        self.type = type
        self.parent = parent
        self.span = span
        self.anchor: OpenSpan | None = span or (parent.anchor if parent else None)
        self.invocation = invocation
        self.attrs: dict[str, Any] = {}
        self.has_transcription_socket = False
        self.handing_off: Invocation | None = None
        """Set between a handoff and the start of its target, which is this step's next child."""
        # What began in an `except` block sees that block's exception at its end, too.
        self._stale = sys.exception()

    def escaping(self) -> BaseException | None:
        """Return the exception that is on its way out through this step, if any."""
        error = sys.exception()
        stale = self._stale
        self._stale = None
        return None if error is stale else error

    def invocation_for(self, child_type: str) -> Invocation:
        """Return the invocation that a new child of this step belongs to.

        Without task spans, an invocation begins with an agent that nobody handed off to.
        """
        if child_type == "agent" and self.handing_off:
            invocation = self.handing_off
            self.handing_off = None
            return invocation
        if child_type == "task" or (child_type == "agent" and self.type != "task"):
            return self.begin_invocation()
        return self.invocation

    def begin_invocation(self) -> Invocation:
        if self.type == "custom" and self.parent is not None:
            return self.parent.begin_invocation()
        return Invocation()


class Root(Step):
    """A trace. A resumed one reports no start or end, so its invocation's stand in."""

    def __init__(self, trace_id: str, reattached: bool) -> None:
        super().__init__("trace", None, None, Invocation())
        self.trace_id = trace_id
        self.reattached = reattached
        self.ended = False
        self.first: Invocation | None = None
        self.last: Invocation | None = None
        self.waiting = 0
        """Invocations that paused, less those that resumed."""

    def begin_invocation(self) -> Invocation:
        self.last = Invocation()
        self.first = self.first or self.last
        return self.last

    def agent_ended(self, invocation: Invocation, outcome: Outcome) -> None:
        """Count the invocation's pause, and take off the one that it resumed."""
        if invocation.resumed and self.waiting:
            self.waiting -= 1
        if outcome is PAUSED:
            self.waiting += 1

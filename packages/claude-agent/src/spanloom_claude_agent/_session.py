"""Turn the messages of one Claude Code process into turns, sub-agents, calls and tools."""

import contextvars
import time
from typing import Any

from spanloom import BudgetExceeded, Error
from spanloom.adapter import (
    Attr,
    OpenSpan,
    admit_next_call,
    confirm_admission,
    guarded,
    open_span,
    register_resolver,
)
from spanloom.traffic import announce
from spanloom_claude_agent._bill import Bill, Call, Ending, Message

# A replay stops at the tools of an actor that it does not know, instead of running them.
_ACTOR = "claude-agent"
_TASK_STATUSES = {"completed": "ok", "failed": "error"}

_tool_in_process: contextvars.ContextVar[OpenSpan | None] = contextvars.ContextVar(
    "spanloom_claude_tool", default=None
)


class _Agent:
    """A turn of the main agent, or a sub-agent's task."""

    def __init__(self, span: OpenSpan) -> None:
        self.span = span
        self.call: Call | None = None
        self.waiting_since = time.time()
        """When it had all that it needs for its next call."""
        self.task_id: str | None = None
        self.is_in_background = False
        self.is_confirmed = False

    def admit(self) -> BudgetExceeded | None:
        """Ask a recording's limit and the budgets about a call that can still be refused."""
        try:
            announce("Claude Code")
        except BudgetExceeded as refusal:
            return refusal
        return self.ask_budgets()

    def ask_budgets(self) -> BudgetExceeded | None:
        self.waiting_since = time.time()
        with self.span.as_current():
            return admit_next_call()


class Session:
    """Each prompt starts a turn, under the span, budgets and privacy of the code that sent it."""

    def __init__(self, is_resumed: bool) -> None:
        self._bill = Bill(is_resumed)
        self._context = contextvars.copy_context()
        self._turn: _Agent | None = None
        self._ending: Ending | None = None
        """The turn's outcome, while it waits for its sub-agents in the background."""
        self._refusal: BudgetExceeded | None = None
        self._tools: dict[str, OpenSpan] = {}
        self._subagents: dict[str, _Agent] = {}
        """By the id of the tool call that started each."""

    def note_prompt(self, message: Message) -> BudgetExceeded | None:
        """Note a prompt that is about to be sent. Raise what this returns."""
        prompt = message["message"]["content"]
        if self._turn is not None and self._ending is None:
            # Claude Code takes it into the turn that is under way.
            self._turn.span.mark("prompt", {"content": prompt})
            return None
        self._end_turn()
        self._context = contextvars.copy_context()
        turn = self._start_turn(prompt)
        return self._end_if_refused(turn, turn.admit())

    async def confirm_prompt(self) -> BudgetExceeded | None:
        """Await what shared budgets say of the noted prompt. Raise what this returns."""
        turn = self._turn
        if turn is None or turn.is_confirmed:
            return None
        turn.is_confirmed = True
        return self._end_if_refused(turn, await confirm_admission(turn.span))

    def _end_if_refused(
        self, turn: _Agent, refusal: BudgetExceeded | None
    ) -> BudgetExceeded | None:
        if refusal:
            self._turn = None
            turn.span.end(error=refusal)
        return refusal

    @guarded
    def note_message(self, message: Message) -> BudgetExceeded | None:
        """Note what Claude Code has sent. For a result, returns the refusal that ended its turn."""
        if message.get("type") == "control_request":
            self._note_request(message["request"])
            return None
        return self._context.run(self._note, message)

    async def admit_next_call(self, told: Message) -> BudgetExceeded | None:
        """Charge the call that an agent has made, and ask the budgets about its next."""
        agent = self._turn
        for subagent in self._subagents.values():
            if subagent.task_id and subagent.task_id == told.get("agent_id"):
                agent = subagent
        if agent is None:
            return None
        refusal = self._charge_and_admit(agent) or await confirm_admission(agent.span)
        self._refusal = self._refusal or refusal
        return refusal

    @guarded
    def _charge_and_admit(self, agent: _Agent) -> BudgetExceeded | None:
        if agent.call is not None:
            self._bill.charge(agent.call)
        return self._context.run(agent.admit)

    @guarded
    def close(self, error: Exception | None) -> None:
        """End all that is open, since the process has ended."""
        agents = [each for each in (self._turn, *self._subagents.values()) if each]
        if agents:
            self._context.run(self._bill.settle, None, agents[0].span)
        self._end_tools("cancelled")
        for call_id in list(self._subagents):
            self._end_subagent(call_id, "cancelled", None)
        if self._ending is None:
            self._ending = {"error": error} if error else {"status": "cancelled"}
        self._end_turn()

    def _note_request(self, request: Message) -> None:
        """Make a tool's span current for the task that will run it, which copies this context."""
        parameters = (request.get("message") or {}).get("params") or {}
        call_id = (parameters.get("_meta") or {}).get("claudecode/toolUseId", "")
        register_resolver(_tool_in_process.get)
        _tool_in_process.set(self._tools.get(call_id))

    def _note(self, message: Message) -> BudgetExceeded | None:
        match message.get("type"), message.get("subtype"):
            case "stream_event", _:
                self._note_event(message)
            case "assistant", _:
                self._note_reply(message)
            case "user", _:
                self._note_tool_results(message)
            case "system", "init":
                self._main_agent().span.label(session_id=message.get("session_id"))
            case "system", "task_started" if message.get("task_type") == "local_agent":
                self._note_task(message)
            case "system", "task_notification":
                status = _TASK_STATUSES.get(message.get("status", ""), "cancelled")
                self._end_subagent(message.get("tool_use_id", ""), status, message.get("summary"))
            case "result", _:
                return self._note_result(message)
        return None

    def _start_turn(self, prompt: Any) -> _Agent:
        self._turn = _Agent(open_span("agent", "Claude", input=prompt, actor=_ACTOR))
        return self._turn

    def _main_agent(self) -> _Agent:
        """Return the turn. Claude Code starts one by itself when a background task has ended."""
        turn = self._turn
        if turn is None or self._ending is not None:
            turn = turn or self._start_turn(None)
            self._ending = None
            # The call is under way, so it can only be counted.
            turn.ask_budgets()
        return turn

    def _agent_of(self, message: Message) -> _Agent:
        call_id = message.get("parent_tool_use_id")
        if call_id is None:
            return self._main_agent()
        return self._subagent(call_id, message)

    def _subagent(self, call_id: str, message: Message) -> _Agent:
        """Return the sub-agent of a tool call, which starts at its first message."""
        if call_id in self._subagents:
            return self._subagents[call_id]
        name = message.get("subagent_type") or "sub-agent"
        parent = self._tools.get(call_id) or (self._turn.span if self._turn else None)
        span = open_span("agent", name, parent=parent, input=message.get("prompt"), actor=_ACTOR)
        subagent = self._subagents[call_id] = _Agent(span)
        subagent.ask_budgets()
        return subagent

    def _note_task(self, message: Message) -> None:
        subagent = self._subagent(message["tool_use_id"], message)
        subagent.task_id = message.get("task_id")
        subagent.is_in_background = bool(message.get("is_backgrounded"))

    def _end_subagent(self, call_id: str, status: str, output: Any) -> None:
        subagent = self._subagents.pop(call_id, None)
        if subagent is not None:
            subagent.span.end(status=status, output=output)

    def _call_of(self, agent: _Agent, reply: Message) -> Call:
        """Return the call of a reply, which arrives in several messages with one id."""
        if agent.call is None or reply.get("id") is None or agent.call.id != reply["id"]:
            agent.call = self._bill.begin(reply, agent.span, agent.waiting_since)
        return agent.call

    def _note_event(self, message: Message) -> None:
        event = message["event"]
        if event["type"] == "message_start":
            self._call_of(self._agent_of(message), event["message"])
        elif event["type"] == "message_delta":
            call = self._agent_of(message).call
            if call is not None:
                call.finish(event)

    def _note_reply(self, message: Message) -> None:
        reply = message["message"]
        agent = self._agent_of(message)
        # Claude Code reports a provider's error as a reply that no model wrote.
        if reply.get("model") == "<synthetic>":
            return
        self._call_of(agent, reply).add(reply)
        for block in reply["content"]:
            if block["type"] == "tool_use":
                self._tools[block["id"]] = open_span(
                    "tool",
                    block["name"],
                    parent=agent.span,
                    input=block["input"],
                    attrs={Attr.CALL_ID: block["id"]},
                    actor=_ACTOR,
                )

    def _note_tool_results(self, message: Message) -> None:
        content = message["message"]["content"]
        if not isinstance(content, list):
            return
        for block in content:
            call_id = block.get("tool_use_id", "")
            tool = self._tools.pop(call_id, None)
            if tool is None:
                continue
            output = _as_text(block.get("content"))
            error = Error("ToolError", str(output)) if block.get("is_error") else None
            subagent = self._subagents.get(call_id)
            if subagent is not None and not subagent.is_in_background:
                self._end_subagent(call_id, "error" if error else "ok", output)
            tool.end(output=output, error=error)
            self._agent_of(message).waiting_since = time.time()

    def _note_result(self, result: Message) -> BudgetExceeded | None:
        turn = self._turn or self._start_turn(None)
        turn.span.label(session_id=result.get("session_id"))
        self._bill.settle(result, turn.span)
        refusal = self._refusal
        self._refusal = None
        self._ending = {"error": refusal} if refusal else _outcome_of(result)
        if not self._subagents:
            self._end_tools("paused" if result.get("deferred_tool_use") else "cancelled")
            self._end_turn()
        return refusal

    def _end_tools(self, status: str) -> None:
        for tool in self._tools.values():
            tool.end(status=status)
        self._tools.clear()

    def _end_turn(self) -> None:
        if self._turn is not None:
            self._turn.span.end(**self._ending or {})
        self._turn = None
        self._ending = None


def _as_text(content: Any) -> Any:
    """Return a tool's result as text, if it is one block of text."""
    if isinstance(content, list) and len(content) == 1 and content[0].get("type") == "text":
        return content[0]["text"]
    return content


def _outcome_of(result: Message) -> Ending:
    """Work out how a turn ends."""
    if str(result.get("terminal_reason")).startswith("aborted"):
        return {"status": "cancelled"}
    if result.get("deferred_tool_use"):
        return {"status": "paused"}
    if result.get("is_error"):
        reason = "; ".join(result.get("errors") or ()) or result.get("result") or result["subtype"]
        is_over_budget = result["subtype"] == "error_max_budget_usd"
        return {
            "error": Error("ResultError", reason),
            "status": "blocked" if is_over_budget else None,
        }
    structured = result.get("structured_output")
    return {"output": result.get("result") if structured is None else structured}

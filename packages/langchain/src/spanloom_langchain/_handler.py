"""The one callback handler."""

import functools
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.outputs import LLMResult

from spanloom import BudgetExceeded, Error, TraceSink
from spanloom.adapter import (
    Attr,
    RunOptions,
    extensions,
    guarded,
    open_span,
    register_outcome,
    register_resolver,
    snapshot,
    status_of,
    watch_calls,
)
from spanloom_langchain import _control_flow, _open_calls, _roles
from spanloom_langchain._control_flow import without_defaults
from spanloom_langchain._everywhere import Handler
from spanloom_langchain._graphs import Graph
from spanloom_langchain._messages import parts_of, text_message, with_messages
from spanloom_langchain._model_calls import (
    Request,
    details_of,
    ending_of,
    ending_of_failure,
)
from spanloom_langchain._other_handlers import pass_on_llm_start
from spanloom_langchain._runs import ChainRun, current_span

_FIRST_TOKEN = Attr.TIME_TO_FIRST_TOKEN_MS
_PAUSED_BY = "paused_by"
_FRAMEWORK_METADATA = (
    "langgraph_",
    "ls_",
    "lc_",
    "checkpoint_",
    "thread_id",
    "versions",
    "__handoff_",
)
_FRAMEWORK_TAGS = ("seq:", "graph:", "map:", "langsmith:", "branch:", "condition:")

register_resolver(current_span)
register_resolver(_open_calls.current_call)
register_outcome(_control_flow.outcome)
_ending_of, _ending_of_failure = guarded(ending_of), guarded(ending_of_failure)
_seen_framework_keys: set[str] = set()
_anonymizing: "weakref.WeakSet[SpanloomCallbackHandler]" = weakref.WeakSet()


@functools.cache
def _extensions() -> list[Callable[[ChainRun], None]]:
    return list(map(guarded, extensions("langchain")))


class SpanloomCallbackHandler(Handler):
    """Records the invocations that it is passed to, sync or async, any number at once.

    `orchestrator` names the main agent. `sinks` replaces the process-wide sinks, and
    `anonymizer` runs before the process-wide one.
    """

    def __init__(
        self,
        *,
        orchestrator: str | None = None,
        anonymizer: Callable[[Any], Any] | None = None,
        sinks: Iterable[TraceSink | str | os.PathLike[str]] | None = None,
        show_plumbing: bool = False,
        options: RunOptions | None = None,
    ) -> None:
        self._orchestrator = orchestrator
        self._show_plumbing = show_plumbing
        self._options: RunOptions | None = options or RunOptions(
            sinks=() if sinks is None else sinks,
            default_sinks="always" if sinks is None else "never",
            anonymizer=anonymizer,
        )
        if self._options and self._options.anonymizer is not None:
            _anonymizing.add(self)

    def _begin(self, kind: str, serialized: Any, run_id: UUID, given: Any) -> ChainRun | None:
        """None if there is nothing more to do for this start."""
        if (known := ChainRun.find(run_id)) is not None and not known._ended:
            self._join(known)
            return None
        parent = ChainRun.find(given.get("parent_run_id"))
        if parent is None and not self._starts_runs:
            return None
        if parent is None:
            watch_calls()
        name = given.get("name") or (serialized or {}).get("name") or kind
        run = ChainRun(
            kind, str(name), parent, given.get("tags") or [], given.get("metadata") or {}
        )
        run._handlers = (self,)
        run._keep_as(run_id)
        return run

    def _join(self, run: ChainRun) -> None:
        """Another handler has recorded this start already."""
        run._handlers += (self,)
        if self._options is None or not run.is_first_for(self):
            return
        if run._span is None:
            self._open(run, None)
        else:
            run._span.apply(self._options)
        if self._orchestrator and run.attrs.get(Attr.MAIN):
            run.name = run._agent = self._orchestrator

    def _open(self, run: ChainRun, given: Any, details: Any = None, model: Any = None) -> None:
        if run.hidden and not (self._show_plumbing or (self._options and run.is_first_for(self))):
            return
        tags, parent = None, run.parent
        if parent is None:
            tags = [tag for tag in run.tags if not tag.startswith(_FRAMEWORK_TAGS)] or None
        session_id = None if run.kind == "node" else run.metadata.get("thread_id")
        # What the app added at this run, and not what it inherits.
        added = set(run.metadata).difference(
            _seen_framework_keys, parent.metadata if parent else ()
        )
        if added and (own := _own_metadata(run.metadata, added)):
            details = (details or {}) | {Attr.METADATA: own}
            if parent is None:
                session_id = own.get("langfuse_session_id") or own.get("session_id") or session_id
        # A handler further on may yet bring an anonymizer, so the start goes without content.
        if _anonymizing and len(_anonymizing) > (self in _anonymizing):
            run._held_input, given, details = (snapshot(given), snapshot(details)), None, None
        run._span = run._anchor = open_span(
            run.kind,
            run.name,
            parent=run._anchor,
            input=given,
            attrs=run.attrs,
            details=details,
            model=model,
            session_id=session_id,
            tags=tags,
            options=self._options,
        )
        if run.kind == "agent" or run._agent is None:
            run._agent, run._in_agent = run.name, run.kind == "agent"

    def _close(self, run: ChainRun | None, **outcome: Any) -> None:
        if run is None or run._ended:
            return
        run._ended = True
        if isinstance(error := outcome.get("error"), BaseException):
            run.paused = status_of(error) == "paused"
            if run.paused:
                outcome["details"] = {Attr.QUESTION: _control_flow.question_of(error)}
                run.end_attrs |= _control_flow.interrupt_attrs(error)
        elif run.paused and "langgraph_node" in run.metadata and _PAUSED_BY not in run.end_attrs:
            # Within a graph a pause travels as an exception, so the app's code has caught it.
            run.paused = False
        elif run.paused:
            outcome["status"] = "paused"
        if run.parent and (run.paused or run._is_top_graph):
            run.parent.paused = run.paused
        if run._span is not None:
            if run._held_input:
                outcome["input"] = outcome.get("input") or run._held_input[0]
                outcome["details"] = (run._held_input[1] or {}) | outcome.get("details", {})
            run._span.end(name=run.name, attrs=run.end_attrs, **outcome)
        if run._graph:
            run._graph.release()
        run._request = run._held_input = run._graph = None

    @guarded
    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **given: Any) -> None:
        if run := self._begin("chain", serialized, run_id, given):
            _roles.classify_chain(run, self._orchestrator)
            for extend in _extensions():
                extend(run)
            is_inner = run.kind == "node" or run.hidden
            self._open(run, inputs if is_inner else with_messages(without_defaults(inputs)))
            if run._span is not None and run._is_top_graph:
                thread = run.metadata.get("thread_id", run_id)
                resumed = _control_flow.continues_thread(inputs)
                run._span.join_thread(f"langgraph {thread}", resumed=resumed)

    @guarded
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **given: Any) -> None:
        if (run := ChainRun.find(run_id)) and run._graph:
            _end_graph(run, run._graph)
        # A streamed chain knows its input only at the end.
        self._close(run, output=outputs, input=given.get("inputs"))

    @guarded
    def on_chain_error(self, error: BaseException, *, run_id: UUID, **given: Any) -> None:
        self._close(ChainRun.find(run_id), error=error, input=given.get("inputs"))

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], **given: Any
    ) -> None:
        if refusal := self._start_model(serialized, messages, given, is_chat=True):
            raise refusal

    def on_llm_start(self, serialized: Any, prompts: list[str], **given: Any) -> None:
        if refusal := self._start_model(serialized, prompts, given, is_chat=False):
            raise refusal
        pass_on_llm_start(self, serialized, prompts, **given)

    @guarded
    def _start_model(
        self, serialized: Any, prompts: list[Any], given: Any, is_chat: bool
    ) -> BudgetExceeded | None:
        if not (run := self._begin("model", serialized, given["run_id"], given)):
            return None
        sent = prompts[0] if is_chat else prompts
        shown = sent if is_chat else [text_message("user", each) for each in prompts]
        settings = given.get("invocation_params") or {}
        model = run.metadata.get("ls_model_name")
        model = model if isinstance(model, str) and model else None
        run.name = model or run.name
        provider = run.metadata.get("ls_provider")
        batch_size = given.get("batch_size") or 1
        run._request = Request(provider, model, sent, batch_size, serialized)
        batch = _open_calls.leave_batch(settings, batch_size)
        self._open(run, shown, details_of(settings), model)
        _open_calls.enter(given["run_id"].int, settings, batch)
        return run._span.admit() if run._span else None

    @guarded
    def on_llm_new_token(self, token: Any, *, run_id: UUID, **given: Any) -> None:
        run = ChainRun.find(run_id)
        if run and run._span and _FIRST_TOKEN not in run.end_attrs:
            run.end_attrs[_FIRST_TOKEN] = run._span.elapsed_ms

    @guarded
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **given: Any) -> None:
        if (run := ChainRun.find(run_id)) and run._request:
            ending = _ending_of(run._request, response) or {}
            run.end_attrs |= ending.pop("attrs", {})
            self._close(run, **ending | {"output": _replies(response)})

    @guarded
    def on_llm_error(self, error: BaseException, *, run_id: UUID, **given: Any) -> None:
        if (run := ChainRun.find(run_id)) and run._request:
            streamed = _FIRST_TOKEN in run.end_attrs
            result = given.get("response")
            ending = _ending_of_failure(run._request, error, streamed) or {}
            if streamed and result:
                ending["output"] = _replies(result)
            self._close(run, error=error, **ending)

    @guarded
    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **given: Any) -> None:
        if run := self._begin("tool", serialized, run_id, given):
            arguments = input_str if given.get("inputs") is None else given["inputs"]
            if call_id := given.get("tool_call_id"):
                run.attrs[Attr.CALL_ID] = call_id
            _roles.classify_tool(run, arguments)
            self._open(run, arguments)

    @guarded
    def on_tool_end(self, output: Any, *, run_id: UUID, **given: Any) -> None:
        run = ChainRun.find(run_id)
        if not isinstance(output, ToolMessage):
            is_agents_tool = run and run.kind == "tool" and run._in_agent and not run._ended
            self._close(run, output=output)
            if run and run.parent and is_agents_tool:
                for target in _control_flow.jump_targets(output):
                    _hand_off(run.parent, target, {Attr.INFERRED: True})
            return
        self._close(
            run,
            output=output.content if isinstance(output.content, str) else parts_of(output.content),
            error=Error("ToolError", str(output.text)) if output.status == "error" else None,
            details={} if output.artifact is None else {"artifact": output.artifact},
        )

    @guarded
    def on_tool_error(self, error: BaseException, *, run_id: UUID, **given: Any) -> None:
        self._close(ChainRun.find(run_id), error=error)

    @guarded
    def on_retriever_start(
        self, serialized: Any, query: str, *, run_id: UUID, **given: Any
    ) -> None:
        if run := self._begin("retriever", serialized, run_id, given):
            self._open(run, query)

    @guarded
    def on_retriever_end(self, documents: Any, *, run_id: UUID, **given: Any) -> None:
        self._close(ChainRun.find(run_id), output=documents)

    @guarded
    def on_retriever_error(self, error: BaseException, *, run_id: UUID, **given: Any) -> None:
        self._close(ChainRun.find(run_id), error=error)

    @guarded
    def on_custom_event(self, name: str, data: Any, *, run_id: UUID, **given: Any) -> None:
        if (run := ChainRun.find(run_id)) and run._anchor and run._handlers[0] is self:
            run._anchor.mark(name, data if isinstance(data, dict) else {"data": data}, actor="app")


def _end_graph(run: ChainRun, graph: Graph) -> None:
    if stop := graph.breakpoint():
        run.paused, run.end_attrs[_PAUSED_BY] = True, stop[0]
        run.end_attrs[Attr.HINT] = f"The graph stopped at {stop[0]}. Next: {', '.join(stop[1])}"
    elif run._reports_to:
        _hand_off(run, run._reports_to, {})


def _hand_off(run: ChainRun, target: str, attrs: dict[str, Any]) -> None:
    """For a handoff that has no run of its own."""
    if run._anchor:
        attrs = {Attr.FROM: run._agent, Attr.TO: target, **attrs}
        open_span("handoff", target, parent=run._anchor, attrs=attrs).end()


def _own_metadata(metadata: dict[str, Any], keys: set[str]) -> dict[str, Any]:
    own = {key: metadata[key] for key in keys if not str(key).startswith(_FRAMEWORK_METADATA)}
    if len(_seen_framework_keys) < 1000:
        _seen_framework_keys.update(keys.difference(own))
    return own


def _replies(result: LLMResult) -> list[Any]:
    return [
        getattr(each, "message", None) or text_message("assistant", each.text)
        for generations in result.generations
        for each in generations
    ]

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
    OpenSpan,
    RunOptions,
    confirm_admission,
    extensions,
    guarded,
    register_outcome,
    register_resolver,
    watch_calls,
)
from spanloom_langchain import _langgraph, _open_calls, _roles
from spanloom_langchain._langgraph import without_defaults
from spanloom_langchain._messages import parts_of, text_message, with_messages
from spanloom_langchain._model_calls import (
    Request,
    details_of,
    ending_of,
    ending_of_failure,
)
from spanloom_langchain._registration import Handler
from spanloom_langchain._runs import ChainRun, RecordedRun, current_span, find_run

_FIRST_TOKEN = Attr.TIME_TO_FIRST_TOKEN_MS

register_resolver(current_span)
register_resolver(_open_calls.current_call)
register_outcome(_langgraph.outcome)
_ending_of = guarded(ending_of)
_ending_of_failure = guarded(ending_of_failure)
_anonymizing: "weakref.WeakSet[SpanloomCallbackHandler]" = weakref.WeakSet()


@functools.cache
def _extensions() -> list[Callable[[ChainRun], None]]:
    return list(map(guarded, extensions("langchain")))


def _name_of(serialized: Any, given: Any) -> object:
    return given.get("name") or (serialized or {}).get("name")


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

    def _begin(self, kind: str, serialized: Any, run_id: UUID, given: Any) -> RecordedRun | None:
        """Return the new run for a start, or None if there is nothing more to do for it."""
        known = find_run(run_id)
        if known is not None and not known.has_ended:
            self._join(known)
            return None
        parent = find_run(given.get("parent_run_id"))
        if parent is None:
            if not self._starts_runs:
                return None
            watch_calls()
        name = _name_of(serialized, given) or kind
        tags = given.get("tags") or []
        run = RecordedRun(kind, str(name), parent, tags, given.get("metadata") or {})
        run.start(run_id, self)
        return run

    def _join(self, run: RecordedRun) -> None:
        """Add this handler's options to a run that another handler has started."""
        run.add_handler(self)
        if self._options is None or not run.is_first_for(self):
            return
        if run.span is None:
            self._open(run, None)
        else:
            run.span.apply(self._options)
        if self._orchestrator and run.attrs.get(Attr.MAIN):
            run.name = run.agent = self._orchestrator

    def _open(self, run: RecordedRun, input: Any, details: Any = None, model: Any = None) -> None:
        """Give the run a span, unless it is plumbing that nobody has asked to see."""
        if run.hidden and not (self._show_plumbing or (self._options and run.is_first_for(self))):
            return
        # A handler further on may yet bring an anonymizer, so the start goes without content.
        holds_content = False
        if _anonymizing:
            holds_content = len(_anonymizing) > 1 or self not in _anonymizing
        run.open(input, details, model, self._options, holds_content)

    @guarded
    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **given: Any) -> None:
        run = self._begin("chain", serialized, run_id, given)
        if run is None:
            return
        _roles.classify_chain(run, self._orchestrator, bool(_name_of(serialized, given)))
        for extend in _extensions():
            extend(run)
        if run.kind == "node" or run.hidden:
            self._open(run, inputs)
        else:
            self._open(run, with_messages(without_defaults(inputs)))
        if run.is_top_graph and run.span is not None:
            thread = run.metadata.get("thread_id", run_id)
            resumed = _langgraph.continues_thread(inputs)
            run.span.join_thread(f"langgraph {thread}", resumed=resumed)

    @guarded
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **given: Any) -> None:
        run = find_run(run_id)
        if run is None:
            return
        if run.graph:
            run.leave_graph(run.graph)
        # A streamed chain knows its input only at the end.
        run.close(output=outputs, input=given.get("inputs"))

    @guarded
    def on_chain_error(self, error: BaseException, *, run_id: UUID, **given: Any) -> None:
        _close(run_id, error=error, input=given.get("inputs"))

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], **given: Any
    ) -> None:
        refusal = self._start_model(serialized, messages, given, is_chat=True)
        if refusal is not None:
            raise refusal

    def on_llm_start(self, serialized: Any, prompts: list[str], **given: Any) -> None:
        refusal = self._start_model(serialized, prompts, given, is_chat=False)
        if refusal is not None:
            raise refusal

    @guarded
    def _start_model(
        self, serialized: Any, prompts: list[Any], given: Any, is_chat: bool
    ) -> BudgetExceeded | None:
        """Open a model call's span, and return a budget's refusal for the caller to raise."""
        run = self._begin("model", serialized, given["run_id"], given)
        if run is None:
            return None
        if is_chat:
            sent = shown = prompts[0]
        else:
            sent = prompts
            shown = [text_message("user", prompt) for prompt in prompts]
        model = run.metadata.get("ls_model_name")
        if model and isinstance(model, str):
            run.name = model
        else:
            model = None
        settings = given.get("invocation_params") or {}
        batch_size = given.get("batch_size") or 1
        run.request = Request(run.metadata.get("ls_provider"), model, sent, batch_size, serialized)
        batch = _open_calls.leave_batch(settings, batch_size)
        self._open(run, shown, details_of(settings), model)
        _open_calls.enter(given["run_id"].int, settings, batch)
        return run.span.admit() if run.span else None

    async def _confirm_call(self, run_id: UUID) -> None:
        refusal = await confirm_admission(_span_of(run_id))
        if refusal is not None:
            raise refusal

    @guarded
    def on_llm_new_token(self, token: Any, *, run_id: UUID, **given: Any) -> None:
        run = find_run(run_id)
        if run and run.span and _FIRST_TOKEN not in run.end_attrs:
            run.end_attrs[_FIRST_TOKEN] = run.span.elapsed_ms

    @guarded
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **given: Any) -> None:
        run = find_run(run_id)
        if run is None or run.request is None:
            return
        ending = _ending_of(run.request, response) or {}
        run.end_attrs |= ending.pop("attrs", {})
        run.close(output=_replies(response), **ending)

    @guarded
    def on_llm_error(self, error: BaseException, *, run_id: UUID, **given: Any) -> None:
        run = find_run(run_id)
        if run is None or run.request is None:
            return
        has_streamed = _FIRST_TOKEN in run.end_attrs
        ending = _ending_of_failure(run.request, error, has_streamed) or {}
        if has_streamed and given.get("response"):
            ending["output"] = _replies(given["response"])
        run.close(error=error, **ending)

    @guarded
    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **given: Any) -> None:
        run = self._begin("tool", serialized, run_id, given)
        if run is None:
            return
        arguments = given.get("inputs")
        if arguments is None:
            arguments = input_str
        if given.get("tool_call_id"):
            run.attrs[Attr.CALL_ID] = given["tool_call_id"]
        _roles.classify_tool(run, arguments)
        self._open(run, arguments)

    @guarded
    def on_tool_end(self, output: Any, *, run_id: UUID, **given: Any) -> None:
        run = find_run(run_id)
        if run is None or run.has_ended:
            return
        if isinstance(output, ToolMessage):
            run.close(**_tool_ending(output))
            return
        run.close(output=output)
        if run.parent and run.kind == "tool" and run.is_in_agent:
            for target in _langgraph.jump_targets(output):
                run.parent.hand_off(target, {Attr.INFERRED: True})

    @guarded
    def on_tool_error(self, error: BaseException, *, run_id: UUID, **given: Any) -> None:
        _close(run_id, error=error)

    @guarded
    def on_retriever_start(
        self, serialized: Any, query: str, *, run_id: UUID, **given: Any
    ) -> None:
        run = self._begin("retriever", serialized, run_id, given)
        if run is not None:
            self._open(run, query)

    @guarded
    def on_retriever_end(self, documents: Any, *, run_id: UUID, **given: Any) -> None:
        _close(run_id, output=documents)

    @guarded
    def on_retriever_error(self, error: BaseException, *, run_id: UUID, **given: Any) -> None:
        _close(run_id, error=error)

    @guarded
    def on_custom_event(self, name: str, data: Any, *, run_id: UUID, **given: Any) -> None:
        run = find_run(run_id)
        if run and run.anchor and run.was_started_by(self):
            attrs = data if isinstance(data, dict) else {"data": data}
            run.anchor.mark(name, attrs, actor="app")


@guarded
def _span_of(run_id: UUID) -> OpenSpan | None:
    run = find_run(run_id)
    return run.span if run else None


def _close(run_id: UUID, **ending: Any) -> None:
    run = find_run(run_id)
    if run is not None:
        run.close(**ending)


def _tool_ending(message: ToolMessage) -> dict[str, Any]:
    """Return the arguments that end the span of a tool which gave this message."""
    ending: dict[str, Any] = {"output": message.content}
    if not isinstance(message.content, str):
        ending["output"] = parts_of(message.content)
    if message.status == "error":
        ending["error"] = Error("ToolError", str(message.text))
    if message.artifact is not None:
        ending["details"] = {"artifact": message.artifact}
    return ending


def _replies(result: LLMResult) -> list[Any]:
    """Return each generation as a message."""
    return [
        getattr(each, "message", None) or text_message("assistant", each.text)
        for generations in result.generations
        for each in generations
    ]

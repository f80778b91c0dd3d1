"""Our place among LangChain's handlers: the process-wide one, and room for the app's own.

The handler's code, and Spanloom's write path, load at the first callback.
"""

import asyncio
import copy
import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.callbacks.manager import AsyncCallbackManager, ahandle_event
from langchain_core.tracers.context import register_configure_hook

from spanloom.adapter import guarded


class Handler(BaseCallbackHandler):
    """The base of our handlers.

    Where one of these is passed, LangChain leaves out the process-wide one.
    """

    run_inline = True
    # Every callback is guarded, so only a budget's refusal gets through.
    raise_error = True
    _options: Any = None
    _orchestrator: str | None = None
    _show_plumbing = False
    _starts_runs = True

    def __deepcopy__(self, memo: object) -> "Handler":
        return self

    async def _confirm_call(self, run_id: UUID) -> None:
        """Await what shared budgets say of a model call that has started, and raise a refusal."""


class _Unloaded(Handler):
    """The process-wide handler until its first callback, when it becomes the real one."""

    def _first(self, callback: str, /, *args: Any, **kwargs: Any) -> None:
        loaded = _load()
        if loaded is not None:
            # Runs that have begun hold this very object.
            self.__class__ = loaded
            getattr(self, callback)(*args, **kwargs)

    on_chain_start: Any = functools.partialmethod(_first, "on_chain_start")
    on_chat_model_start: Any = functools.partialmethod(_first, "on_chat_model_start")
    on_llm_start: Any = functools.partialmethod(_first, "on_llm_start")
    on_retriever_start: Any = functools.partialmethod(_first, "on_retriever_start")
    on_tool_start: Any = functools.partialmethod(_first, "on_tool_start")


_handler: Handler = _Unloaded()


@guarded
def _load() -> Any:
    from spanloom_langchain._handler import SpanloomCallbackHandler

    return SpanloomCallbackHandler


@functools.cache
def _register() -> None:
    # A variable's default reaches every thread, where a value that is set would not.
    variable: ContextVar[Any] = ContextVar("spanloom_langchain", default=_handler)
    register_configure_hook(variable, True, Handler)


def switch(on: bool, show_plumbing: bool = False) -> None:
    """Say whether the process-wide handler starts new runs. LangChain cannot unregister it."""
    _handler._starts_runs = on
    _handler._show_plumbing = show_plumbing
    if on:
        _register()


@guarded
def _silenced_by_us(handlers: list[BaseCallbackHandler]) -> list[BaseCallbackHandler]:
    """Return the handlers that would hear of an async text model's start, were it not for ours."""
    inline = [handler for handler in handlers if handler.run_inline]
    if not inline or not all(isinstance(handler, Handler) for handler in inline):
        return []
    return [handler for handler in handlers if not handler.run_inline]


def _telling_all(start: Callable[..., Any]) -> Any:
    """Wrap the start of an async text model, so that our handlers silence none of the app's.

    LangChain tells the inline handlers or the others, never both. So a copy of the manager tells
    ours, and the others are told here.
    """

    @functools.wraps(start)
    async def on_llm_start(
        self: Any, serialized: Any, prompts: list[str], run_id: Any = None, **kwargs: Any
    ) -> Any:
        theirs = _silenced_by_us(self.handlers)
        if not theirs:
            return await start(self, serialized, prompts, run_id, **kwargs)
        ours = copy.copy(self)
        ours.handlers = [handler for handler in self.handlers if handler.run_inline]
        runs = await start(ours, serialized, prompts, run_id, **kwargs)
        kwargs.update(parent_run_id=self.parent_run_id, tags=self.tags, metadata=self.metadata)
        events = []
        for prompt, run in zip(prompts, runs, strict=True):
            run.handlers = self.handlers
            event = "on_llm_start", "ignore_llm", serialized, [prompt]
            events.append(ahandle_event(theirs, *event, run_id=run.run_id, **kwargs))
        await asyncio.gather(*events)
        return runs

    return on_llm_start


def _confirming(start: Callable[..., Any]) -> Any:
    """Wrap the start of an async model, so that it waits for shared budgets. No callback can."""

    @functools.wraps(start)
    async def on_start(self: Any, *args: Any, **kwargs: Any) -> Any:
        runs = await start(self, *args, **kwargs)
        ours = next((each for each in self.handlers if isinstance(each, Handler)), None)
        if ours is None:
            return runs
        try:
            for run in runs:
                await ours._confirm_call(run.run_id)
        except BaseException as error:
            # LangChain tells nobody of an error at this point.
            for run in runs:
                await run.on_llm_error(error)
            raise
        return runs

    return on_start


_manager: Any = AsyncCallbackManager
_manager.on_llm_start = _confirming(_telling_all(_manager.on_llm_start))
_manager.on_chat_model_start = _confirming(_manager.on_chat_model_start)

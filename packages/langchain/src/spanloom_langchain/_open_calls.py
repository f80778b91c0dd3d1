"""The model calls that are waiting for a reply in this context.

LangChain has no such notion: a model that calls another gives it no parent. A context variable
leaks to the model's caller, so a call counts only until it ends or gives its first token.
"""

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from spanloom.adapter import Attr, OpenSpan
from spanloom_langchain._runs import ChainRun


class _Batch(NamedTuple):
    """The prompts of one `generate`. Their starts all come before the first request."""

    run_ids: list[int]
    settings_id: int
    outer: "_Batch | None"

    def waiting(self) -> list[ChainRun]:
        runs = filter(None, map(ChainRun._by_number, self.run_ids))
        return [r for r in runs if r._request and Attr.TIME_TO_FIRST_TOKEN_MS not in r.end_attrs]


_latest: ContextVar[_Batch | None] = ContextVar("spanloom_langchain_calls", default=None)


def _innermost() -> _Batch | None:
    batch = _latest.get()
    while batch is not None and not batch.waiting():
        batch = batch.outer
    return batch


def leave_batch(settings: object, batch_size: int) -> _Batch | None:
    """Before a call's span opens, so that it does not nest under another prompt of its batch."""
    batch = _innermost()
    if batch and batch.settings_id == id(settings) and len(batch.run_ids) < batch_size:
        _latest.set(batch.outer)
        return batch
    return None


def enter(run_id: int, settings: object, batch: _Batch | None) -> None:
    batch = batch or _Batch([], id(settings), _innermost())
    batch.run_ids.append(run_id)
    _latest.set(batch)


def current_call() -> OpenSpan | None:
    """Of several prompts, only a request's content can tell which one is being answered."""
    batch = _latest.get() and _innermost()
    return batch.waiting()[0]._span if batch and len(batch.run_ids) == 1 else None


def match_prompt(outgoing: Any) -> None:
    """Tell the wire which prompts of a batch a request may belong to."""
    if (batch := _innermost()) and len(batch.run_ids) > 1:
        sent = set(_strings(outgoing.request))

        def rank(run: ChainRun) -> tuple[int, int]:
            texts = set(_strings(run._request.texts()))
            return len(texts - sent), -len(texts)

        ranked = sorted(batch.waiting(), key=rank)
        outgoing.spans = [run._span for run in ranked if run._span]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)

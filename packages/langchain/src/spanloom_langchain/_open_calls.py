"""The model calls that are waiting for a reply in this context.

LangChain has no such notion: a model that calls another gives it no parent. A context variable
leaks to the model's caller, so a call counts only until it ends or gives its first token.
"""

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from spanloom.adapter import Attr, OpenSpan
from spanloom_langchain._runs import RecordedRun, run_numbered


class _Batch(NamedTuple):
    """The prompts of one `generate`. Their starts all come before the first request."""

    run_ids: list[int]
    settings_id: int
    outer: "_Batch | None"

    def waiting(self) -> list[RecordedRun]:
        runs = filter(None, map(run_numbered, self.run_ids))
        return [r for r in runs if r.request and Attr.TIME_TO_FIRST_TOKEN_MS not in r.end_attrs]


_latest: ContextVar[_Batch | None] = ContextVar("spanloom_langchain_calls", default=None)


def _innermost() -> _Batch | None:
    batch = _latest.get()
    while batch is not None and not batch.waiting():
        batch = batch.outer
    return batch


def leave_batch(settings: object, batch_size: int) -> _Batch | None:
    """Step out of a call's own batch, and return it, so that its span nests under no sibling."""
    batch = _innermost()
    if batch and batch.settings_id == id(settings) and len(batch.run_ids) < batch_size:
        _latest.set(batch.outer)
        return batch
    return None


def enter(run_id: int, settings: object, batch: _Batch | None) -> None:
    """Note that a call waits in this context, in `batch` or in a new one."""
    batch = batch or _Batch([], id(settings), _innermost())
    batch.run_ids.append(run_id)
    _latest.set(batch)


def current_call() -> OpenSpan | None:
    """Return the span of the waiting call. Of several prompts, only `match_prompt` can tell."""
    batch = _latest.get() and _innermost()
    if batch and len(batch.run_ids) == 1:
        return batch.waiting()[0].span
    return None


def match_prompt(outgoing: Any) -> None:
    """Tell the wire which prompts of a batch a request may belong to, the likeliest first."""
    batch = _innermost()
    if batch is None or len(batch.run_ids) == 1:
        return
    sent = set(_strings(outgoing.request))

    def rank(run: RecordedRun) -> tuple[int, int]:
        texts = set(_strings(run.request.texts()))
        return len(texts - sent), -len(texts)

    ranked = sorted(batch.waiting(), key=rank)
    outgoing.spans = [run.span for run in ranked if run.span]


def _strings(value: Any) -> Iterator[str]:
    """Yield every string in plain data."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)

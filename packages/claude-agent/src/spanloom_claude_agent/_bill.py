"""The model calls of one Claude Code process, which add up to the cost that it states.

Each result has the totals of the whole session. They include what no message shows: the output
of sub-agents, and calls of Claude Code's own, such as to shorten the conversation.
"""

import time
from datetime import UTC, datetime
from typing import Any

from msgspec import structs

from spanloom import Billing, Span, Usage
from spanloom.adapter import Attr, ModelCall, OpenSpan, find_api, open_span, price
from spanloom.traffic import report_cost

Message = dict[str, Any]
"""One of Claude Code's messages, or a part of one."""
Ending = dict[str, Any]
"""The arguments of `span.end`."""

_UNSTATED = "Claude Code did not state the output of some calls"
_PARTIAL = "its output tokens are stated only in the turn's total"
_REST = "what Claude Code's total has beyond the calls that it showed"


class Call:
    """One model call, whose reply arrives in parts."""

    def __init__(self, reply: Message, parent: OpenSpan, started_at: float) -> None:
        self.id = reply.get("id")
        self.model: str = reply.get("model") or "claude"
        self.is_counted = reply.get("stop_reason") is not None
        """Whether the usage is final. Until then, its output is a placeholder."""
        self._reply: Message = reply | {"content": [], "usage": dict(reply.get("usage") or {})}
        self._started_at = started_at
        self._heard_at = time.time()
        self.span = open_span(
            "model", self.model, parent=parent, model=self.model, started_at=started_at
        )

    def add(self, reply: Message) -> None:
        """Take a further part of the reply."""
        self._heard_at = time.time()
        self._reply["content"] += reply["content"]

    def finish(self, event: Message) -> None:
        """Take the stream's last counts."""
        self._heard_at = time.time()
        self.is_counted = True
        self._reply |= event.get("delta") or {}
        counts = event.get("usage") or {}
        self._reply["usage"] |= {name: n for name, n in counts.items() if n is not None}

    def ending(self) -> Ending:
        """Read the reply as it stands."""
        call = ModelCall(find_api("POST", "/v1/messages") or "", {"model": self.model})
        call.read_reply(self._reply)
        ending = call.ending()
        ending["usage"] = ending["usage"] or Usage()
        ending["billing"] = structs.replace(ending["billing"], on_wire=False, missing=None)
        ending["duration_ms"] = round((self._heard_at - self._started_at) * 1000, 3)
        if not self.is_counted:
            ending["details"] = {"note": _PARTIAL}
        return ending


class Bill:
    """Keeps a turn's calls open until its result says what they cost, or a budget must know."""

    def __init__(self, is_resumed: bool) -> None:
        self._open: list[Call] = []
        self._charged: list[Ending] = []
        """The endings of the calls that have ended since the last result."""
        self._has_uncounted = False
        self._stated: Message | None = None if is_resumed else {}
        """The last result. A resumed session's first one includes earlier processes' totals."""

    def begin(self, reply: Message, parent: OpenSpan, started_at: float) -> Call:
        call = Call(reply, parent, started_at)
        self._open.append(call)
        return call

    def charge(self, call: Call) -> None:
        """End a call at its list price, if it has one, so that the budgets know of it."""
        ending = call.ending()
        if call in self._open and _price(ending) is not None:
            self._open.remove(call)
            self._has_uncounted |= not call.is_counted
            self._charged.append(ending)
            _end(call.span, ending)

    def settle(self, result: Message | None, turn: OpenSpan) -> None:
        """End the open calls. `result` is None if the process has ended without one."""
        # A sub-agent's call in the background may still be under way, and is counted as it stands.
        spans = [call.span for call in self._open]
        endings = [call.ending() for call in self._open]
        has_uncounted = self._has_uncounted or not all(call.is_counted for call in self._open)
        stated = self._since_last(result)
        if stated is not None:
            usd, usages = stated
            charged_usd = sum(_price(each) or 0 for each in self._charged)
            endings += _beyond(usages, [*self._charged, *endings])
            _share(max(usd - charged_usd, 0), endings)
        elif has_uncounted:
            endings.append({"billing": Billing(missing=_UNSTATED)})
        for span, ending in zip(spans, endings, strict=False):
            _end(span, ending)
        for ending in endings[len(spans) :]:
            rest = open_span("model", "other tokens", parent=turn, attrs={Attr.INFERRED: True})
            _end(rest, ending | {"details": {"note": _REST}})
        self._open = []
        self._charged = []
        self._has_uncounted = False

    def _since_last(self, result: Message | None) -> tuple[float, dict[str, Usage]] | None:
        """Return the dollars and each model's tokens that a result adds, or None if unknown."""
        if result is None or result.get("total_cost_usd") is None:
            return None
        before = self._stated
        self._stated = result
        if before is None:
            return None
        # Clearing the conversation starts the totals anew.
        if result["total_cost_usd"] < before.get("total_cost_usd", 0):
            before = {}
        earlier = _usages_in(before)
        usages = {
            model: _less(usage, earlier.get(model, Usage()))
            for model, usage in _usages_in(result).items()
        }
        return result["total_cost_usd"] - before.get("total_cost_usd", 0), usages


def _end(span: OpenSpan, ending: Ending) -> None:
    span.end(**ending)
    report_cost(span.id, _price(ending))


def _usages_in(result: Message) -> dict[str, Usage]:
    usages = {}
    for model, counts in (result.get("modelUsage") or {}).items():
        read = counts.get("cacheReadInputTokens", 0)
        written = counts.get("cacheCreationInputTokens", 0)
        sent = counts.get("inputTokens", 0) + read + written
        usages[model] = Usage(sent, counts.get("outputTokens", 0), read, written)
    return usages


def _less(whole: Usage, part: Usage) -> Usage:
    """Subtract each count, down to 0."""
    pairs = zip(structs.astuple(whole), structs.astuple(part), strict=True)
    return Usage(*(max(one - other, 0) for one, other in pairs))


def _beyond(usages: dict[str, Usage], endings: list[Ending]) -> list[Ending]:
    """Return an ending for each model whose stated tokens are more than those of its calls."""
    if not usages:
        return []
    rest = dict(usages)
    for ending in endings:
        # The totals go by the name that was asked for, and a reply by the one that was served.
        names = [name for name in rest if name.removesuffix("[1m]") in ending["model"]]
        name = max(names, key=len, default=next(iter(rest)))
        rest[name] = _less(rest[name], ending["usage"])
    return [
        _unshown(name.removesuffix("[1m]"), usage)
        for name, usage in rest.items()
        if usage.input_tokens or usage.output_tokens
    ]


def _unshown(model: str | None, usage: Usage) -> Ending:
    """Return the ending of a span for calls that no message has shown."""
    return {"model": model, "usage": usage, "billing": Billing(on_wire=False)}


def _price(ending: Ending) -> float | None:
    """Return what an ending costs: its list price, until `_share` has given it a stated cost."""
    figures: Ending = {name: ending.get(name) for name in ("model", "usage", "billing")}
    span = Span(id="", kind="model", name="", status="ok", started_at=datetime.now(UTC), **figures)
    return price(span).cost_usd


def _share(usd: float, endings: list[Ending]) -> None:
    """Give each ending its part of a stated cost: by list price, or else by tokens."""
    if not endings and usd > 1e-9:
        endings.append(_unshown(None, Usage()))
    weights = [_price(each) or 0 for each in endings]
    if not all(weights):
        usages = [each["usage"] for each in endings]
        weights = [max(usage.input_tokens + usage.output_tokens, 1) for usage in usages]
    for ending, weight in zip(endings, weights, strict=True):
        part = round(usd * weight / sum(weights), 12)
        ending["billing"] = structs.replace(ending["billing"], reported_usd=part)

"""The one rule for the bill: which model spans are copies of one call.

Spans are stored with the figures that they were given. Two kinds of span are copies: a model span
around another, and spans with one response id. One of them is billed, and the wire's copy wins.
All of this is pure, and does not depend on the order in which the spans arrived.
"""

import hashlib
import math
import operator
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from spanloom._calls.prices.names import spellings
from spanloom._calls.prices.overrides import IN_CODE
from spanloom._schema.attrs import Attr
from spanloom._schema.events import RECEIVED, to_micros
from spanloom._schema.span import MOST_TOKENS, Billing, Span, Usage

BILLED_IN = "billed_in"
"""The attribute of a copy that names the run which pays for its call."""
STATES_MORE = "it states more than the calls within it, and only the difference is counted"

_NO_BILLING = Billing()
_FOREVER = 2**62
_DETAILS = 0b11
"""The two lowest bits of a sighting's trust."""
# An app may round a cost, or work it out in floats.
_CLOSE = 0.005
# These two keep the work linear in the number of spans.
MOST_COMPARED = 20
_MOST_LEVELS = 20


def billed_once(spans: list[Span], elsewhere: Mapping[str, str] | None = None) -> list[Span]:
    """Give the spans of one tree, whose root comes first, with one model span for each call.

    A copy becomes a chain without figures. `elsewhere` has the ids of the spans for which
    `copies_among` has found a better one in another run, each with that run's id.
    """
    if not (elsewhere or may_hold_copies(spans)):
        return spans
    bill = _Bill(spans)
    bill.settle()
    for span_id, run_id in (elsewhere or {}).items():
        bill.leave_to(run_id, span_id)
    return [bill.spans[span.id] for span in spans if span.id in bill.spans]


class Sighting(NamedTuple):
    """What one span knows of a reply: enough to tell whether another span saw the same call."""

    run_id: str
    span_id: str
    reply: int
    """A hash of the project and the response id."""
    started_at: int
    """In microseconds since 1970."""
    ended_at: int
    """A batch's result has no end, since it can be read again at any time."""
    witness: int
    """Who saw it. A witness sees each call once. 0 may stand for several."""
    input_tokens: int
    output_tokens: int
    trust: int
    """Of two copies, the one with more is billed."""


def sighting_of(
    call: Span, run_id: str = "", project: str = "", parent: Span | None = None
) -> Sighting | None:
    """Return what a model span knows of its reply. None if it has no response id.

    `parent` breaks ties.
    """
    reply = _reply_id(call)
    if call.kind != "model" or reply is None:
        return None
    billing = call.billing or _NO_BILLING
    usage = call.usage or Usage()
    hashed = hashlib.sha256(ascii((project, reply)).encode()).digest()
    started_at = to_micros(call.started_at)
    ended_at = started_at + round(min(call.duration_ms or 0, 1e12) * 1000)
    witness = zlib.crc32(ascii((bool(billing.on_wire), billing.host)).encode()) // 2 or 1
    is_batch = billing.service_tier == "batch"
    return Sighting(
        run_id=run_id,
        span_id=call.id,
        reply=int.from_bytes(hashed[:8], signed=True),
        started_at=started_at,
        ended_at=_FOREVER if is_batch else ended_at,
        witness=0 if is_batch or call.actor == RECEIVED else witness,
        input_tokens=min(usage.input_tokens, MOST_TOKENS),
        output_tokens=min(usage.output_tokens, MOST_TOKENS),
        trust=_trust_in(call, billing, usage, parent),
    )


def _trust_in(call: Span, billing: Billing, usage: Usage, parent: Span | None) -> int:
    """Rate a copy of a call. Each reason outweighs all those after it."""
    is_ours = call.actor != RECEIVED
    reasons = (
        _has_tokens(call) or bool(billing.free),
        bool(billing.on_wire),
        is_ours,
        not billing.free,
        is_ours or bool(usage.cache_read_tokens or usage.cache_write_tokens),
        is_ours or bool(usage.reasoning_tokens),
        is_ours or call.parent_id is not None,
        # Its cost then counts for the agent or node that made the call.
        is_ours or (parent is not None and parent.kind != "custom"),
        # `_best_of` counts these two only between copies with the same tokens.
        is_ours or bool(billing.units),
        is_ours or not billing.missing,
    )
    return sum(reason << place for place, reason in enumerate(reversed(reasons)))


def _is_one_call(one: Sighting, other: Sighting) -> bool:
    """Whether two sightings of one response id are of the same call.

    The id alone does not prove it: Ollama draws its ids from a thousand, a mock has only one, and
    a cache or a replay gives an old one again. So nothing else that is known may contradict it.
    """
    counts = [(each.input_tokens, each.output_tokens) for each in (one, other)]
    if _FOREVER in (one.ended_at, other.ended_at):
        return one.ended_at == other.ended_at and counts[0] == counts[1]
    if one.witness and one.witness == other.witness:
        return False
    # Tracers differ on whether the cache is input, or the reasoning output, so one count will do.
    if all(map(any, counts)) and not any(map(operator.eq, *counts)):
        return False
    return one.started_at <= other.ended_at and other.started_at <= one.ended_at


def copies_among(sightings: Iterable[Sighting]) -> dict[Sighting, Sighting]:
    """Map each sighting that is not billed to a better one of the same call."""
    by_reply: dict[int, list[Sighting]] = {}
    for sighting in sightings:
        by_reply.setdefault(sighting.reply, []).append(sighting)
    copies = {}
    for group in by_reply.values():
        witnesses = {each.witness for each in group}
        if len(witnesses) == 1 and 0 not in witnesses:
            continue
        group.sort(key=lambda each: (each.started_at, each.run_id, each.span_id))
        for place, sighting in enumerate(group):
            near = group[max(place - MOST_COMPARED, 0) : place + MOST_COMPARED + 1]
            same = [each for each in near if _is_one_call(sighting, each)]
            best = _best_of([sighting, *same])
            if best is not sighting:
                copies[sighting] = best
    return copies


def _best_of(copies: list[Sighting]) -> Sighting:
    """Pick the copy that is nearest to the provider, or one with its tokens that knows more."""
    nearest = max(copies, key=lambda each: _rank(each._replace(trust=each.trust | _DETAILS)))
    tokens = nearest.input_tokens, nearest.output_tokens
    agreeing = [each for each in copies if (each.input_tokens, each.output_tokens) == tokens]
    return max(agreeing, key=_rank)


def _rank(sighting: Sighting) -> tuple[int, int, int, str]:
    """Order the copies of a call, the one to bill last.

    A batch is billed where it was first read. Otherwise the later is nearer to the provider.
    """
    start = -sighting.started_at if sighting.ended_at == _FOREVER else sighting.started_at
    return sighting.trust, start, -int(sighting.run_id or "0", 16), sighting.span_id


def may_hold_copies(spans: list[Span]) -> bool:
    """Whether a run needs settling. In most, each call is a leaf with a reply of its own."""
    calls = [span for span in spans if span.kind == "model"]
    replies = list(filter(None, map(_reply_id, calls)))
    parents = {span.parent_id for span in spans}
    return (
        len(set(replies)) < len(replies)
        or any(call.id in parents for call in calls)
        or any(map(_is_total, calls))
    )


class _Bill:
    """Settles a tree from its leaves up. Each span hands its parent the calls billed within it."""

    def __init__(self, spans: list[Span]) -> None:
        self.spans = {span.id: span for span in spans}
        self._id_taken_by: dict[str, str] = {}
        """For a copy, the span that is billed in its place and had no response id of its own."""
        self._children: dict[str | None, list[Span]] = {}
        for span in spans[1:]:
            self._children.setdefault(span.parent_id, []).append(span)
        self._top_down = [spans[0]]
        self._process = {spans[0].id: spans[0].id}
        self._stage = {spans[0].id: spans[0].id}
        """For each span, the nearest around it that ran after its parent's reply, or the root."""
        for span in self._top_down:
            children = self._children.get(span.id, [])
            has_replied = _has_run_a_tool(span, children)
            for child in children:
                is_later = has_replied and child.kind in ("tool", "agent")
                self._stage[child.id] = child.id if is_later else self._stage[span.id]
                is_remote = child.attrs.get(Attr.REMOTE_PARENT)
                self._process[child.id] = child.id if is_remote else self._process[span.id]
                self._top_down.append(child)

    def settle(self) -> None:
        within: dict[str, list[str]] = {}
        levels: dict[str, int] = {}
        for span in reversed(self._top_down):
            children = self._children.get(span.id, [])
            totals = [child for child in children if _is_total(child)]
            calls = _joined([within.pop(child.id) for child in children if not _is_total(child)])
            level = max((levels.pop(child.id) for child in children), default=0)
            for total in totals:
                calls = self._settle_total(total, span, calls)
            if span.kind == "model" and not _is_total(span):
                calls = self._settle_outer(span, calls)
                level += 1
            if level > _MOST_LEVELS:
                calls = calls[-1:]
                level = 0
            within[span.id] = calls
            levels[span.id] = level
        self._distinct(list(self.spans))

    def leave_to(self, run_id: str, span_id: str) -> None:
        """Unbill a call that another run pays for."""
        while span_id in self._id_taken_by:
            span_id = self._id_taken_by[span_id]
        call = self.spans.get(span_id)
        if call is not None and call.kind == "model":
            attrs = call.attrs | {BILLED_IN: run_id}
            self.spans[span_id] = structs.replace(_unbilled(call), attrs=attrs)

    def _distinct(self, ids: list[str]) -> list[Span]:
        """Unbill the copies among these spans, by their response ids. Returns the calls left."""
        calls = [self.spans[each] for each in ids]
        sightings = (sighting_of(s, parent=self.spans.get(s.parent_id or "")) for s in calls)
        copies = copies_among(filter(None, sightings))
        for copy in sorted(copies, key=_rank):
            self._fold([self.spans[copy.span_id]], self.spans[copies[copy].span_id])
        return [self.spans[each] for each in ids if self.spans[each].kind == "model"]

    def _fold(self, copies: Sequence[Span], billed: Span) -> None:
        """Unbill `copies`. The span that is billed takes from them what it lacks."""
        for copy in copies:
            self.spans[copy.id] = _unbilled(copy)
        if len(copies) == 1:
            if _reply_id(billed) is None:
                self._id_taken_by[copies[0].id] = billed.id
            billed = _completed(billed, copies[0])
        self.spans[billed.id] = billed

    def _settle_total(self, total: Span, step: Span, ids: list[str]) -> list[str]:
        """Bill another tracer's total for a step, but only if the step's calls have no figures."""
        alike = [call for call in self._distinct(ids) if _operation(call) == _operation(total)]
        if step.kind != "model" and (not alike or _knows_more(total, alike)):
            for call in alike:
                self.spans[call.id] = _unbilled(call)
            return [*ids, total.id]
        if total.id in self._children:
            self.spans[total.id] = _unbilled(total)
        else:
            del self.spans[total.id]
        return ids

    def _settle_outer(self, outer: Span, ids: list[str]) -> list[str]:
        """Settle a model span around the calls `ids`. Returns the ids of those that are billed."""
        if not ids:
            return [outer.id]
        calls = self._distinct(ids)
        inner = [call for call in calls if self._may_repeat(outer, call)]
        if inner and not is_another_call(outer, inner):
            self._settle_copies(outer, inner)
        ids = [*(call.id for call in calls), outer.id]
        return [each for each in ids if self.spans[each].kind == "model"]

    def _may_repeat(self, outer: Span, call: Span) -> bool:
        """Whether the figures of `outer` can be those of a call within it."""
        if self._stage[call.id] != self._stage[outer.id]:
            return False
        is_same_process = self._process[call.id] == self._process[outer.id]
        if is_same_process and call.actor != RECEIVED and _is_own_call(outer):
            return False
        if outer.status == "ok" and call.status in ("error", "blocked") and not _has_tokens(call):
            # The answer came from somewhere else.
            return False
        # A model may embed its prompt before a call of its own, which nobody else saw.
        is_silent = not (outer.model or _has_figures(outer))
        return is_silent or _operation(outer) == _operation(call) or _share_a_name(outer, [call])

    def _settle_copies(self, outer: Span, inner: list[Span]) -> None:
        is_one = len(inner) == 1
        if _knows_more(outer, inner):
            usage = outer.usage if _has_tokens(outer) else _sum_of(inner)
            self._fold(inner, structs.replace(outer, usage=usage))
        elif is_one and _is_on_wire(outer) and not _is_on_wire(inner[0]) and outer.usage:
            self._fold(inner, outer)
        elif (rest := _rest_of(outer, inner)) is not None:
            self.spans[outer.id] = rest
        elif is_one:
            self._fold([outer], inner[0])
        else:
            self.spans[outer.id] = _unbilled(outer)


def _has_run_a_tool(span: Span, children: list[Span]) -> bool:
    """Some tracers keep a call's span open while its tools run, and any agent that takes over."""
    if span.actor != RECEIVED:
        return False
    return span.kind == "model" and any(child.kind == "tool" for child in children)


def _unbilled(span: Span) -> Span:
    cleared = dict.fromkeys(("model", "usage", "billing", "cost_usd", "price_source", "cost_note"))
    return structs.replace(span, kind="chain", **cleared)


def _joined(lists: list[list[str]]) -> list[str]:
    """Join lists into the longest of them, so that depth costs nothing."""
    longest = max(lists, key=len, default=[])
    for each in lists:
        if each is not longest:
            longest += each
    return longest


def is_another_call(outer: Span, inner: list[Span]) -> bool:
    """Whether `outer` names another model than the calls within it, and states other figures."""
    billing = outer.billing or _NO_BILLING
    # The name of the app's span is taken for a model's only if it has rates.
    has_rates = outer.cost_usd is not None and billing.reported_usd is None
    if not outer.model or (billing.is_unnamed and not has_rates) or not _has_figures(outer):
        return False
    if _share_a_name(outer, inner) or _has_same_reply(outer, inner):
        return False
    if outer.usage and _has_tokens(outer):
        total = _sum_of(inner) or Usage()
        return (
            outer.usage.output_tokens != total.output_tokens
            or outer.usage.input_tokens > total.input_tokens
        )
    return not math.isclose(outer.cost_usd or 0, _cost_of(inner), rel_tol=_CLOSE)


def _knows_more(outer: Span, inner: list[Span]) -> bool:
    """Whether `outer` has the tokens, the cost or the rates that the calls within it all lack."""
    # The app's own rates are unknown to the proxy and to a server.
    has_own_rates = outer.price_source == IN_CODE and inner[0].price_source != IN_CODE
    if has_own_rates and outer.usage == _sum_of(inner) and not any(map(_is_free, inner)):
        return inner[0].actor in ("proxy", RECEIVED)
    if len(inner) == 1 and _is_surer(outer, inner[0]):
        return True
    if any(call.status != "ok" or call.cost_usd is not None for call in inner):
        return False
    if all(call.usage is None for call in inner):
        return _has_figures(outer)
    return (outer.billing or _NO_BILLING).reported_usd is not None


def _is_surer(outer: Span, call: Span) -> bool:
    """Whether `outer` has the counts of a received call, without the doubt that its sender left."""
    if call.actor != RECEIVED or not (call.billing and call.billing.missing):
        return False
    if outer.cost_usd is None or outer.cost_note or not (outer.usage and call.usage):
        return False
    # Reasoning is billed as output, and some senders do not count it apart.
    counts = [structs.replace(each, reasoning_tokens=0) for each in (outer.usage, call.usage)]
    return counts[0] == counts[1] and outer.cost_usd >= (call.cost_usd or 0)


def _rest_of(outer: Span, inner: list[Span]) -> Span | None:
    """What `outer` states beyond the calls within it, or None.

    Whether its figures include those calls or come on top of them, at least this much was billed.
    """
    are_free = [_is_free(call) for call in inner if call.status == "ok"]
    if (are_free and all(are_free)) or any(call.status == "running" for call in inner):
        return None
    billing = outer.billing or _NO_BILLING
    counted = structs.astuple(_sum_of(inner) or Usage())
    stated = structs.astuple(outer.usage or Usage())
    usage = Usage(*(max(more - less, 0) for more, less in zip(stated, counted, strict=True)))
    if _has_same_reply(outer, inner) and _has_tokens(inner[0]):
        usage = Usage()
    has_more_tokens = bool(usage.input_tokens or usage.output_tokens)
    cost = _cost_of(inner)
    if not has_more_tokens and (billing.reported_usd or 0) <= cost * (1 + _CLOSE):
        return None
    # The tokens of a cache hit are not counted, so they may be what `outer` has more.
    is_known = outer.cost_usd is not None and not any(are_free)
    return structs.replace(
        outer,
        usage=Usage(
            usage.input_tokens,
            usage.output_tokens,
            min(usage.cache_read_tokens, usage.input_tokens),
            min(usage.cache_write_tokens, max(usage.input_tokens - usage.cache_read_tokens, 0)),
            min(usage.reasoning_tokens, usage.output_tokens),
        ),
        billing=Billing(provider=billing.provider, host=billing.host, missing=STATES_MORE),
        cost_usd=round(max((outer.cost_usd or 0) - cost, 0), 15) if is_known else None,
        cost_note=STATES_MORE,
        attrs={key: value for key, value in outer.attrs.items() if key != Attr.RESPONSE_ID},
    )


def _completed(billed: Span, copy: Span) -> Span:
    """Give the billed span the id or the messages that only its copy has.

    A client's own spans often have the figures, and a framework's the id or the messages.
    """
    if _reply_id(copy) and not _reply_id(billed):
        billed = structs.replace(billed, attrs=billed.attrs | {Attr.RESPONSE_ID: _reply_id(copy)})
    if billed.actor == RECEIVED and billed.input is None and billed.output is None:
        billed = structs.replace(billed, input=copy.input, output=copy.output)
    return billed


def _is_own_call(span: Span) -> bool:
    """Whether its figures are known to be those of one request, whatever else happened within it.

    Releases up to 0.2 did not say, and left figures only on such spans.
    """
    if span.actor == RECEIVED or not (span.billing or span.usage):
        return False
    return (span.billing or _NO_BILLING).on_wire is not False


def _is_free(span: Span) -> bool:
    return bool(span.billing and span.billing.free)


def _is_on_wire(span: Span) -> bool:
    return bool(span.billing and span.billing.on_wire)


def _is_total(span: Span) -> bool:
    """Whether it holds the totals that its parent stated, in case the calls are never reported."""
    return span.kind == "model" and span.actor == RECEIVED and Attr.INFERRED in span.attrs


def _reply_id(span: Span) -> str | None:
    reply = span.attrs.get(Attr.RESPONSE_ID)
    return reply if isinstance(reply, str) and reply else None


def _has_same_reply(outer: Span, inner: list[Span]) -> bool:
    reply = _reply_id(outer)
    return len(inner) == 1 and reply is not None and reply == _reply_id(inner[0])


def _operation(span: Span) -> object:
    return span.attrs.get(Attr.OPERATION)


def _has_tokens(span: Span) -> bool:
    return bool(span.usage and (span.usage.input_tokens or span.usage.output_tokens))


def _has_figures(span: Span) -> bool:
    return _has_tokens(span) or bool(span.cost_usd)


def _sum_of(calls: list[Span]) -> Usage | None:
    usages = [call.usage for call in calls if call.usage]
    return sum(usages, Usage()) if usages else None


def _cost_of(calls: list[Span]) -> float:
    return math.fsum(call.cost_usd or 0 for call in calls)


def _share_a_name(outer: Span, inner: list[Span]) -> bool:
    return not _names([outer]).isdisjoint(_names(inner))


def _names(calls: list[Span]) -> set[str]:
    models = {call.model for call in calls}
    models |= {call.billing.requested_model for call in calls if call.billing}
    return {name for model in models if model for name in spellings(model)}

"""What each model span adds to the bill. A back end sums the tokens of all the spans it gets."""

from msgspec import structs

from spanloom import Span
from spanloom.adapter import Attr, billed_once

_MOST_REMEMBERED = 10_000
_MOST_OF_A_REPLY = 8


class SentCalls:
    """Remembers the model spans that have been seen. To see one again changes nothing."""

    def __init__(self) -> None:
        self._outer: dict[str, str] = {}
        """For a span within a model span, the id of the nearest."""
        self._inner: dict[str, dict[str, list[Span]]] = {}
        """For a model span, those directly within it, each with the calls that it holds."""
        self._by_reply: dict[tuple[str, str], dict[str, Span]] = {}

    def note_start(self, span: Span) -> None:
        parent = span.parent_id or ""
        outer = parent if parent in self._inner else self._outer.get(parent)
        if outer is not None:
            self._outer[span.id] = outer
        if span.kind == "model":
            self._inner.setdefault(span.id, {})
            self._inner.get(outer or "", {}).setdefault(span.id, [_bare(span)])

    def as_billed(self, span: Span, project: str) -> Span:
        """An ended span, without the figures that other spans have been sent with."""
        self.note_start(span)
        inner = [call for calls in self._inner.get(span.id, {}).values() for call in calls]
        calls = inner
        if span.kind == "model":
            spans = billed_once([span, *(structs.replace(s, parent_id=span.id) for s in inner)])
            calls = [_bare(each) for each in spans if each.kind == "model"]
            span = spans[0]
            # This span may have won over a call that is sent already.
            if any(old.usage and not new.usage for old, new in zip(inner, spans[1:], strict=True)):
                span = structs.replace(span, usage=None)
        outer = self._inner.get(self._outer.get(span.id, ""))
        if outer is not None and span.id in outer:
            outer[span.id] = calls
        if span.usage and self._is_sent_already(span, project):
            return structs.replace(span, kind="chain", usage=None, cost_usd=None)
        return span

    def _is_sent_already(self, call: Span, project: str) -> bool:
        """Whether another span with this response id has brought the call's figures."""
        reply = call.attrs.get(Attr.RESPONSE_ID)
        if not isinstance(reply, str):
            return False
        sent = self._by_reply.setdefault((project, reply), {})
        if call.id in sent:
            return False
        root = Span(id="", kind="run", name="", started_at=call.started_at)
        for other in sent.values():
            pair = [structs.replace(each, parent_id="") for each in (call, other)]
            if any(each.kind == "chain" for each in billed_once([root, *pair])):
                return True
        sent[call.id] = _bare(call)
        if len(sent) > _MOST_OF_A_REPLY:
            del sent[next(iter(sent))]
        return False

    def forget(self, span: Span) -> None:
        """For a span whose end the back end has answered."""
        self._inner.pop(span.id, None)
        self._outer.pop(span.id, None)
        for table in self._outer, self._inner, self._by_reply:
            while len(table) > _MOST_REMEMBERED:
                del table[next(iter(table))]  # type: ignore[arg-type]


def _bare(span: Span) -> Span:
    """Without its content, which is large."""
    attrs = {key: span.attrs.get(key) for key in (Attr.OPERATION, Attr.RESPONSE_ID)}
    return structs.replace(span, input=None, output=None, error=None, attrs=attrs)

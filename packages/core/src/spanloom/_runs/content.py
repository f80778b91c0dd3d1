"""Take a run's content out of its events, and leave its tree, labels, scores and bill.

Each span notes that this has happened to it. So if one with content ever gets into such a run,
the run counts as having content again, and the next pruning finds it.
"""

from collections.abc import Iterable

from msgspec import structs

from spanloom._schema.attrs import STRUCTURE, Attr
from spanloom._schema.events import Event, Mark, spans_in
from spanloom._schema.records import (
    HeartbeatRecord,
    LabelsRecord,
    LossRecord,
    RepeatRecord,
    ScoreRecord,
    is_reserved_name,
    record_type,
)
from spanloom._schema.span import Error, Span

# The last three tell how the run of a command was made.
_KEPT = STRUCTURE | {"exit_status", "replay_of", "forked_from"}
# An app's own attributes may have these names too, as in `span("mail", to=address)`.
_COMMON_WORDS = {Attr.FROM, Attr.TO, Attr.HINT, Attr.SERVER, Attr.STEP}
_KEPT_OF_APPS = _KEPT - _COMMON_WORDS
# The metadata that the app gave a framework is where the run's labels come from.
_KEPT_OF_FRAMEWORKS = _KEPT | {Attr.METADATA}
_WITHOUT_CONTENT = (LabelsRecord, LossRecord, HeartbeatRecord, RepeatRecord)


def without_content(events: Iterable[Event]) -> list[Event]:
    """Return copies of the events without inputs, outputs, details, messages, traffic or media."""
    kept: list[Event] = []
    for event in events:
        if not isinstance(event, Mark):
            kept.append(structs.replace(event, span=_bare_span(event.span)))
        elif record_type(event) in _WITHOUT_CONTENT:
            kept.append(event)
        elif ScoreRecord.matches(event):
            kept.append(_bare_score(event))
        elif not is_reserved_name(event.name):
            kept.append(structs.replace(event, attrs={}))
    return kept


def _bare_span(span: Span) -> Span:
    names = _KEPT
    if span.actor == "framework":
        names = _KEPT_OF_FRAMEWORKS
    elif span.actor == "app" and span.kind != "handoff":
        names = _KEPT_OF_APPS
    attrs = {name: value for name, value in span.attrs.items() if name in names}
    attrs[Attr.CONTENT_REMOVED] = True
    error = span.error and Error(span.error.type)
    return structs.replace(span, input=None, output=None, error=error, attrs=attrs)


def _bare_score(mark: Mark) -> Mark:
    score = ScoreRecord.read(mark)
    if score is None:
        return structs.replace(mark, attrs={})
    return structs.replace(score, comment=None).put_in(mark)


def takes_no_content(events: Iterable[Event]) -> bool:
    """Whether a run's content has been removed, so that what arrives for it loses its own."""
    return any(Attr.CONTENT_REMOVED in span.attrs for span in spans_in(events))


def is_all_removed(events: Iterable[Event]) -> bool:
    """Whether a run has spans, and each has had its content removed."""
    spans = spans_in(events)
    return bool(spans) and all(Attr.CONTENT_REMOVED in span.attrs for span in spans)

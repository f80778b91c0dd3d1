"""Give events from another tracer the treatment that recorded ones get."""

from collections.abc import Iterable

from msgspec import structs

from spanloom._calls.prices import overrides
from spanloom._export.media import media_marks
from spanloom._export.prepare import (
    clean_labels,
    event_for,
    labels_on,
    with_price,
)
from spanloom._export.records import LiveRun, Record
from spanloom._privacy.policy import Policy
from spanloom._schema.attrs import Attr
from spanloom._schema.events import Event, Mark, RunInfo
from spanloom._schema.records import LabelsRecord, LossRecord, ScoreRecord, record_type
from spanloom._settings import settings
from spanloom._values.formats import MessageCache
from spanloom._values.snapshot import Snapshot

_DETAILS = {
    Attr.METADATA,
    Attr.PYTHON_TYPES,
    Attr.QUESTION,
    Attr.SEARCHES,
    Attr.SETTINGS,
    Attr.TOOLS,
}
_STRUCTURAL = frozenset(key for name, key in vars(Attr).items() if name.isupper()) - _DETAILS


def prepare_events(events: Iterable[Event]) -> list[Event]:
    """Copy, mask, cut, price and process events that did not come from `open_span`.

    This process's settings apply. A call that is priced already keeps its price.
    """
    policy = settings.current.policy
    copies = Snapshot(MessageCache(), bool(policy.anonymizers))
    prepared = [done for event in events if (done := _prepare(event, copies, policy))]
    runs: dict[str, LiveRun] = {}
    for event in list(prepared) if policy.keeps_media else ():
        run = runs.setdefault(event.run_id, LiveRun(event.run_id, "", event.project, ()))
        prepared += media_marks(event, run, None)
    return prepared


def _prepare(event: Event, copies: Snapshot, policy: Policy) -> Event | None:
    run, keeps = LiveRun(event.run_id, "", event.project, ()), policy.capture_content
    if isinstance(event, Mark):
        mark = event if keeps else _without_content(event)
        mark = structs.replace(mark, attrs=copies.take(mark.attrs))
        return event_for(Record(0, Mark, mark, 0, (run,), policy), run)
    told = event.span
    structure, details = {}, told.attrs
    if not _STRUCTURAL.isdisjoint(details):
        structure = {key: value for key, value in details.items() if key in _STRUCTURAL}
        details = {key: value for key, value in details.items() if key not in _STRUCTURAL}
    span = structs.replace(
        told,
        input=copies.take(told.input) if keeps else None,
        output=copies.take(told.output) if keeps else None,
        attrs=structure and copies.take(structure),
    )
    if span.kind == "model" and not (span.price_source or span.cost_note):
        # The span's note tells the sender what a server's log would not.
        span = with_price(span, overrides.registered, warns=False)
    kept = copies.take(details) if keeps and details else None
    done = event_for(Record(0, type(event), span, 0, (run,), policy, kept), run)
    if event.run and done and not isinstance(done, Mark):
        done.run = _clean_info(event.run, run, copies, policy)
    return done


def _without_content(mark: Mark) -> Mark:
    labels = LabelsRecord.read(mark)
    if labels is not None:
        return structs.replace(labels, tags=None, metadata=None).put_in(mark)
    # A score loses its comment when it is masked.
    if record_type(mark) in (ScoreRecord, LossRecord):
        return mark
    return structs.replace(mark, attrs={})


def _clean_info(info: RunInfo, run: LiveRun, copies: Snapshot, policy: Policy) -> RunInfo:
    if not policy.capture_content:
        info = structs.replace(info, tags=None, metadata={})
    labels = {name: copies.take(value) for name, value in labels_on(info).items()}
    return structs.replace(info, **clean_labels(labels, run, policy))

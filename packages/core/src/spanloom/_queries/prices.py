"""Price stored calls again."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct, structs

from spanloom import _progress
from spanloom._calls.prices import overrides
from spanloom._calls.prices.quote import priced, quote
from spanloom._runs.assembly import assemble
from spanloom._runs.totals import Totals, totals
from spanloom._schema.attrs import Attr
from spanloom._schema.errors import SettingError
from spanloom._schema.events import Event, SpanEnd
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.sinks import Store
from spanloom._schema.span import Billing, Span, Usage


class Repriced(Struct, frozen=True):
    id: str
    name: str
    calls_changed: int
    before: Totals
    after: Totals


def _again(span: Span) -> Span:
    if span.kind != "model":
        return span
    price = quote(span, overrides.registered)
    # Rates that the app gave in code, or in a file elsewhere, are not in force here.
    was_own = span.price_source == overrides.IN_CODE
    if (was_own and (price.source or "").startswith("genai-prices")) or (
        price.usd is None and span.cost_usd is not None
    ):
        return span
    is_same = (price.usd, price.note) == (span.cost_usd, span.cost_note)
    return span if is_same else priced(span, price)


def _edit(events: list[Event]) -> list[Event]:
    return [
        structs.replace(e, span=_again(e.span)) if isinstance(e, SpanEnd) else e for e in events
    ]


def _calls(spans: list[Span]) -> list[Span]:
    return [span for span in spans if span.kind == "model"]


def reprice(store: Store, runs: Sequence[RunSummary], dry_run: bool) -> list[Repriced]:
    """Price the runs at today's rates, and return those whose cost changes."""
    changes = []
    for run in _progress.over(runs, len(runs), "Pricing"):
        events = store.events(run.id, content=False)
        edited = _edit(events)
        if events != edited:
            # As the run reads, since a span may only repeat another's bill.
            old = assemble(events).spans
            new = assemble(edited).spans
            before = {span.id: span for span in old}
            changed = sum(call != before.get(call.id) for call in _calls(new))
            if changed:
                changes.append(Repriced(run.id, run.name, changed, totals(old), totals(new)))
    if changes and not dry_run:
        store.rewrite([change.id for change in changes], _edit)
    return changes


def check_priced(model: str) -> None:
    probe = Span(
        id="", kind="model", name=model, started_at=datetime.now(UTC), model=model, usage=Usage()
    )
    if quote(probe, overrides.registered).unknown_model:
        raise SettingError(f"no price is known for {model}; see `spanloom prices`")


def as_model(run: Run, model: str) -> Run:
    """Price a run's calls at today's standard rates of `model`. Its own totals are then stale."""
    now = datetime.now(UTC)

    def estimate(call: Span) -> Span:
        # No chat model could have made the embeddings, or the speech.
        if call.attrs.get(Attr.OPERATION) not in (None, "compaction"):
            return call
        old = call.billing or Billing()
        billing = Billing(units=old.units, free=old.free, missing=old.missing)
        stand_in = structs.replace(call, model=model, billing=billing, started_at=now)
        return priced(call, quote(stand_in, overrides.registered))

    spans = [estimate(span) if span.kind == "model" else span for span in run.spans]
    sources = sorted({span.price_source for span in spans if span.price_source})
    return structs.replace(run, spans=spans, price_sources=sources)

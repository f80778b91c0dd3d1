"""What a reader must be told about a span or a run, in a few words."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from spanloom._reports.formats import counted, money, price_note
from spanloom._reports.stories import Story
from spanloom._runs.assembly import FEE, PROVIDER
from spanloom._runs.dialogue import as_text
from spanloom._runs.totals import still_at_work, totals
from spanloom._schema.attrs import Attr
from spanloom._schema.run import Run, Score
from spanloom._schema.span import Span

_HIDDEN = (Attr.PYTHON_TYPES, Attr.CONTENT_REMOVED)


def attrs_to_show(span: Span) -> dict[str, Any]:
    """Return a span's attributes without what is noted only for Spanloom's own use."""
    return {name: value for name, value in span.attrs.items() if name not in _HIDDEN}


def span_notes(span: Span) -> list[str]:
    """List what stands in brackets after a span's name."""
    attrs = span.attrs
    if span.kind == "handoff":
        notes = [f"from {attrs.get(Attr.FROM) or 'the caller'}"]
        if attrs.get(Attr.INFERRED):
            notes.append("inferred")
        return notes
    if span.kind == "guardrail" and Attr.TRIGGERED in attrs:
        return ["tripped" if attrs[Attr.TRIGGERED] else "passed"]
    if span.kind == "node":
        return list(_node_notes(span))
    if span.actor == PROVIDER:
        fee = attrs.get(FEE)
        return [f"hosted, fee {money(fee if isinstance(fee, int | float) else None)}"]
    if span.kind == "tool" and attrs.get(Attr.SERVER):
        return [f"on {attrs[Attr.SERVER]}"]
    if span.kind == "model":
        return list(_call_notes(span))
    return []


def _node_notes(node: Span) -> Iterator[str]:
    attrs = node.attrs
    if Attr.STEP in attrs:
        yield f"step {attrs[Attr.STEP]}"
    if Attr.ATTEMPT in attrs and (attrs[Attr.ATTEMPT] != 1 or node.status == "error"):
        yield f"attempt {attrs[Attr.ATTEMPT]}"


def _call_notes(call: Span) -> Iterator[str]:
    attrs = call.attrs
    if attrs.get(Attr.INFERRED):
        yield "its parent's totals"
    if Attr.OPERATION in attrs:
        yield str(attrs[Attr.OPERATION])
    if Attr.ATTEMPT in attrs:
        yield f"attempt {attrs[Attr.ATTEMPT]}"
    if call.billing:
        yield from dict.fromkeys(f"with a {each.kind} pass" for each in call.billing.passes)
        if call.billing.free:
            yield call.billing.free


def score_text(score: Score, run: Run | None = None) -> str:
    """Put a score into words. With the `run`, the span that it is on is given by its name."""
    said = f"{score.name} = {as_text(score.value)}"
    if score.span_id:
        said += f" on {_span_name(score.span_id, run)}"
    if score.comment:
        said += f" ({score.comment})"
    return said


def _span_name(span_id: str, run: Run | None) -> str:
    for span in run.spans if run else ():
        if span.id == span_id:
            return f"{span.kind} {span.name}"
    return f"span {span_id}"


def run_notes(run: Run) -> list[str]:
    """Say why figures are partial, what was lost, and how to see more."""
    reasons = Counter(span.cost_note for span in run.spans if span.cost_note)
    notes = [f"Cost of {counted(count, 'call')}: {reason}" for reason, count in reasons.items()]
    if run.content_removed:
        notes.insert(0, "This run's content has been removed; its steps, scores and bill remain")
    hints = (span.attrs.get(Attr.HINT) for span in run.spans if span.actor != "app")
    notes += dict.fromkeys(hint for hint in hints if isinstance(hint, str))
    working = still_at_work(run)
    if working:
        notes.append(f"Still running in another process, so the cost may grow: {working[0].name}")
    if run.losses.events or run.losses.contents:
        notes.append(
            f"Dropped before they could be stored: {counted(run.losses.events, 'event')}, "
            f"and the content of {run.losses.contents:,} more"
        )
    return notes


def footnotes(run: Run) -> list[str]:
    """List a run's notes, and last where its prices came from."""
    notes = run_notes(run)
    prices = price_note(run.price_sources)
    if prices:
        notes.append(prices)
    return notes


def prices_footer(sources: Iterable[str], has_unpriced: bool) -> str:
    """Say where the prices of many runs came from, and whether some calls have none."""
    if not has_unpriced:
        return price_note(sources)
    # A refusal or a cache hit needs no price, so it must not seem to speak for the other calls.
    known = price_note(source for source in sources if not source.startswith("free ("))
    if known:
        return (
            f"{known}. Some calls are unpriced, in whole or in part; `spanloom show RUN` says why."
        )
    return "Prices: none known. The billed calls are unpriced; `spanloom show RUN` says why."


def story_note(story: Story) -> str:
    """Say what a whole story cost, since its last run has often cost nothing by itself."""
    usd = totals(span for run in story for span in run.spans).cost_usd
    cost = money(usd, all(run.cost_complete for run in story))
    return f"With the {counted(len(story) - 1, 'paused run')} before it, it cost {cost}"

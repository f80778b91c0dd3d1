"""What a reader must be told about a span or a run, in a few words."""

from collections import Counter
from collections.abc import Iterable

from spanloom._reports.formats import counted, money, price_note
from spanloom._reports.stories import Story
from spanloom._runs.dialogue import as_text
from spanloom._runs.hosted_tools import FEE, PROVIDER
from spanloom._runs.totals import still_at_work, totals
from spanloom._schema.attrs import Attr
from spanloom._schema.run import Run, Score
from spanloom._schema.span import Span


def span_notes(span: Span) -> list[str]:
    attrs, notes = span.attrs, []
    if span.kind == "handoff":
        notes.append(f"from {attrs.get(Attr.FROM) or 'the caller'}")
        notes += ["inferred"] if attrs.get(Attr.INFERRED) else []
    elif span.kind == "guardrail" and Attr.TRIGGERED in attrs:
        notes.append("tripped" if attrs[Attr.TRIGGERED] else "passed")
    elif span.kind == "node":
        notes += [f"step {attrs[Attr.STEP]}"] if Attr.STEP in attrs else []
        if attrs.get(Attr.ATTEMPT, 1) != 1 or (span.status == "error" and Attr.ATTEMPT in attrs):
            notes.append(f"attempt {attrs[Attr.ATTEMPT]}")
    elif span.actor == PROVIDER:
        fee = attrs.get(FEE)
        notes.append(f"hosted, fee {money(fee if isinstance(fee, int | float) else None)}")
    elif span.kind == "tool" and attrs.get(Attr.SERVER):
        notes.append(f"on {attrs[Attr.SERVER]}")
    elif span.kind == "model":
        notes += ["its parent's totals"] if attrs.get(Attr.INFERRED) else []
        notes += [str(attrs[Attr.OPERATION])] if Attr.OPERATION in attrs else []
        notes += [f"attempt {attrs[Attr.ATTEMPT]}"] if Attr.ATTEMPT in attrs else []
        if span.billing:
            notes += dict.fromkeys(f"with a {each.kind} pass" for each in span.billing.passes)
            notes += [span.billing.free] if span.billing.free else []
    return notes


def score_text(score: Score, run: Run | None = None) -> str:
    """With the `run`, a span is given by its name."""
    said = f"{score.name} = {as_text(score.value)}"
    if score.span_id:
        named = (f"{s.kind} {s.name}" for s in (run.spans if run else ()) if s.id == score.span_id)
        said += f" on {next(named, f'span {score.span_id}')}"
    return f"{said} ({score.comment})" if score.comment else said


def run_notes(run: Run) -> list[str]:
    """Why figures are partial, what was lost, and how to see more."""
    reasons = Counter(span.cost_note for span in run.spans if span.cost_note)
    notes = [f"Cost of {counted(count, 'call')}: {reason}" for reason, count in reasons.items()]
    hints = (span.attrs.get(Attr.HINT) for span in run.spans if span.actor != "app")
    notes += dict.fromkeys(hint for hint in hints if isinstance(hint, str))
    if working := still_at_work(run):
        notes.append(f"Still running in another process, so the cost may grow: {working[0].name}")
    if run.losses.events or run.losses.contents:
        notes.append(
            f"Dropped before they could be stored: {counted(run.losses.events, 'event')}, "
            f"and the content of {run.losses.contents:,} more"
        )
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
    """The last run of a story has often cost nothing by itself."""
    usd = totals(span for run in story for span in run.spans).cost_usd
    cost = money(usd, all(run.cost_complete for run in story))
    return f"With the {counted(len(story) - 1, 'paused run')} before it, it cost {cost}"

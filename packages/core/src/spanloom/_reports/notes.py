"""What a reader must be told about a span or a run, in a few words."""

from collections import Counter

from spanloom._reports.figures import counted
from spanloom._schema.run import Run
from spanloom._schema.span import Span


def span_notes(span: Span) -> list[str]:
    attrs, notes = span.attrs, []
    if span.kind == "handoff":
        notes.append(f"from {attrs.get('from') or 'the caller'}")
        notes += ["inferred"] if attrs.get("inferred") else []
    elif span.kind == "guardrail" and "triggered" in attrs:
        notes.append("tripped" if attrs["triggered"] else "passed")
    elif span.kind == "node":
        notes += [f"step {attrs['step']}"] if "step" in attrs else []
        if attrs.get("attempt", 1) != 1 or (span.status == "error" and "attempt" in attrs):
            notes.append(f"attempt {attrs['attempt']}")
    elif span.kind == "tool" and attrs.get("server"):
        notes.append(f"on {attrs['server']}")
    elif span.billing and span.billing.free:
        notes.append(span.billing.free)
    return notes


def run_notes(run: Run) -> list[str]:
    """Why figures are partial, what was lost, and how to see more."""
    reasons = Counter(span.cost_note for span in run.spans if span.cost_note)
    notes = [f"Cost of {counted(count, 'call')}: {reason}" for reason, count in reasons.items()]
    hints = (span.attrs.get("hint") for span in run.spans if span.actor == "framework")
    notes += dict.fromkeys(hint for hint in hints if isinstance(hint, str))
    if run.losses.events or run.losses.contents:
        notes.append(
            f"Dropped before they could be stored: {counted(run.losses.events, 'event')}, "
            f"and the content of {run.losses.contents:,} more"
        )
    return notes

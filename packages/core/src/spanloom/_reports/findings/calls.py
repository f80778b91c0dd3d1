"""Model calls that were cut short, that gave no usable reply, or that have no price."""

from collections import defaultdict
from collections.abc import Iterator

from spanloom._calls.bill import STATES_MORE
from spanloom._calls.providers import finish_reasons
from spanloom._reports.formats import counted
from spanloom._reports.previews import line
from spanloom._runs.totals import is_fully_priced
from spanloom._schema.attrs import Attr
from spanloom._schema.run import Finding, Run
from spanloom._schema.span import Span

_LIMIT_SETTINGS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# For each group of finish reasons: what happened, and the advice.
_FAILURES = {
    finish_reasons.MALFORMED: (
        "The model wrote an invalid tool call or answer",
        "Simplify the schema of the tool or the answer, and try such a call again.",
    ),
    finish_reasons.BLOCKED: (
        "The provider refused or filtered the reply",
        "Check the prompt and the safety settings, and have the app handle a refusal.",
    ),
    finish_reasons.GIVEN_UP: (
        "The provider stopped before the reply was complete",
        "Have the app check the finish reason, and try such a call again.",
    ),
}


def _hit_the_limit(call: Span) -> bool:
    reason = call.attrs.get(Attr.FINISH_REASON)
    if reason:
        return str(reason).lower() in finish_reasons.AT_THE_LIMIT
    # Some clients drop the reason. A reply of exactly the limit's length tells the same.
    settings = call.attrs.get(Attr.SETTINGS)
    length = call.usage.output_tokens if call.usage else 0
    if not length or not isinstance(settings, dict):
        return False
    return any(settings.get(name) == length for name in _LIMIT_SETTINGS)


def truncated(run: Run) -> Iterator[Finding]:
    """Find the calls whose output the token limit cut short."""
    groups: defaultdict[str, list[Span]] = defaultdict(list)
    for span in run.spans:
        if span.kind == "model" and _hit_the_limit(span):
            groups[span.model or span.name].append(span)
    for model, calls in groups.items():
        usage = calls[0].usage
        after = f", after {usage.output_tokens:,} tokens" if usage and len(calls) == 1 else ""
        yield Finding(
            "truncated",
            f"The token limit cut the output of {counted(len(calls), 'call')} to {line(model)}"
            f"{after}.",
            [call.id for call in calls],
            "Raise the limit on output tokens, which reasoning counts against, or ask for less.",
        )


def failed_replies(run: Run) -> Iterator[Finding]:
    """Find the calls that raised no error, but whose finish reason says that they failed."""
    groups: defaultdict[tuple[str, str], list[Span]] = defaultdict(list)
    for span in run.spans:
        reason = span.attrs.get(Attr.FINISH_REASON)
        if span.kind == "model" and span.status != "error" and isinstance(reason, str):
            groups[span.model or span.name, reason].append(span)
    for (model, reason), calls in groups.items():
        for reasons, (what, advice) in _FAILURES.items():
            if reason.lower() in reasons:
                yield Finding(
                    "failed_reply",
                    f"{what} in {counted(len(calls), 'call')} to {line(model)} ({reason}).",
                    [call.id for call in calls],
                    advice,
                )


def unpriced(run: Run) -> Iterator[Finding]:
    """Find the calls whose cost is unknown, or only a lower bound."""
    groups: defaultdict[tuple[str, str], list[Span]] = defaultdict(list)
    for span in run.spans:
        is_done = span.kind == "model" and (span.status == "ok" or span.usage)
        if is_done and not is_fully_priced(span):
            groups[span.model or span.name, span.cost_note or "it has no price"].append(span)
    for (model, reason), calls in groups.items():
        if reason == STATES_MORE:
            advice = "If that is a call of its own, give it a span beside the others."
        elif calls[0].usage and calls[0].billing and reason == calls[0].billing.missing:
            advice = "No rate can mend this. Only the provider's own bill has the rest."
        elif calls[0].usage and calls[0].model:
            advice = (
                "Give its rates with register_price or in pyproject.toml; `spanloom reprice` "
                "applies the file's to stored runs."
            )
        else:
            advice = (
                "Have the client report the model and its usage; a stream often must be asked to."
            )
        yield Finding(
            "unpriced",
            f"The cost of {counted(len(calls), 'call')} to {line(model)} is not known in full: "
            f"{line(reason, 300)}.",
            [call.id for call in calls],
            advice,
        )

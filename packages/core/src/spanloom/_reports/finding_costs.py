"""The calls that a finding is about, and what they cost."""

from collections.abc import Iterator

from msgspec import Struct

from spanloom._reports.formats import counted, duration, money
from spanloom._reports.previews import line, messages_in, parts_in
from spanloom._reports.stories import Story
from spanloom._runs.totals import totals
from spanloom._runs.tree import Tree
from spanloom._schema.attrs import Attr
from spanloom._schema.run import Finding
from spanloom._schema.span import Span


class Call(Struct, frozen=True):
    span_id: str
    name: str
    time: str
    cost: str
    """Of the model calls in it, and of the one that asked for it. Empty if there is none."""


class FindingCost(Struct, frozen=True):
    calls: list[Call]
    total: str
    """A sentence, in which no model call is counted twice. Empty if there is none."""


def finding_costs(story: Story) -> Iterator[FindingCost]:
    """For each finding of each run, in order."""
    for run in story:
        if run.findings:
            tree = Tree(run.spans)
            askers = _askers(run.spans)
            yield from (_cost_of(finding, tree, askers) for finding in run.findings)


def _askers(spans: list[Span]) -> dict[str, Span]:
    """By the id of a tool or handoff span, the model call that asked for it."""
    found, by_call_id, by_name, latest = {}, {}, {}, {}
    for span in spans:
        if span.kind == "model":
            latest[span.parent_id] = span
            for part in parts_in(messages_in(span.output), "tool_call"):
                by_call_id[str(part.get("id") or "")] = span
                by_name[span.parent_id, str(part.get("name"))] = span
        elif (call_id := span.attrs.get(Attr.CALL_ID)) and str(call_id) in by_call_id:
            found[span.id] = by_call_id[str(call_id)]
        elif span.kind == "tool" and (span.parent_id, span.name) in by_name:
            found[span.id] = by_name[span.parent_id, span.name]
        elif span.kind == "handoff" and span.parent_id in latest:
            found[span.id] = latest[span.parent_id]
    return found


def _cost_of(finding: Finding, tree: Tree, askers: dict[str, Span]) -> FindingCost:
    spans = [tree.by_id[each] for each in dict.fromkeys(finding.span_ids) if each in tree.by_id]
    # A tool is free: what a needless call wastes is the model's turn.
    askers = {} if any(span.kind == "model" for span in spans) else askers
    calls = []
    billed: dict[str, Span] = {}
    for span in spans:
        paid = [inner for inner, _ in tree.walk(span) if inner.kind == "model"]
        paid += [askers[span.id]] if span.id in askers else []
        billed |= {each.id: each for each in paid}
        name = line(span.model or span.name)
        calls.append(Call(span.id, name, duration(span.duration_ms), _spent(paid)))
    if not billed:
        return FindingCost(calls, "")
    how = "behind" if any(span.id in askers for span in spans) else "in"
    them = "it" if len(spans) == 1 else "them"
    subject = counted(len(billed), "model call")
    if billed.keys() - {span.id for span in spans}:
        subject += f" {how} {them}"
    if all(call.cost_usd is None for call in billed.values()):
        return FindingCost(calls, f"The cost of the {subject} is unknown.")
    return FindingCost(calls, f"The {subject} cost {_spent(list(billed.values()))}.")


def _spent(calls: list[Span]) -> str:
    total = totals(calls)
    return money(total.cost_usd, total.cost_complete) if calls else ""

"""The cost of some runs, of the parts of one, and of the calls that a finding is about."""

import math
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct, structs

from spanloom._reports.formats import counted, duration, money
from spanloom._reports.previews import line, messages_in, parts_in
from spanloom._reports.stories import Story
from spanloom._runs.costs import costs_of_runs
from spanloom._runs.days import LOCAL
from spanloom._runs.totals import Totals, is_paid_for, lost_something, totals
from spanloom._runs.tree import Tree
from spanloom._schema.attrs import Attr
from spanloom._schema.queries import CostQuery, CostRow
from spanloom._schema.run import Finding, Run, RunSummary
from spanloom._schema.span import Span, Usage


class Total(Struct, frozen=True):
    """What some runs cost together."""

    runs: int
    cost_usd: float | None
    cost_complete: bool


class Call(Struct, frozen=True):
    """A span that a finding is about."""

    span_id: str
    name: str
    time: str
    cost: str
    """Of the model calls in it, and of the one that asked for it. Empty if there is none."""


class FindingCost(Struct, frozen=True):
    calls: list[Call]
    total: str
    """A sentence, in which no model call is counted twice. Empty if there is none."""


def cost_rows(runs: Iterable[Run], by: str) -> list[CostRow]:
    """Add up the runs' model calls, the most expensive row first. Days are this machine's."""
    return costs_of_runs(runs, CostQuery(by=by, zone=LOCAL)).rows


def total_of(runs: Sequence[RunSummary]) -> Total:
    costs = [run.cost_usd for run in runs if run.cost_usd is not None]
    is_complete = all(run.cost_complete for run in runs)
    return Total(len(runs), sum(costs) if costs else None, is_complete)


def add_totals(parts: Iterable[Totals | CostRow]) -> Totals:
    """Add up totals. A figure is unknown only if there were calls and none of them has it."""
    spent = [part for part in parts if part.calls or part.cost_usd != 0]
    if not spent:
        return Totals(0, Usage(), 0.0, True)
    called = [part for part in spent if part.calls]
    usages = [part.usage for part in called if part.usage is not None]
    costs = [part.cost_usd for part in spent if part.cost_usd is not None]
    return Totals(
        sum(part.calls for part in spent),
        sum(usages, Usage()) if usages or not called else None,
        round(math.fsum(costs), 15) if costs else None,
        all(part.cost_complete for part in spent),
    )


def inclusive_totals(run: Run, tree: Tree) -> dict[str, Totals]:
    """Add up each span with everything under it, by its id."""
    found: dict[str, Totals] = {}
    is_damaged = lost_something(run)
    for span, _ in reversed(list(tree.walk())):
        below = [found[child.id] for child in tree.children(span)]
        total = add_totals([totals([span]), *below])
        # A lost call may have been under any span but another call.
        if is_damaged and span.kind != "model":
            total = structs.replace(total, cost_complete=False)
        found[span.id] = total
    return found


def finding_costs(story: Story) -> Iterator[FindingCost]:
    """Work out what each finding of each run cost, in order."""
    for run in story:
        if run.findings:
            tree = Tree(run.spans)
            askers = _askers(run.spans)
            for finding in run.findings:
                yield _finding_cost(finding, tree, askers)


def _askers(spans: list[Span]) -> dict[str, Span]:
    """Find the model call that asked for each tool or handoff span, by that span's id."""
    found = {}
    by_call_id = {}
    by_name = {}
    latest = {}
    for span in spans:
        call_id = span.attrs.get(Attr.CALL_ID)
        if span.kind == "model":
            latest[span.parent_id] = span
            for part in parts_in(messages_in(span.output), "tool_call"):
                by_call_id[str(part.get("id") or "")] = span
                by_name[span.parent_id, str(part.get("name"))] = span
        elif call_id and str(call_id) in by_call_id:
            found[span.id] = by_call_id[str(call_id)]
        elif span.kind == "tool" and (span.parent_id, span.name) in by_name:
            found[span.id] = by_name[span.parent_id, span.name]
        elif span.kind == "handoff" and span.parent_id in latest:
            found[span.id] = latest[span.parent_id]
    return found


def _finding_cost(finding: Finding, tree: Tree, askers: dict[str, Span]) -> FindingCost:
    spans = [tree.by_id[each] for each in dict.fromkeys(finding.span_ids) if each in tree.by_id]
    # A tool also wastes the turn of the model that asked for it. A finding that names
    # model calls has said itself what was wasted.
    if any(span.kind == "model" for span in spans):
        askers = {}
    calls = []
    billed: dict[str, Span] = {}
    for span in spans:
        paid = [inner for inner, _ in tree.walk(span) if is_paid_for(inner)]
        if span.id in askers:
            paid.append(askers[span.id])
        billed |= {call.id: call for call in paid}
        name = line(span.model or span.name)
        calls.append(Call(span.id, name, duration(span.duration_ms), _spent(paid)))
    if not billed:
        return FindingCost(calls, "")

    are_calls = all(each.kind == "model" for each in billed.values())
    subject = counted(len(billed), "model call" if are_calls else "paid call")
    if not are_calls and billed.keys() - {span.id for span in spans}:
        subject += " involved"
    elif billed.keys() - {span.id for span in spans}:
        subject += " behind" if any(span.id in askers for span in spans) else " in"
        subject += " it" if len(spans) == 1 else " them"
    if all(call.cost_usd is None for call in billed.values()):
        return FindingCost(calls, f"The cost of the {subject} is unknown.")
    return FindingCost(calls, f"The {subject} cost {_spent(list(billed.values()))}.")


def _spent(calls: list[Span]) -> str:
    if not calls:
        return ""
    total = totals(calls)
    return money(total.cost_usd, total.cost_complete)

"""A run on a terminal."""

import sys
from collections.abc import Iterator

from spanloom._reports.account import account
from spanloom._reports.costs import inclusive_totals
from spanloom._reports.finding_costs import finding_costs
from spanloom._reports.formatting import counted, duration, money, price_note, tokens
from spanloom._reports.notes import run_notes, score_text, span_notes, story_note
from spanloom._reports.outcome import Cause, cause_of
from spanloom._reports.previews import error_text
from spanloom._reports.stories import Story
from spanloom._runs.dialogue import as_text
from spanloom._runs.tree import Tree
from spanloom._schema.run import Run
from spanloom._schema.span import Error, Span
from spanloom._terminal import (
    Text,
    local_time,
    one_line,
    print_fitted,
    print_labelled,
    print_line,
    print_wrapped,
    status_text,
)

_KIND_STYLES = {"agent": "magenta", "handoff": "magenta", "model": "blue", "tool": "cyan"}
_TRACEBACK_LINES = 12
_DEEPEST_INDENT = 20
_NARROWEST_TREE = 50
_MOST_FINDINGS = 8
_MOST_SCORES = 10
_MOST_ACCOUNT_LINES = 20


def print_run(run: Run, full: bool = False, earlier: Story = ()) -> None:
    tree = Tree(run.spans)
    _print_heading(run)
    print_wrapped(story_note([*earlier, run]) if earlier else "", "dim")
    if run.status != "paused" and (cause := cause_of(run, tree)):
        _print_cause(cause, run.status, full)
    _print_findings(run, full)
    _print_account([*earlier, run], full)
    _print_scores(run, full)
    print()
    columns = ["~span", ">time", ">tokens in", ">out", ">cost"]
    print_fitted(columns, _rows(run, tree), [">out", ">tokens in"], _NARROWEST_TREE)
    if notes := [*run_notes(run), *filter(None, [price_note(run.price_sources)])]:
        print()
        print_wrapped("\n".join(one_line(note, 1000) for note in notes), "dim")
    if full:
        _print_transcript(tree)


def _print_heading(run: Run) -> None:
    cells = [duration(run.duration_ms)]
    if any(span.kind == "model" for span in run.spans):
        cells += [f"tokens {tokens(run.usage)}", f"cost {money(run.cost_usd, run.cost_complete)}"]
    if run.status == "ok" and run.error_count:
        cells.append(f"recovered from {counted(run.error_count, 'error')}")
    heading = Text(one_line(run.name), "bold").append("  ").append(status_text(run.status))
    print_wrapped(heading.append("  ".join(["", *filter(None, cells)])))
    facts = [f"run {run.id}", local_time(run.started_at), f"project {run.project}"]
    facts += [f"user {run.user_id}"] if run.user_id else []
    facts += [f"session {run.session_id}"] if run.session_id else []
    facts += [f"resumes {run.resumes[:8]}"] if run.resumes else []
    facts += [f"tags {as_text(run.tags)}"] if run.tags else []
    facts += [f"metadata {as_text(run.metadata)}"] if run.metadata else []
    print_wrapped(one_line(", ".join(facts), 1000), "dim")


def _print_cause(cause: Cause, status: str, full: bool) -> None:
    path = f" ({' > '.join(cause.path)})" if len(cause.path) > 1 else ""
    print()
    print_wrapped(one_line(cause.place + path), "bold")
    print_wrapped(one_line(cause.error, 1000), "red" if status == "error" else "yellow")
    lines = (cause.traceback or "").splitlines()
    if len(lines) > _TRACEBACK_LINES and not full:
        lines = ["Traceback, last lines (--full shows all):", *lines[-_TRACEBACK_LINES:]]
    print_line("\n".join(f"  {line if full else line[:300]}" for line in lines), "dim")
    print()


def _print_account(story: Story, full: bool) -> None:
    lines = [each for each in account(story) if each.label != "Cause"]
    half = _MOST_ACCOUNT_LINES // 2
    for place, each in enumerate(lines):
        if full or place < half or place >= len(lines) - half:
            said = each.said if full else one_line(each.said, 1000 if each.place else 300)
            print_labelled(each.label, said, "yellow" if each.label == "Pause" else "")
        elif place == half:
            more = counted(len(lines) - 2 * half, "more line")
            print_labelled("", f"({more}; --full shows all)", "dim")


def _print_scores(run: Run, full: bool) -> None:
    shown = run.scores if full else run.scores[-_MOST_SCORES:]
    if more := len(run.scores) - len(shown):
        print_line(f"Score     {counted(more, 'earlier score')}; --full shows all.", "dim")
    for said in (score_text(each, run) for each in shown):
        print_labelled("Score", said if full else one_line(said, 300))


def _print_findings(run: Run, full: bool) -> None:
    findings = run.findings
    shown = findings if full else findings[:_MOST_FINDINGS]
    for finding, spent in zip(shown, finding_costs([run]), strict=False):
        said = Text(one_line(finding.kind), "bold yellow").append(": ")
        print_wrapped(said.append(one_line(finding.message, 1000)))
        print_wrapped(spent.total or "", indent=2)
        for call in spent.calls if full else ():
            facts = call.span_id, call.name, call.time, call.cost
            print_wrapped("  ".join(map(one_line, filter(None, facts))), "dim", indent=4)
        print_wrapped(one_line(finding.advice or "", 1000), "dim", indent=2)
    if more := len(findings) - len(shown):
        print_line(f"And {counted(more, 'more finding')}; --full shows all.", "dim")
    if shown:
        print()


def _rows(run: Run, tree: Tree) -> Iterator[list[str | Text]]:
    inclusive = inclusive_totals(run, tree)
    guides: list[str] = []
    is_unicode = (sys.stdout.encoding or "utf-8").lower().startswith("utf")
    last, fork, line = ("└─ ", "├─ ", "│  ") if is_unicode else ("`- ", "|- ", "|  ")
    for span, depth in tree.walk():
        is_last = span.parent_id is None or tree.children(tree.by_id[span.parent_id])[-1] is span
        del guides[depth:]
        prefix = "".join(guides[1:][-_DEEPEST_INDENT:]) + (last if is_last else fork) * bool(depth)
        guides.append("   " if is_last else line)
        total = inclusive[span.id]
        cells = ["", "", ""]
        if total.calls:
            counts = (total.usage.input_tokens, total.usage.output_tokens) if total.usage else ()
            cells = [f"{count:,}" for count in counts] or ["?", "?"]
            cells.append(money(total.cost_usd, total.cost_complete))
        style = "" if span.kind == "model" else "dim"
        yield [
            Text(prefix, "dim").append(_label(span)),
            duration(span.duration_ms),
            *(Text(cell, style) for cell in cells),
        ]
        within = tree.children(span)
        if (
            span.status == "error"
            and span.error
            and not any(_is_same(c.error, span.error) for c in within)
        ):
            below = "".join(guides[1:][-_DEEPEST_INDENT - 1 :]) + (line if within else "   ")
            yield [Text(below, "dim").append(one_line(error_text(span.error)), "red")]


def _is_same(inner: Error | None, outer: Error) -> bool:
    """An error is told where it was raised, and not at each span that it passed through."""
    return inner is not None and (inner.type, inner.message) == (outer.type, outer.message)


def _label(span: Span) -> Text:
    label = Text(one_line(span.kind), _KIND_STYLES.get(span.kind, "dim")).append(" ")
    label.append(one_line(span.model or span.name))
    if notes := span_notes(span):
        label.append(f" ({one_line(', '.join(notes))})", "dim")
    if span.status != "ok":
        label.append(" ").append(status_text(span.status))
    return label


def _print_transcript(tree: Tree) -> None:
    from spanloom._reports.transcript import transcript

    speaker = None
    for each in transcript(tree):
        if each.span is not speaker:
            speaker = each.span
            above = list(tree.ancestors(speaker))
            owner = next((s for kind in ("agent", "node") for s in above if s.kind == kind), None)
            where = f"  in {owner.kind} {one_line(owner.name)}" if owner else ""
            print()
            print_wrapped(_label(speaker).append(where, "dim"))
        print_labelled(each.label, each.text, "dim" if each.is_detail else "", indent=2)

"""A run as Markdown, for a ticket or a model. All text from the trace stands in code spans."""

import re
from collections.abc import Iterator
from datetime import UTC

from spanloom._reports.account import account
from spanloom._reports.costs import cost_rows, inclusive_totals
from spanloom._reports.finding_costs import finding_costs
from spanloom._reports.formats import counted, duration, money, price_note, tokens
from spanloom._reports.notes import run_notes, score_text, span_notes, story_note
from spanloom._reports.outcome import Cause, cause_of
from spanloom._reports.previews import error_text, line, preview
from spanloom._reports.stories import Story
from spanloom._reports.transcript import transcript
from spanloom._runs.tree import Tree
from spanloom._schema.run import Run
from spanloom._schema.span import Span
from spanloom._values.limits import cut

_LONGEST_TEXT = 2000
_MOST_STEPS = 200
_TRACEBACK_LINES = 20
_DEEPEST_INDENT = 20


def markdown(run: Run, full: bool = False, earlier: Story = ()) -> str:
    """Unless `full`, long texts and long runs are cut short, and say so.

    `earlier` holds the paused runs that this one resumes.
    """
    tree = Tree(run.spans)
    blocks = [f"# {code(run.name)}: {code(run.status)}", "\n".join(_facts(run, earlier))]
    if run.status != "paused" and (cause := cause_of(run, tree)):
        blocks += _cause(cause, full)
    if run.findings:
        found = (
            f"{each.kind}: {each.message} {spent.total} {each.advice}"
            for each, spent in zip(run.findings, finding_costs([run]), strict=True)
        )
        blocks += ["## Findings", fenced("\n".join(line(each, 1000) for each in found))]
    for each in account([*earlier, run]):
        if each.label != "Cause":
            blocks += [
                f"## {each.label}",
                fenced(each.said if full else cut(each.said, _LONGEST_TEXT)),
            ]
    if run.scores:
        said = (line(score_text(each, run), _LONGEST_TEXT) for each in run.scores)
        blocks += ["## Scores", fenced("\n".join(said))]
    blocks += ["## Steps", fenced("\n".join(_steps(run, tree, full)))]
    if full and (spoken := "\n".join(_conversation(tree))):
        blocks += ["## Conversation", fenced(spoken)]
    blocks += _costs(run)
    if notes := [*run_notes(run), *filter(None, [price_note(run.price_sources)])]:
        blocks += ["## Notes", fenced("\n".join(line(note, 1000) for note in notes))]
    return "\n\n".join(blocks)


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    text = line(text, 300)
    ticks, padding = _ticks(text, 1), " " if "`" in text or not text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def fenced(text: str) -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}text\n{text}\n{ticks}"


def _facts(run: Run, earlier: Story) -> Iterator[str]:
    yield f"- Run: {code(run.id)}, in project {code(run.project)}"
    if run.resumes:
        yield f"- Resumes: {code(run.resumes)}"
    yield f"- Started: {run.started_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    if run.duration_ms is not None:
        yield f"- Time: {duration(run.duration_ms)}"
    if any(span.kind == "model" for span in run.spans):
        yield f"- Tokens: {tokens(run.usage)}"
        yield f"- Cost: {money(run.cost_usd, run.cost_complete)}"
    if earlier:
        yield f"- {story_note([*earlier, run])}"
    if run.status == "ok" and run.error_count:
        yield f"- Recovered from {counted(run.error_count, 'error')}"


def _cause(cause: Cause, full: bool) -> list[str]:
    lines = [line(f"{cause.place} ({' > '.join(cause.path)})", 1000), cause.error]
    said = "\n".join(each if full else cut(each, _LONGEST_TEXT) for each in lines if each)
    blocks = ["## Cause", fenced(said)]
    if cause.traceback:
        trace = cause.traceback.splitlines()
        if not full:
            gone = max(len(trace) - _TRACEBACK_LINES, 0)
            trace = [f"<cut: {gone} earlier lines>"] * bool(gone) + trace[gone:]
            trace = [cut(each, 300) for each in trace]
        blocks.append(fenced("\n".join(trace)))
    return blocks


def _steps(run: Run, tree: Tree, full: bool) -> Iterator[str]:
    inclusive = inclusive_totals(run, tree)
    for shown, (span, depth) in enumerate(tree.walk()):
        if shown == _MOST_STEPS and not full:
            yield f"<cut: {len(tree.by_id) - shown} more spans; --full shows all>"
            return
        indent, total = "  " * min(depth, _DEEPEST_INDENT), inclusive[span.id]
        facts = [*span_notes(span), span.status * (span.status != "ok"), duration(span.duration_ms)]
        if total.calls:
            facts += [f"tokens {tokens(total.usage)}"] if span.kind == "model" else []
            facts.append(f"cost {money(total.cost_usd, total.cost_complete)}")
        name = f"{span.kind} {span.model or span.name}"
        yield indent + line(f"{name} ({'; '.join(filter(None, facts))})", 400)
        yield from (f"{indent}  {label}: {text}" for label, text in _values(span, full) if text)


def _values(span: Span, full: bool) -> Iterator[tuple[str, str]]:
    for label, value in ("input", span.input), ("output", span.output):
        is_telling = span.kind in ("tool", "retriever") or (span.kind, label) == ("model", "output")
        if is_telling and not full:
            yield label, preview(value, 200)
    yield "error", line(error_text(span.error), 300)


def _conversation(tree: Tree) -> Iterator[str]:
    speaker = None
    for span, label, text, _ in transcript(tree):
        if span is not speaker:
            yield line(f"{span.kind} {span.model or span.name}")
        speaker = span
        yield f"  {label and f'{line(label)}: '}" + text.replace("\n", "\n    ")


def _costs(run: Run) -> list[str]:
    if not (rows := cost_rows([run], "model")):
        return []
    table = ["| model | calls | tokens | cost |", "|---|--:|--:|--:|"]
    for row in rows:
        # A bar would end the cell even inside a code span, and so would one after a backslash.
        name = code(row.key).replace("|", "\u00a6") if row.key else "(not named)"
        cost = money(row.cost_usd, row.cost_complete)
        table.append(f"| {name} | {row.calls:,} | {tokens(row.usage)} | {cost} |")
    return ["## Cost", "\n".join(table)]

"""A run as Markdown and as a Mermaid diagram, for a ticket or a model.

Text from the trace stays text: it stands in code spans, or is escaped.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC

from spanloom._reports.account import Cause, account, cause_of
from spanloom._reports.costs import cost_rows, finding_costs, inclusive_totals
from spanloom._reports.formats import counted, duration, money, tokens
from spanloom._reports.lanes import Arrow, Lanes
from spanloom._reports.notes import footnotes, score_text, span_notes, story_note
from spanloom._reports.previews import error_text, line, preview
from spanloom._reports.stories import Story
from spanloom._reports.transcript import transcript
from spanloom._runs.totals import Totals, totals
from spanloom._runs.tree import Tree
from spanloom._schema.run import Run
from spanloom._schema.span import Span
from spanloom._values.limits import cut

_LONGEST_TEXT = 2000
_MOST_STEPS = 200
_TRACEBACK_LINES = 20
_DEEPEST_INDENT = 20
# Everything else might mean something to Mermaid, or to the HTML or Markdown around it.
_NOT_PLAIN = re.compile(r"[^\w ,.?!'()/=+·…\u00d7-]")
_LABEL_LENGTH = 80


def markdown(run: Run, full: bool = False, earlier: Story = ()) -> str:
    """Write a run as Markdown. Unless `full`, long texts and long runs are cut short, and say so.

    `earlier` holds the paused runs that this one resumes.
    """
    tree = Tree(run.spans)
    blocks = [f"# {code(run.name)}: {code(run.status)}", "\n".join(_facts(run, earlier))]
    cause = cause_of(run, tree)
    if cause:
        blocks += _cause(cause, full)
    blocks += _section("Findings", _findings(run))
    for each in account([*earlier, run]):
        if each.label != "Cause":
            blocks += _section(each.label, [_text(each.said, full)])
    blocks += _section("Scores", [line(score_text(s, run), _LONGEST_TEXT) for s in run.scores])
    blocks += _section("Steps", _steps(run, tree, full))
    if full:
        blocks += _section("Conversation", _conversation(tree))
    blocks += _costs(run)
    blocks += _section("Notes", [line(note, 1000) for note in footnotes(run)])
    return "\n\n".join(blocks)


def code(text: str) -> str:
    """Put text on one line in a code span, which nothing in the text can end."""
    text = line(text, 300)
    ticks = _ticks(text, 1)
    padding = " " if "`" in text or not text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def _fenced(lines: list[str]) -> str:
    text = "\n".join(lines)
    ticks = _ticks(text, 3)
    return f"{ticks}text\n{text}\n{ticks}"


def _ticks(text: str, fewest: int) -> str:
    """Return more backticks than stand in a row anywhere in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(longest + 1, fewest)


def _section(title: str, lines: Iterable[str]) -> list[str]:
    """Return a heading and a block of text, or nothing if there are no lines."""
    lines = list(lines)
    if not lines:
        return []
    return [f"## {title}", _fenced(lines)]


def _text(text: str, full: bool) -> str:
    return text if full else cut(text, _LONGEST_TEXT)


def _facts(run: Run, earlier: Story) -> Iterator[str]:
    yield f"- Run: {code(run.id)}, in project {code(run.project)}"
    if run.resumes:
        yield f"- Resumes: {code(run.resumes)}"
    yield f"- Started: {run.started_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    if run.duration_ms is not None:
        yield f"- Time: {duration(run.duration_ms)}"
    if any(span.kind == "model" for span in run.spans):
        yield f"- Tokens: {tokens(run.usage)}"
    if totals(run.spans).has_spent:
        yield f"- Cost: {money(run.cost_usd, run.cost_complete)}"
    if earlier:
        yield f"- {story_note([*earlier, run])}"
    if run.status == "ok" and run.error_count:
        yield f"- Recovered from {counted(run.error_count, 'error')}"


def _cause(cause: Cause, full: bool) -> list[str]:
    lines = [line(f"{cause.place} ({' > '.join(cause.path)})", 1000)]
    if cause.error:
        lines.append(_text(cause.error, full))
    blocks = _section("Cause", lines)
    if cause.traceback:
        trace = cause.traceback.splitlines()
        if not full:
            left_out = len(trace) - _TRACEBACK_LINES
            trace = [cut(each, 300) for each in trace[-_TRACEBACK_LINES:]]
            if left_out > 0:
                trace.insert(0, f"<cut: {left_out} earlier lines>")
        blocks.append(_fenced(trace))
    return blocks


def _findings(run: Run) -> Iterator[str]:
    for finding, spent in zip(run.findings, finding_costs([run]), strict=True):
        yield line(f"{finding.kind}: {finding.message} {spent.total} {finding.advice}", 1000)


def _steps(run: Run, tree: Tree, full: bool) -> Iterator[str]:
    inclusive = inclusive_totals(run, tree)
    for shown, (span, depth) in enumerate(tree.walk()):
        if shown == _MOST_STEPS and not full:
            yield f"<cut: {len(tree.by_id) - shown} more spans; --full shows all>"
            return
        indent = "  " * min(depth, _DEEPEST_INDENT)
        yield indent + _step(span, inclusive[span.id])
        for label, text in _values(span, full):
            if text:
                yield f"{indent}  {label}: {text}"


def _step(span: Span, total: Totals) -> str:
    facts = span_notes(span)
    if span.status != "ok":
        facts.append(span.status)
    facts.append(duration(span.duration_ms))
    if total.has_spent:
        if span.kind == "model":
            facts.append(f"tokens {tokens(total.usage)}")
        facts.append(f"cost {money(total.cost_usd, total.cost_complete)}")
    return line(f"{span.kind} {span.model or span.name} ({'; '.join(filter(None, facts))})", 400)


def _values(span: Span, full: bool) -> Iterator[tuple[str, str]]:
    """Give the values that tell most about a step. With `full`, the conversation has them."""
    if not full and span.kind in ("tool", "retriever"):
        yield "input", preview(span.input, 200)
    if not full and span.kind in ("tool", "retriever", "model"):
        yield "output", preview(span.output, 200)
    yield "error", line(error_text(span.error), 300)


def _conversation(tree: Tree) -> Iterator[str]:
    speaker = None
    for entry in transcript(tree):
        if entry.span is not speaker:
            speaker = entry.span
            yield line(f"{speaker.kind} {speaker.model or speaker.name}")
        label = f"{line(entry.label)}: " if entry.label else ""
        yield f"  {label}" + entry.text.replace("\n", "\n    ")


def _costs(run: Run) -> list[str]:
    rows = cost_rows([run], "model")
    if not rows:
        return []
    table = ["| model | calls | tokens | cost |", "|---|--:|--:|--:|"]
    for row in rows:
        # A bar would end the cell even inside a code span, and so would one after a backslash.
        name = code(str(row.key)).replace("|", "\u00a6") if row.key else "(not named)"
        if not row.calls:
            name = "(no model)"
        cost = money(row.cost_usd, row.cost_complete)
        table.append(f"| {name} | {row.calls:,} | {tokens(row.usage)} | {cost} |")
    return ["## Cost", "\n".join(table)]


def mermaid(lanes: Lanes) -> str:
    """Write the lanes as a Mermaid sequence diagram."""
    lines = ["sequenceDiagram"]
    for place, lifeline in enumerate(lanes.lifelines):
        keyword = "actor" if lifeline.kind == "user" else "participant"
        lines.append(f"{keyword} p{place} as {_for_mermaid(lifeline.name)}")
    lines += map(_statement, lanes.arrows)
    return "\n    ".join(lines)


def _statement(arrow: Arrow) -> str:
    text = arrow.label
    if arrow.detail:
        text += f" · {arrow.detail}"
    text = line(text, _LABEL_LENGTH)
    if arrow.metrics:
        text += f" ({line(arrow.metrics)})"
    text = _for_mermaid(text)

    if arrow.source == arrow.target:
        return f"Note over p{arrow.source}: {text}"
    if arrow.kind == "error":
        shaft = "--x"
    elif arrow.returns:
        shaft = "-->>"
    else:
        shaft = "->>"
    return f"p{arrow.source}{shaft}p{arrow.target}: {text}"


def _for_mermaid(text: str) -> str:
    return _NOT_PLAIN.sub(lambda found: f"#{ord(found[0])};", text) or "#32;"

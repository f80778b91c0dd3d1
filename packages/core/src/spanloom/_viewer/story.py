"""All that the viewer draws for one story, and for the diff of two."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from spanloom._reports.account import Line, account
from spanloom._reports.context import PromptSize, prompt_sizes
from spanloom._reports.costs import Call, add_totals, cost_rows, finding_costs
from spanloom._reports.diff.alignment import sides
from spanloom._reports.diff.comparison import compare
from spanloom._reports.diff.description import DiffRow, row_of, summary_lines
from spanloom._reports.diff.folds import Fold, folds
from spanloom._reports.formats import counted, duration, money, price_note
from spanloom._reports.graphs import Graph, graphs
from spanloom._reports.lanes import Lanes, lanes
from spanloom._reports.notes import run_notes
from spanloom._reports.previews import line, preview
from spanloom._reports.stories import Clock, Story, total_ms
from spanloom._runs.dialogue import as_text
from spanloom._runs.order import time_so_far
from spanloom._runs.totals import Totals
from spanloom._schema.queries import CostRow
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.span import Usage
from spanloom._schema.values import PATTERNS
from spanloom._stores.texts import Packer
from spanloom._viewer.spans import SpanRow, span_rows

_GROUPINGS = ("node", "agent", "model")


class Headline(Struct, frozen=True, kw_only=True):
    """A story in the run list. It has the status of its last run, and the figures of all."""

    run_ids: list[str]
    name: str
    project: str
    session_id: str | None
    status: str
    started_at: datetime
    question: str
    time_ms: float | None
    time: str
    usage: Usage | None
    cost_usd: float | None
    cost: str
    partial: bool


class Trial(Struct, frozen=True):
    """The experiment and the case for which a run was made."""

    experiment: str
    case: str


class Chapter(Struct, frozen=True, kw_only=True):
    """One run of a story."""

    session_id: str | None
    """Whole, unlike the headline's."""
    run_id: str
    root_id: str
    user_id: str | None
    tags: str | None
    metadata: str | None
    release: str | None
    trial: Trial | None


class FindingView(Struct, frozen=True):
    kind: str
    message: str
    advice: str
    total: str
    calls: list[Call]


class CostLine(Struct, frozen=True):
    row: CostRow
    cost: str
    p50: str
    p95: str


class ScoreRow(Struct, frozen=True, kw_only=True):
    run_id: str
    name: str
    value: str
    comment: str | None
    span_id: str | None
    at: datetime
    is_replaced: bool
    """By a later one of its name, on the same run or span."""


class Markers(Struct, frozen=True):
    """The patterns of what stands for masked text, and for text that was cut."""

    masked: str
    cut: str


class StoryView(Struct, frozen=True, kw_only=True):
    headline: Headline
    chapters: list[Chapter]
    account: list[Line]
    findings: list[FindingView]
    calls: int
    error_count: int
    length_ms: float
    spans: list[SpanRow]
    lanes: Lanes
    graphs: list[Graph]
    costs: dict[str, list[CostLine]]
    prompt_sizes: list[PromptSize]
    scores: list[ScoreRow]
    notes: list[str]
    prices: str
    has_content: bool
    markers: Markers
    media: dict[str, str]
    pool: dict[str, str]
    """Messages and long texts by hash, as the stores keep them, each as JSON."""


class Outcome(Struct, frozen=True, kw_only=True):
    """What one side of a diff was asked, and how it ended."""

    question: str | None
    ending: Line | None
    """Its last answer, or why it has none."""
    release: str | None
    scores: list[ScoreRow]


class DiffView(Struct, frozen=True, kw_only=True):
    old: Headline
    new: Headline
    outcomes: tuple[Outcome, Outcome]
    summary: list[tuple[str, str]]
    first: int | None
    """The row of the first difference."""
    rows: list[DiffRow]
    folds: list[Fold]


def story_view(story: Story, has_content: bool = True, now: datetime | None = None) -> StoryView:
    """Work out all that a story's page shows. With `now`, what still runs is shown up to then."""
    clock = Clock(story, now)
    packer = Packer()
    spans = list(span_rows(story, clock, packer))
    return StoryView(
        headline=headline(story, now),
        chapters=list(map(_chapter, story)),
        account=account(story),
        findings=finding_views(story, has_content),
        calls=sum(span.kind == "model" for span in spans),
        error_count=sum(run.error_count for run in story),
        length_ms=clock.length,
        spans=spans,
        lanes=lanes(story),
        graphs=graphs(story),
        costs={by: list(map(_cost_line, cost_rows(story, by))) for by in _GROUPINGS},
        prompt_sizes=prompt_sizes(story),
        scores=[row for run in story for row in _score_rows(run)],
        notes=_notes(story),
        prices=price_note(source for run in story for source in run.price_sources),
        has_content=has_content,
        markers=Markers(**PATTERNS),
        media={name: data for run in story for name, data in run.media.items()},
        pool={text_id: text.decode() for text_id, text in packer.take_new().items()},
    )


def diff_view(old: Run, new: Run, related: Sequence[Run] = ()) -> DiffView:
    """Work out a diff's page. `related` holds the other runs of the two runs' stories."""
    diff = compare(old, new, related)
    old_story, new_story = sides(old, new, related)
    parting = diff.summary.first_difference
    rows = list(map(row_of, diff.steps))
    return DiffView(
        old=headline(old_story),
        new=headline(new_story),
        outcomes=(_outcome(old_story), _outcome(new_story)),
        summary=summary_lines(diff),
        first=parting.step if parting else None,
        rows=rows,
        folds=folds(rows),
    )


def _outcome(story: Story) -> Outcome:
    lines = account(story)
    questions = [each.text for each in lines if each.label == "Question"]
    has_ending = bool(lines) and lines[-1].label in ("Answer", "Cause", "Pause")
    scores = (row for run in story for row in _score_rows(run))
    return Outcome(
        question=questions[-1] if questions else None,
        ending=lines[-1] if has_ending else None,
        release=story[-1].release,
        scores=[row for row in scores if not (row.is_replaced or row.span_id)],
    )


def headline(story: Sequence[RunSummary], now: datetime | None = None) -> Headline:
    first = story[0]
    total = add_totals(map(_totals, story))
    time_ms = total_ms(time_so_far(run, now) for run in story)
    return Headline(
        run_ids=[run.id for run in story],
        name=line(first.name),
        project=first.project,
        session_id=first.session_id and line(first.session_id),
        status=story[-1].status,
        started_at=first.started_at,
        question=preview(first.question, 200),
        time_ms=time_ms,
        time=duration(time_ms),
        usage=total.usage,
        cost_usd=total.cost_usd,
        cost=money(total.cost_usd),
        partial=total.cost_usd is not None and not all(run.cost_complete for run in story),
    )


def _totals(run: RunSummary) -> Totals:
    """Make totals to add up. A summary does not count its calls, so any number counts as one."""
    has_calls = run.usage != Usage()
    return Totals(int(has_calls), run.usage, run.cost_usd, run.cost_complete)


def _chapter(run: Run) -> Chapter:
    return Chapter(
        session_id=run.session_id,
        run_id=run.id,
        root_id=run.spans[0].id,
        user_id=run.user_id,
        tags=None if run.tags is None else as_text(run.tags),
        metadata=as_text(run.metadata) if run.metadata else None,
        release=run.release,
        trial=_trial(run),
    )


def _trial(run: Run) -> Trial | None:
    if "experiment" not in run.metadata or "case" not in run.metadata:
        return None
    return Trial(as_text(run.metadata["experiment"]), as_text(run.metadata["case"]))


def finding_views(story: Story, has_content: bool) -> list[FindingView]:
    """List a story's findings. Their own words may quote content, and are left out with it."""
    findings = (finding for run in story for finding in run.findings)
    return [
        FindingView(
            kind=finding.kind,
            message=finding.message if has_content else _subjects(spent.calls),
            advice=finding.advice if has_content else "",
            total=spent.total,
            calls=spent.calls,
        )
        for finding, spent in zip(findings, finding_costs(story), strict=True)
    ]


def _subjects(calls: list[Call]) -> str:
    """Name the tools or models that a finding is about, and count them."""
    counts = Counter(call.name for call in calls)
    return " ".join(f"{name}: {counted(count, 'time')}." for name, count in counts.items())


def _cost_line(row: CostRow) -> CostLine:
    cost = money(row.cost_usd, row.cost_complete)
    return CostLine(row, cost, duration(row.p50_ms), duration(row.p95_ms))


def _score_rows(run: Run) -> list[ScoreRow]:
    latest = {(score.name, score.span_id): score for score in run.scores}
    return [
        ScoreRow(
            run_id=run.id,
            name=score.name,
            value=as_text(score.value),
            comment=score.comment,
            span_id=score.span_id,
            at=score.at,
            is_replaced=latest[score.name, score.span_id] is not score,
        )
        for score in run.scores
    ]


def _notes(story: Story) -> list[str]:
    notes = []
    if story[0].resumes:
        notes.append(f"This run resumes run {story[0].resumes[:8]}, which is not shown here.")
    notes += dict.fromkeys(note for run in story for note in run_notes(run))
    return notes

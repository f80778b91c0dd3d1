"""All that the viewer draws for one story. `viewer/src/data/types.ts` mirrors these types."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from spanloom._reports.account import Line, account
from spanloom._reports.context import PromptSize, prompt_sizes
from spanloom._reports.costs import add_totals, cost_rows
from spanloom._reports.finding_costs import Call, finding_costs
from spanloom._reports.formats import duration, money, price_note
from spanloom._reports.graphs import Graph, graphs
from spanloom._reports.lanes import Lanes, lanes
from spanloom._reports.notes import run_notes
from spanloom._reports.previews import line, preview
from spanloom._reports.stories import Clock, Story, ms_between
from spanloom._runs.dialogue import as_text
from spanloom._runs.totals import Totals
from spanloom._schema.markers import PATTERNS
from spanloom._schema.queries import CostRow
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.span import Usage
from spanloom._stores.pooling import Packer
from spanloom._viewer.score_rows import ScoreRow, score_rows
from spanloom._viewer.span_rows import SpanRow, span_rows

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


class Chapter(Struct, frozen=True, kw_only=True):
    """One run of a story."""

    session_id: str | None
    """Whole, unlike the headline's."""
    run_id: str
    root_id: str
    user_id: str | None
    tags: str | None
    metadata: str | None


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
    markers: dict[str, str]
    media: dict[str, str]
    pool: dict[str, str]
    """Messages and long texts by hash, as the stores keep them, each as JSON."""


def _totals(run: RunSummary) -> Totals:
    """For adding up, it only matters whether there were calls."""
    has_calls = run.usage != Usage() or run.cost_usd != 0
    return Totals(int(has_calls), run.usage, run.cost_usd, run.cost_complete)


def _time_ms(run: RunSummary, now: datetime | None) -> float | None:
    is_ticking = now and run.status == "running"
    return max(ms_between(run.started_at, now), 0) if now and is_ticking else run.duration_ms


def headline(story: Sequence[RunSummary], now: datetime | None = None) -> Headline:
    total = add_totals(map(_totals, story))
    times = [ms for run in story if (ms := _time_ms(run, now)) is not None]
    time_ms = sum(times) if len(times) == len(story) else None
    return Headline(
        run_ids=[run.id for run in story],
        name=line(story[0].name),
        project=story[0].project,
        session_id=story[0].session_id and line(story[0].session_id),
        status=story[-1].status,
        started_at=story[0].started_at,
        question=preview(story[0].question, 200),
        time_ms=time_ms,
        time=duration(time_ms),
        usage=total.usage,
        cost_usd=total.cost_usd,
        cost=money(total.cost_usd),
        partial=total.cost_usd is not None and not all(run.cost_complete for run in story),
    )


def story_view(story: Story, has_content: bool = True, now: datetime | None = None) -> StoryView:
    """With `now`, what is still running is shown up to that moment."""
    clock, packer = Clock(story, now), Packer()
    spans = list(span_rows(story, clock, packer))
    notes = list(dict.fromkeys(note for run in story for note in run_notes(run)))
    if story[0].resumes:
        notes.insert(0, f"This run resumes run {story[0].resumes[:8]}, which is not shown here.")
    return StoryView(
        headline=headline(story, now),
        chapters=list(map(_chapter, story)),
        account=account(story),
        findings=_findings(story),
        calls=sum(span.kind == "model" for span in spans),
        error_count=sum(run.error_count for run in story),
        length_ms=clock.length,
        spans=spans,
        lanes=lanes(story),
        graphs=graphs(story),
        costs={by: list(map(_cost_line, cost_rows(story, by))) for by in _GROUPINGS},
        prompt_sizes=prompt_sizes(story),
        scores=score_rows(story),
        notes=notes,
        prices=price_note(source for run in story for source in run.price_sources),
        has_content=has_content,
        markers=PATTERNS,
        media={name: data for run in story for name, data in run.media.items()},
        pool={text_id: text.decode() for text_id, text in packer.take_new().items()},
    )


def _chapter(run: Run) -> Chapter:
    return Chapter(
        session_id=run.session_id,
        run_id=run.id,
        root_id=run.spans[0].id,
        user_id=run.user_id,
        tags=None if run.tags is None else as_text(run.tags),
        metadata=as_text(run.metadata) if run.metadata else None,
    )


def _findings(story: Story) -> list[FindingView]:
    found = (finding for run in story for finding in run.findings)
    return [
        FindingView(each.kind, each.message, each.advice, spent.total, spent.calls)
        for each, spent in zip(found, finding_costs(story), strict=True)
    ]


def _cost_line(row: CostRow) -> CostLine:
    cost = money(row.cost_usd, row.cost_complete)
    return CostLine(row, cost, duration(row.p50_ms), duration(row.p95_ms))

"""A story is a run together with the runs that resume it, in the order in which they began."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import TypeVar

from spanloom._schema.run import Run, RunSummary
from spanloom._schema.span import Span

Story = Sequence[Run]
ABSENT = "(absent)"
"""As `resumes`: the run resumes one whose id is not known."""
_AnyRun = TypeVar("_AnyRun", bound=RunSummary)


def stories(runs: Iterable[_AnyRun]) -> list[list[_AnyRun]]:
    """Gather runs into stories, newest first. A run begins one unless what it resumes is given."""
    distinct = {run.id: run for run in runs}
    found: list[list[_AnyRun]] = []
    story_of: dict[str | None, list[_AnyRun]] = {}
    for run in sorted(distinct.values(), key=lambda run: run.started_at):
        story = story_of.get(run.resumes)
        if story is None:
            story = []
            found.append(story)
        story.append(run)
        story_of[run.id] = story
    return sorted(found, key=lambda story: story[-1].started_at, reverse=True)


def end_of(span: Span) -> datetime:
    """Return when a span ended, or when it began if it has not ended."""
    return span.started_at + timedelta(milliseconds=span.duration_ms or 0)


def ms_between(earlier: datetime, later: datetime) -> float:
    return (later - earlier) / timedelta(milliseconds=1)


def total_ms(times: Iterable[float | None]) -> float | None:
    """Add up the times of a story's runs. The sum is unknown if one of them is."""
    total = 0.0
    for ms in times:
        if ms is None:
            return None
        total += ms
    return total


class Clock:
    """Milliseconds since a story began. The waits between its runs are left out."""

    def __init__(self, story: Story, now: datetime | None = None) -> None:
        self.is_live = now is not None
        self._origins: dict[str, tuple[datetime, float]] = {}
        self.ends: dict[str, float] = {}
        """By run id: the last moment at which anything was recorded."""
        self.length = 0.0
        for run in story:
            first = min(span.started_at for span in run.spans)
            self._origins[run.id] = (first, self.length)
            last = max([*map(end_of, run.spans), *(mark.at for mark in run.marks)])
            if now and run.status == "running":
                last = max(last, now)
            self.length = self.read(run, last)
            self.ends[run.id] = self.length

    def read(self, run: Run, moment: datetime) -> float:
        origin, offset = self._origins[run.id]
        return round(offset + max(ms_between(origin, moment), 0), 3)


def busy_ms(spans: Iterable[Span]) -> float | None:
    """Measure the time during which any of the spans ran. None if one has not ended."""
    ordered = sorted(spans, key=lambda span: span.started_at)
    busy = 0.0
    reached = 0.0
    for span in ordered:
        if span.duration_ms is None:
            return None
        start = ms_between(ordered[0].started_at, span.started_at)
        end = start + span.duration_ms
        busy += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return round(busy, 3)

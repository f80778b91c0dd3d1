"""A run as it is read back."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from spanloom._schema.events import Mark
from spanloom._schema.span import Error, Span, Usage

FAILED = "failed"
"""In a query, this status stands for each of `FAILED_STATUSES`."""
FAILED_STATUSES = ("error", "lost")


class Losses(Struct, frozen=True):
    """What was dropped under pressure: whole events, and the content of others."""

    events: int = 0
    contents: int = 0


class Finding(Struct, frozen=True):
    """Something wasteful or wrong in a run. `message` gives the evidence."""

    kind: str
    message: str
    span_ids: list[str]
    advice: str = ""
    """What to try."""


class Score(Struct, frozen=True):
    """A thumb, a number or a label, on a run or on one of its spans."""

    name: str
    value: bool | int | float | str
    comment: str | None
    span_id: str | None
    at: datetime


class RunSummary(Struct, kw_only=True):
    """A run without its spans."""

    id: str
    name: str
    project: str
    session_id: str | None
    resumes: str | None
    status: str
    started_at: datetime
    duration_ms: float | None
    span_count: int
    usage: Usage | None
    cost_usd: float | None
    cost_complete: bool
    price_sources: list[str]
    error: Error | None
    """The root cause of a failed or blocked run."""
    cause_span_id: str | None
    """Where a run that is not `ok` failed, was blocked, paused or was cancelled."""
    error_count: int
    """Errors, recovered ones included. One that passed through several spans counts once."""
    losses: Losses
    tags: Any
    question: str | None
    user_id: str | None = None
    metadata: dict[str, Any] = {}
    scores: list[Score] = []
    """Oldest first."""
    release: str | None = None
    """The version of the app that made the run."""
    content_removed: bool = False
    """Whether `prune --content-only` or `ui --keep-content` has removed its content."""


class Run(RunSummary, kw_only=True):
    """A whole run. `spans` is flat and in start order, with the root first."""

    answer: str | None
    spans: list[Span]
    marks: list[Mark]
    findings: list[Finding] = []
    media: dict[str, str] = {}
    """The media that was kept, in base64, by the `sha256` of its parts."""

    def _repr_html_(self) -> str:
        """Show the run in a notebook, which looks for this method."""
        # The viewer is built on runs, so this is the schema's one import from a layer above.
        from spanloom._viewer.page import notebook_frame

        return notebook_frame(self)

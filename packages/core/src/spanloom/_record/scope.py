"""What spans share: the runs that they belong to, and how they are recorded."""

from datetime import UTC, datetime

from msgspec import Struct

from spanloom._export.records import LiveRun
from spanloom._privacy.policy import Policy
from spanloom._record import destinations, sources
from spanloom._record.context import current_worker, outlived_span
from spanloom._record.options import RunOptions
from spanloom._settings import settings, watchers
from spanloom._values import environment
from spanloom._values.formats import MessageCache
from spanloom._values.snapshot import Snapshot


class Trace:
    """Everything under one top-level span."""

    __slots__ = (
        "clock_offset",
        "ended",
        "first_run_id",
        "is_sampled",
        "messages",
        "muted",
        "worker",
    )

    def __init__(self, muted: bool) -> None:
        self.muted = muted
        self.ended = False
        self.worker = current_worker()
        """The thread and task in which it began."""
        self.first_run_id = sources.new_run_id()
        self.is_sampled = False
        """Whether another process has kept the start of this run."""
        self.messages = MessageCache()
        self.clock_offset = sources.wall_offset()
        """The wall clock is read once, so that setting it cannot reorder a run."""

    def forget_messages(self) -> None:
        """Let go of the conversation. Records that are still to be read keep the old cache."""
        self.messages = MessageCache()

    def time_at(self, steady: float) -> datetime:
        return datetime.fromtimestamp(self.clock_offset + steady, UTC)


class Scope(Struct, frozen=True, eq=False):
    """A span has its parent's, unless it brings options of its own."""

    trace: Trace
    policy: Policy
    runs: tuple[LiveRun, ...] = ()
    applied: tuple[RunOptions, ...] = ()
    has_drawn: bool = False
    """Whether sampling has decided on the default sinks."""

    @property
    def keeps_content(self) -> bool:
        return bool(self.runs) and self.policy.capture_content

    def snapshot(self) -> Snapshot:
        """Return what copies one record's values."""
        # The values may hold a secret that has left the environment when they are masked.
        environment.note()
        return Snapshot(self.trace.messages, bool(self.policy.anonymizers))

    def with_options(self, options: RunOptions, span_id: str, is_top: bool) -> "Scope":
        """Sinks that get nothing yet get a run of their own, with this span as its root."""
        if options in self.applied:
            return self
        policy, runs = self.policy.adding(options.anonymizer), self.runs
        draws = not self.has_drawn and options._wants_default_sinks()
        wanted = options._exporters
        if draws:
            wanted += destinations.draw(self.trace.first_run_id, self.trace.is_sampled)
        if policy.withholds:
            watchers.note_privacy()
        served = {exporter for run in runs for exporter in run.exporters}
        if exporters := tuple([each for each in dict.fromkeys(wanted) if each not in served]):
            run_id = self.trace.first_run_id if is_top and not runs else sources.new_run_id()
            project = runs[0].project if runs else settings.get_project()
            run = LiveRun(run_id, span_id, project, exporters, release=settings.get_release())
            if runs:
                run.anonymizers = runs[-1].anonymizers
                run.session_id, run.user_id = runs[-1].session_id, runs[-1].user_id
            runs += (run,)
        return Scope(self.trace, policy, runs, (*self.applied, options), self.has_drawn or draws)


def new_scope(muted: bool) -> Scope:
    return Scope(Trace(muted or settings.is_disabled()), policy_outside_runs())


def policy_outside_runs() -> Policy:
    """The process's policy. A thread or task that has outlived its run is as private as that run.

    It may be finishing that run's work, and nothing tells this from work for someone else.
    """
    policy = settings.current.policy
    outlived = outlived_span()
    if outlived is None:
        return policy
    earlier = outlived._scope.policy
    for anonymizer in reversed(earlier.anonymizers):
        policy = policy.adding(anonymizer)
    return policy if earlier.capture_content else policy._replace(capture_content=False)

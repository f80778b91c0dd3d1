"""What spans share: their runs, with their labels and sinks, and how they are recorded."""

import functools
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct, structs

from spanloom._export.delivery import exporter_for, wait_until_stored
from spanloom._export.exporter import Exporter
from spanloom._export.records import LiveRun
from spanloom._plugins import adapters
from spanloom._privacy.policy import Anonymizer, Policy
from spanloom._record import sources
from spanloom._record.context import current_worker, is_content_off, outlived_span
from spanloom._safety.guard import guarded, warn_once
from spanloom._schema.sinks import TraceSink
from spanloom._settings import settings, watchers
from spanloom._values import environment
from spanloom._values.formats import MessageCache
from spanloom._values.snapshot import Snapshot, as_name


class RunOptions:
    """Sinks or an anonymizer for one span and all below it.

    `sinks` get the span as a run of its own, even when it is part of a larger one.

    `default_sinks` says when the process-wide sinks get it too. They always do if it is part of
    a run of theirs. With `always_sampled`, any `sample_rate` above 0 keeps the run.
    """

    def __init__(
        self,
        *,
        sinks: Iterable[settings.Target] = (),
        default_sinks: Literal["always", "with-autolog", "never"] = "always",
        anonymizer: Anonymizer | None = None,
        always_sampled: bool = False,
    ) -> None:
        settings.check_anonymizer(anonymizer)
        if anonymizer is not None:
            watchers.keep_private()
        self.anonymizer = anonymizer
        self.always_sampled = always_sampled
        self._exporters = tuple(map(exporter_for, settings.check_sinks(sinks)))
        self._default_sinks = default_sinks
        self._dropped = self._count_drops()

    def flush(self, timeout: float) -> bool:
        """Wait for these `sinks` alone. False too if they dropped anything since the last call."""
        stored = wait_until_stored(timeout, only=self._exporters)
        before = self._dropped
        self._dropped = self._count_drops()
        return stored and self._dropped <= before

    def _count_drops(self) -> int:
        return sum(exporter.queue.losses.total for exporter in self._exporters)

    def _wants_default_sinks(self) -> bool:
        if self._default_sinks == "with-autolog":
            return bool(adapters.enabled)
        return self._default_sinks == "always"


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
    """The runs that a span is in, and its policy. It has its parent's, unless it brings options."""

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
        """Return the scope of a span that brings `options`.

        Sinks that get nothing yet get a run of their own, with this span as its root.
        """
        if options in self.applied:
            return self
        policy = self.policy.adding(options.anonymizer)
        if policy.withholds:
            watchers.note_privacy()
        wanted = options._exporters
        draws = not self.has_drawn and options._wants_default_sinks()
        if draws:
            is_sampled = self.trace.is_sampled or options.always_sampled
            wanted += _draw_exporters(self.trace.first_run_id, is_sampled)
        served = {exporter for run in self.runs for exporter in run.exporters}
        unserved = [each for each in dict.fromkeys(wanted) if each not in served]
        runs = self.runs
        if unserved:
            runs += (self._new_run(span_id, tuple(unserved), is_top),)
        return Scope(self.trace, policy, runs, (*self.applied, options), self.has_drawn or draws)

    def _new_run(self, root_id: str, exporters: tuple[Exporter, ...], is_top: bool) -> LiveRun:
        """Begin a run. Within another, it has that one's project, session and user."""
        release = settings.get_release()
        if not self.runs:
            run_id = self.trace.first_run_id if is_top else sources.new_run_id()
            return LiveRun(run_id, root_id, settings.get_project(), exporters, release=release)
        outer = self.runs[-1]
        return LiveRun(
            sources.new_run_id(),
            root_id,
            outer.project,
            exporters,
            session_id=outer.session_id,
            user_id=outer.user_id,
            release=release,
            anonymizers=outer.anonymizers,
        )


def new_scope(muted: bool) -> Scope:
    """Make the scope of a top-level span."""
    return Scope(Trace(muted or settings.is_disabled()), policy_outside_runs())


def policy_outside_runs() -> Policy:
    """Return the process's policy, made as private as any run that the caller has outlived.

    The caller may be finishing that run's work, and nothing tells this from work for someone else.
    """
    policy = settings.current.policy
    outlived = outlived_span()
    if outlived is None:
        return policy
    earlier = outlived.scope.policy
    for anonymizer in reversed(earlier.anonymizers):
        policy = policy.adding(anonymizer)
    return policy if earlier.capture_content else policy._replace(capture_content=False)


def under_switches(scope: Scope) -> Scope:
    """Return the scope without content, if a framework's content switch is off here."""
    if scope.policy.capture_content and is_content_off():
        return structs.replace(scope, policy=scope.policy._replace(capture_content=False))
    return scope


# The exporters that a run goes to by default

# An exporter lives only while something holds it, and these will be needed again.
_latest: tuple[Exporter, ...] = ()


@functools.cache
def relay() -> Exporter | None:
    """Return the exporter that takes the store's place under `spanloom record`."""
    if watchers.recorder is None:
        return None
    from spanloom._stores.relay import Relay

    return _process_wide([Relay(watchers.recorder.folder)])[0]


def _process_wide(targets: Iterable[TraceSink | str]) -> tuple[Exporter, ...]:
    exporters = tuple(map(exporter_for, targets))
    for exporter in exporters:
        exporter.is_process_wide = True
    return exporters


def _is_kept(run_id: str, is_sampled: bool) -> bool:
    """Whether sampling keeps a run. The luck is in the id, so that processes agree on a run."""
    rate = settings.current.sample_rate
    if rate >= 1:
        return True
    luck = 0 if is_sampled else int(run_id[-13:], 16) / 16**13
    return luck < rate


def _draw_exporters(run_id: str, is_sampled: bool) -> tuple[Exporter, ...]:
    """Return the exporters of a run that starts now, with the luck of sampling."""
    global _latest
    targets: list[TraceSink | str] = [each.store for each in watchers.active]
    if settings.only_watchers_record() or not _is_kept(run_id, is_sampled):
        return tuple(map(exporter_for, targets))
    _latest = _process_wide(settings.default_targets() + targets)
    recorder = relay()
    return _latest if recorder is None else (recorder, *_latest)


def exporters_of_earlier_run() -> tuple[Exporter, ...]:
    """Return where another run may be stored. Neither sampling nor a recording applies."""
    global _latest
    watching = tuple(exporter_for(each.store) for each in watchers.active)
    if settings.only_watchers_record():
        return watching
    store = [watchers.recorder.uri] if watchers.recorder else []
    _latest = _process_wide([*store, *settings.default_targets()])
    return tuple(dict.fromkeys(_latest + watching))


# Labels. Any of a run's spans may give them, and they travel with its root.


def copy_labels(
    scope: Scope, session_id: object, tags: Any, user_id: object, metadata: Any
) -> tuple[dict[str, Any], int]:
    """Copy the labels that were given, and return their size too. Only the ids are no content."""
    ids = {"session_id": session_id, "user_id": user_id}
    given: dict[str, Any] = {name: as_name(each) for name, each in ids.items() if each is not None}
    copies = scope.snapshot()
    if tags is not None and scope.keeps_content:
        given["tags"] = copies.take(tags)
    if metadata is not None and scope.keeps_content:
        copy = copies.take(metadata)
        if isinstance(copy, dict):
            given["metadata"] = copy
        else:
            warn_once(f"a run's metadata must be a dict, so a {type(metadata).__name__} is ignored")
    return given, copies.size


@guarded
def label_runs(
    scope: Scope,
    span_id: str,
    session_id: object,
    tags: Any,
    user_id: object = None,
    metadata: Any = None,
) -> None:
    """Give the scope's runs those labels that they lack: the first to give one wins."""
    given, size = copy_labels(scope, session_id, tags, user_id, metadata)
    for run in scope.runs:
        new = {name: value for name, value in given.items() if getattr(run, name) is None}
        if run.metadata is not None and given.get("metadata", {}).keys() - run.metadata.keys():
            new["metadata"] = given["metadata"] | run.metadata
        if new:
            run.labelled_by += (span_id,)
            run.label_bytes += size
            add_anonymizers_to_runs(scope)
        for name, value in new.items():
            setattr(run, name, value)


def add_anonymizers_to_runs(scope: Scope) -> None:
    """Have the runs' labels pass through the anonymizers of the span that gave one."""
    for run in scope.runs:
        run.anonymizers += tuple(a for a in scope.policy.anonymizers if a not in run.anonymizers)

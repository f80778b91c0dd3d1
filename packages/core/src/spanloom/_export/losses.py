"""What a queue has dropped: counted for the process, and marked on each run."""

import os
from collections import Counter
from datetime import UTC, datetime

from msgspec import Struct, field

from spanloom._export.records import LiveRun
from spanloom._safety.guard import counts
from spanloom._schema.events import Mark
from spanloom._schema.records import LossRecord


class _Tally(Struct):
    # The app's threads add to the first and the exporter to the second, so no lock is needed.
    lost: Counter[str] = field(default_factory=Counter)
    marked: Counter[str] = field(default_factory=Counter)


class Losses:
    """Its memory is bounded, since a run of which nothing was kept is only counted."""

    def __init__(self) -> None:
        self.unmarked: dict[LiveRun, None] = {}
        self.events = self.runs = self.whole_runs = 0
        """Since the user was last told."""
        self.total = 0
        """Of events and contents, ever."""

    def add(self, run: LiveRun, what: str, is_call: bool = False) -> None:
        """`what` is `events` or `contents`."""
        self.runs += self not in run.losses
        lost = run.losses.setdefault(self, _Tally()).lost
        lost[what] += 1
        lost["calls"] += is_call
        counts[f"dropped_{what}"] += 1
        self.total += 1
        self.events += what == "events"
        self.unmarked[run] = None

    def _kept_any(self, run: LiveRun) -> bool:
        return self not in run.losses or run.losses[self].lost["events"] < run.records

    def take_summary(self, sink: str) -> str:
        events, marked, missing = self.events, self.runs - self.whole_runs, self.whole_runs
        self.events = self.runs = self.whole_runs = 0
        return (
            f"{sink} has caught up. Events dropped: {events:,}. "
            f"Runs missing: {missing:,}. Runs marked as incomplete: {max(marked, 0):,}"
        )

    def forget(self) -> None:
        self.unmarked, self.events, self.runs, self.whole_runs = {}, 0, 0, 0

    def run_ended(self, run: LiveRun) -> None:
        if not self._kept_any(run):
            self.unmarked.pop(run, None)
            self.whole_runs += 1

    def take_mark(self, run: LiveRun) -> Mark | None:
        """What the run has lost since its last mark."""
        self.unmarked.pop(run, None)
        tally: _Tally | None = run.losses.get(self)
        if tally is None or not self._kept_any(run):
            return None
        if not (new := tally.lost.copy() - tally.marked):
            return None
        tally.marked += new
        return LossRecord(**new).to_mark(
            run_id=run.id, project=run.project, id=os.urandom(8).hex(), at=datetime.now(UTC)
        )

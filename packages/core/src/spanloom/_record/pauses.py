"""Lines of work that pause in one run and resume in another."""

from collections.abc import Iterable

from spanloom._export.records import LiveRun
from spanloom._schema.events import ResumePoint


class Pauses:
    """Only a span that takes part in such a line of work has one."""

    def __init__(self) -> None:
        self.thread: str | None = None
        """The key of the line of work that this span runs."""
        self.waiting: set[str] = set()
        """Those that paused within this span of the app's, and have not been resumed."""

    def join(self, key: str, resumed: bool, runs: Iterable[LiveRun]) -> None:
        self.thread = key
        for run in runs:
            first = run.threads.get(key)
            run.threads[key] = ResumePoint(key, first.resumed if first else resumed)

    def pause(self, key: str, runs: Iterable[LiveRun]) -> None:
        for run in runs:
            run.threads[key] = ResumePoint(
                key, key in run.threads and run.threads[key].resumed, True
            )

    def pass_on(self, old: LiveRun, new: LiveRun) -> None:
        new.threads = {key: each for key, each in old.threads.items() if key == self.thread}

"""The runs that a piece of code makes, and their trees as text, for plain asserts."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import overload

from spanloom._plugins import adapters
from spanloom._queries.lookup import load, opened
from spanloom._reports.notes import span_notes
from spanloom._runs.assembly import PROVIDER
from spanloom._runs.totals import is_fully_priced, is_paid_for, lost_something, totals
from spanloom._runs.tree import Tree, owners
from spanloom._schema.attrs import Attr
from spanloom._schema.queries import RunQuery
from spanloom._schema.run import Finding, Run
from spanloom._schema.span import Span, Usage
from spanloom._settings import settings, watchers
from spanloom._stores.memory import MemorySink


class Runs(Sequence[Run]):
    """The runs of a test so far, oldest first. Made by `watch`.

    Each property covers them all, in start order.
    """

    def __init__(self, watcher: watchers.Watcher) -> None:
        self._watcher = watcher

    def _read(self) -> list[Run]:
        with opened(self._watcher.store) as store:
            return list(load(store, reversed(store.search(RunQuery()))))

    @overload
    def __getitem__(self, place: int) -> Run: ...
    @overload
    def __getitem__(self, place: slice) -> list[Run]: ...
    def __getitem__(self, place: int | slice) -> Run | list[Run]:
        return self._read()[place]

    def __iter__(self) -> Iterator[Run]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return f"<runs: {', '.join(run.name for run in self) or 'none'}>"

    def _spans(self, kind: str) -> list[Span]:
        return [span for run in self for span in run.spans if span.kind == kind]

    @property
    def cost_usd(self) -> float:
        """Raises AssertionError if a call is unpriced, since no limit could be trusted then."""
        __tracebackhide__ = True
        calls = [span for run in self for span in run.spans if is_paid_for(span)]
        for call in calls:
            if not is_fully_priced(call):
                raise AssertionError(f"the cost is not known: {call.cost_note or 'a call is open'}")
        if any(map(lost_something, self)):
            raise AssertionError("the cost is not known: a run lost events")
        return totals(calls).cost_usd or 0.0

    @property
    def usage(self) -> Usage | None:
        return totals(self._spans("model")).usage

    @property
    def tools_called(self) -> list[str]:
        return [span.name for span in self._spans("tool") if span.actor != PROVIDER]

    @property
    def handoffs(self) -> list[tuple[str | None, str]]:
        """Who handed work to whom."""
        return [
            (s.attrs.get(Attr.FROM), s.attrs.get(Attr.TO, s.name)) for s in self._spans("handoff")
        ]

    @property
    def nodes_visited(self) -> list[str]:
        """Paths, such as `writer/write`. Each attempt counts."""
        visited = []
        for run in self:
            paths = owners(Tree(run.spans), "node")
            visited += [str(paths[span.id]) for span in run.spans if span.kind == "node"]
        return visited

    @property
    def findings(self) -> list[Finding]:
        return [finding for run in self for finding in run.findings]

    @property
    def withholds_content(self) -> bool:
        """Whether the app has used an anonymizer, or has kept content from its traces."""
        return self._watcher.saw_privacy


@contextlib.contextmanager
def watch(*, exclusive: bool = False) -> Iterator[Runs]:
    """Record every installed framework in memory, with the app's own prices and anonymizer.

    A store or sinks that the app has chosen get the runs too, unless `exclusive`. The default
    `./spanloom.db` does not.
    """
    store = MemorySink(max_runs=None)
    watcher = watchers.Watcher(store, exclusive)
    added = [each for each in adapters.choose(None) if each.name not in adapters.enabled]
    if not settings.is_disabled():
        for adapter in added:
            adapters.enable(adapter, {})
    watchers.active.append(watcher)
    try:
        yield Runs(watcher)
    finally:
        watchers.active.remove(watcher)
        for adapter in added:
            # The app may have called `autolog()` meanwhile, and expects it to last.
            if adapter.name not in adapters.asked_for:
                adapters.disable(adapter)


def outline(run: Run, *, ordered: bool = True) -> str:
    """Give a run as indented text, a line a span: `node fetch (step 2, attempt 1) [error]`.

    With `ordered=False` siblings are sorted, for work that runs in parallel.
    """
    tree = Tree(run.spans)

    def lines(span: Span, indent: str) -> str:
        notes = ", ".join(span_notes(span))
        line = f"{indent}{span.kind} {span.name}"
        if notes:
            line += f" ({notes})"
        if span.status != "ok":
            line += f" [{span.status}]"
        below = [lines(child, indent + "  ") for child in tree.children(span)]
        if not ordered:
            below.sort()
        return "\n".join([line, *below])

    return lines(tree.root, "")

"""What a store may keep of a run, so as to list, search and add up without reading it again."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from spanloom._runs.assembly import assemble, summarize
from spanloom._runs.labels import Label, labels_of
from spanloom._runs.scores import counted_scores
from spanloom._runs.search import summarize_span
from spanloom._runs.sums import sums_of
from spanloom._runs.words import run_words
from spanloom._schema.events import Event
from spanloom._schema.queries import SpanSummary
from spanloom._schema.run import RunSummary, Score


class Digest(Struct, frozen=True):
    """What a store indexes of one run: its summary, words, labels, sums, scores and spans."""

    summary: RunSummary
    words: list[str]
    labels: list[Label] = []
    """The names and values that the run can be found and grouped by."""
    sums: list[tuple[str | None, str | None, dict[str, Any]]] = []
    """What the whole run adds to a sum, then each model, agent, node and tool.

    Each comes after its grouping and its key, which for the whole run are None.
    """
    scores: list[tuple[Score, float | None, str | None]] = []
    """Those that a filter looks at, each with its number or else its label."""
    spans: list[SpanSummary] = []


def digest(events: Iterable[Event], *, findings: bool = False) -> Digest:
    """Work out what a store indexes of one run.

    With `findings`, the finding rules are applied, and their kinds are among the labels.
    """
    run = assemble(events)
    return Digest(
        summarize(run),
        run_words(run),
        sorted(labels_of(run, findings=findings)),
        list(sums_of(run)),
        counted_scores(run),
        [summarize_span(run, span) for span in run.spans],
    )

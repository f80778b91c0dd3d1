"""What a store may keep of a run, so as to list, search and add up without reading it again."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from spanloom._runs.assembly import assemble, summarize
from spanloom._runs.labels import Label, labels_of
from spanloom._runs.scores import counted_scores
from spanloom._runs.search import summarize_span
from spanloom._runs.sums import Values, parts, whole
from spanloom._runs.totals import lost_something
from spanloom._runs.words import run_words
from spanloom._schema.events import Event
from spanloom._schema.queries import SpanSummary
from spanloom._schema.run import Run, RunSummary, Score
from spanloom._schema.sums import CALL_KEYS, SPAN_KEYS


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
    calls: list[tuple[tuple[str, ...], tuple[str | None, ...], dict[str, Any]]] = []
    """What its calls add by provider, and by each pair of model, agent, node and provider.

    Each comes after those keys, in this order, and their values.
    """


def digest(events: Iterable[Event], *, findings: bool = False) -> Digest:
    """Work out what a store indexes of one run.

    With `findings`, the finding rules are applied, and their kinds are among the labels.
    """
    run = assemble(events)
    return Digest(
        summarize(run),
        run_words(run),
        sorted(labels_of(run, findings=findings)),
        list(_sums(run)),
        counted_scores(run),
        [summarize_span(run, span) for span in run.spans],
        list(_call_sums(run)),
    )


def _sums(run: Run) -> Iterator[tuple[str | None, str | None, dict[str, Any]]]:
    total = whole(run)
    yield None, None, total.figures | {"call_ms": total.call_ms}
    for key in SPAN_KEYS:
        for (value,), part in parts(run, [key], lost_something(run)).items():
            yield key, value, part.figures | {"call_ms": part.call_ms}


def _call_sums(run: Run) -> Iterator[tuple[tuple[str, ...], Values, dict[str, Any]]]:
    is_damaged = lost_something(run)
    for keys in ("provider",), *itertools.combinations(CALL_KEYS, 2):
        for values, part in parts(run, keys, is_damaged).items():
            yield keys, values, part.figures | {"call_ms": part.call_ms}

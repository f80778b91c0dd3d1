"""The runs behind the part of a chart that stands for "all others"."""

from collections.abc import Iterable

from spanloom._runs.labels import Label, as_key, labels_wanted
from spanloom._runs.scores import counted_scores
from spanloom._runs.traits import besides
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import RunQuery

SCORE = "score."

Others = tuple[str, list[str], bool]


def others_wanted(query: RunQuery) -> list[Others]:
    """Each is a name, the values that do not count, and whether the label `without` counts.

    A matching run has some other value of each name: project, status, score.NAME, or a label's.
    """
    return [
        (
            name,
            [each if name == "project" else as_key(each) for each in values if each is not None],
            None not in values,
        )
        for name, values in filter(None, map(besides, query.labels))
    ]


def label_filters(query: RunQuery) -> tuple[set[Label], list[Others]]:
    """List the labels that a matching run has, and the names of which it has some other value.

    With each name come the values that do not count, and whether the label `without` does.
    """
    return labels_wanted(query), others_wanted(query)


def has_others(run: RunSummary, labels: set[Label], wanted: Iterable[Others]) -> bool:
    held = {*labels, ("project", run.project), ("status", run.status)}
    held |= {(SCORE + score.name, label) for score, _, label in counted_scores(run) if label}
    return all(
        any(its == name and value not in listed for its, value in held)
        or (or_without and ("without", name) in held)
        for name, listed, or_without in wanted
    )

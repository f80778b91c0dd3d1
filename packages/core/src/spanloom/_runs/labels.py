"""A run's labels: the names and values that it can be found and grouped by."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

from spanloom._runs.dialogue import as_text
from spanloom._runs.labelling import tags_in
from spanloom._runs.traits import besides, findings_of, traits_of
from spanloom._schema.queries import METADATA
from spanloom._schema.run import Run
from spanloom._schema.sinks import RunQuery

Label = tuple[str, str]

# Two of these fit in one entry of PostgreSQL's indexes, in any script.
_LONGEST = 300


def as_key(text: str) -> str:
    """Short enough for an index. The hash keeps long texts apart."""
    if len(text) <= _LONGEST:
        return text
    return f"{text[: _LONGEST - 13]}…{hashlib.sha256(text.encode()).hexdigest()[:12]}"


def _keys(labels: Iterable[tuple[str, Any]]) -> set[Label]:
    return {(as_key(name), as_key(as_text(value))) for name, value in labels if value is not None}


def labels_of(run: Run, *, findings: bool = False) -> set[Label]:
    """Named session, user, release, tag, meta.KEY, model and tool, and those that are worked out.

    `findings` applies the finding rules too, to a run that has its content.
    """

    def found() -> Iterator[tuple[str, Any]]:
        yield from (("session", run.session_id), ("user", run.user_id), ("release", run.release))
        yield from (("tag", tag) for tag in tags_in(run.tags))
        yield from ((METADATA + key, value) for key, value in run.metadata.items())
        yield from {("model", span.model) for span in run.spans if span.kind == "model"}
        yield from {("tool", span.name) for span in run.spans if span.kind == "tool"}
        yield from traits_of(run)

    return _keys(found()) | (finding_labels(run) if findings else set())


def finding_labels(run: Run) -> set[Label]:
    return _keys(findings_of(run))


def labels_wanted(query: RunQuery) -> set[Label]:
    """A matching run has them all."""
    return _keys(
        [
            ("session", query.session_id),
            ("user", query.user_id),
            ("release", query.release),
            ("model", query.model),
            ("tool", query.tool),
            *(("tag", tag) for tag in query.tags),
            *((METADATA + key, value) for key, value in query.metadata),
            *(trait for trait in query.labels if not besides(trait)),
        ]
    )

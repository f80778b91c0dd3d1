"""A run's labels: the names and values that it can be found and grouped by.

Some were given: `session`, `user`, `release`, `tag`, `meta.KEY`, and each `model` and `tool`. The
others are its traits, which are worked out so that each figure of a sum can name its runs:

| Name | Value |
|---|---|
| `agent`, `node` | One that a model call, or another span with a cost, ran under |
| `without` | `user`, if the run has none; `model`, `agent` or `node`, if a call has none |
| `outcome` | `failed`, if the run ended in an error or was lost |
| `failed_tool` | A tool of which a call did so |
| `error` | `TYPE in NAME`: an error, and the span in which it began |
| `content` | `removed`, if it has been |
| `finding` | Its kind. Only a run with its content can tell |

A query may also have the trait `besides`: a name and some values as a JSON list, such as
`["user", "ann", null]`. It chooses the runs that have another value; null stands for `without`.
These are the runs behind the part of a chart that stands for "all others".
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import structs

from spanloom._runs.dialogue import as_text
from spanloom._runs.outcomes import error_origins
from spanloom._runs.run_info import tags_in
from spanloom._runs.totals import is_paid_for
from spanloom._runs.tree import Tree, owner_of
from spanloom._safety.guard import guard
from spanloom._schema.queries import METADATA, RunQuery
from spanloom._schema.run import FAILED, FAILED_STATUSES, Finding, Run

Label = tuple[str, str]
Others = tuple[str, list[str], bool]
"""A name, the values of it that do not count, and whether the label `without` counts."""

FINDING = "finding"
SCORE = "score."
"""Begins the name by which `besides` chooses among the labels of a score."""

# Two of these fit in one entry of PostgreSQL's indexes, in any script.
_LONGEST = 300
_HASH_DIGITS = 12


def as_key(text: str) -> str:
    """Shorten a text for an index. A hash keeps long texts apart."""
    if len(text) <= _LONGEST:
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()[:_HASH_DIGITS]
    return f"{text[: _LONGEST - _HASH_DIGITS - 1]}…{digest}"


def _as_labels(pairs: Iterable[tuple[str, Any]]) -> set[Label]:
    return {(as_key(name), as_key(as_text(value))) for name, value in pairs if value is not None}


def labels_of(run: Run, *, findings: bool = False) -> set[Label]:
    """Return a run's labels. `findings` applies the finding rules too, which need its content."""
    labels = _as_labels({*_spans_named(run), *_traits(run)}) | _as_labels(_given(run))
    if findings:
        labels |= finding_labels(run)
    return labels


def _given(run: Run) -> Iterator[tuple[str, Any]]:
    yield "session", run.session_id
    yield "user", run.user_id
    yield "release", run.release
    for tag in tags_in(run.tags):
        yield "tag", tag
    for key, value in run.metadata.items():
        yield METADATA + key, value


def _spans_named(run: Run) -> Iterator[tuple[str, str | None]]:
    for span in run.spans:
        if span.kind == "model":
            yield "model", span.model
        elif span.kind == "tool":
            yield "tool", span.name


def _traits(run: Run) -> Iterator[Label]:
    yield from _traits_of_calls(run)
    if run.user_id is None:
        yield "without", "user"
    if run.status in FAILED_STATUSES:
        yield "outcome", "failed"
    if run.content_removed:
        yield "content", "removed"
    for span in run.spans:
        if span.kind == "tool" and span.status in FAILED_STATUSES:
            yield "failed_tool", span.name
    if run.error_count:
        for span in error_origins(Tree(run.spans)):
            error = span.error.type if span.error else "An error"
            yield "error", f"{error} in {span.name}"


def _traits_of_calls(run: Run) -> Iterator[Label]:
    by_id = {span.id: span for span in run.spans}
    calls = list(filter(is_paid_for, run.spans))
    for kind in ("agent", "node"):
        known: dict[str | None, str | None] = {None: None}
        for owner in {owner_of(call, kind, by_id, known) for call in calls}:
            if owner is None:
                yield "without", kind
            else:
                yield kind, owner
    if any(call.model is None for call in calls):
        yield "without", "model"


def finding_labels(run: Run) -> set[Label]:
    """Return a label for each kind of finding in a run that has its content."""
    return _as_labels((FINDING, finding.kind) for finding in with_findings(run).findings)


def with_findings(run: Run) -> Run:
    """Set a run's `findings`, by the core's rules and plug-ins'. One that fails is skipped."""
    # Importing it looks for plug-ins, which most readers of a store have no use for.
    from spanloom._plugins.registry import collect

    findings: list[Finding] = []
    for rule in collect("spanloom_finding_rules"):
        name = getattr(rule, "__name__", type(rule).__name__)
        with guard(f"the finding rule {name}"):
            # A plug-in's rule may return anything, so its result is checked.
            returned = msgspec.to_builtins(list(rule(run) or ()))
            findings += msgspec.convert(returned, list[Finding])
    run.findings = findings
    return run


def wants_findings(query: RunQuery) -> bool:
    """Whether a query chooses runs by a finding."""
    return any(name == FINDING for name, _ in query.labels)


def labels_wanted(query: RunQuery) -> set[Label]:
    """Return the labels of which a matching run has every one."""
    wanted = [
        ("session", query.session_id),
        ("user", query.user_id),
        ("model", query.model),
        ("tool", query.tool),
    ]
    wanted += [("tag", tag) for tag in query.tags]
    wanted += [(METADATA + key, value) for key, value in query.metadata]
    wanted += [label for label in in_labels(query).labels if not besides(label)]
    return _as_labels(wanted)


def in_labels(query: RunQuery) -> RunQuery:
    """Give the same query, with its release and the status `failed` among its `labels`."""
    if query.release is not None:
        labels = (*query.labels, ("release", query.release))
        query = structs.replace(query, release=None, labels=labels)
    if query.status == FAILED:
        query = structs.replace(query, status=None, labels=(*query.labels, ("outcome", FAILED)))
    return query


def others_wanted(query: RunQuery) -> list[Others]:
    """Return the names of which a matching run has some value other than those listed.

    Each is `project`, `status`, `score.NAME`, or a label's name.
    """
    wanted = []
    for name, values in filter(None, map(besides, query.labels)):
        listed = [value for value in values if value is not None]
        if name != "project":
            listed = list(map(as_key, listed))
        wanted.append((name, listed, None not in values))
    return wanted


def label_filters(query: RunQuery) -> tuple[set[Label], list[Others]]:
    """List the labels that a matching run has, and the names of which it has some other value.

    With each name come the values that do not count, and whether the label `without` does.
    """
    return labels_wanted(query), others_wanted(query)


def besides(trait: Label) -> tuple[str, list[str | None]] | None:
    """Read the name and values of a trait `besides`. None for any other label.

    A malformed one stays an ordinary label, which no run has.
    """
    if trait[0] != "besides":
        return None
    try:
        name, *values = msgspec.json.decode(trait[1], type=list[str | None])
    except (msgspec.DecodeError, ValueError):
        return None
    if not name:
        return None
    return name, values

"""The labels of a run. Any of its spans may give them, and they travel with its root."""

from typing import Any

from spanloom._record.scope import Scope
from spanloom._safety.guard import guarded, warn_once
from spanloom._values.snapshot import as_name


def copied(
    scope: Scope, session_id: object, tags: Any, user_id: object, metadata: Any
) -> tuple[dict[str, Any], int]:
    """Those that were given, and their size. Tags and metadata are content, and ids are not."""
    ids = {"session_id": session_id, "user_id": user_id}
    given: dict[str, Any] = {name: as_name(each) for name, each in ids.items() if each is not None}
    copies = scope.snapshot()
    if tags is not None and scope.keeps_content:
        given["tags"] = copies.take(tags)
    if metadata is not None and scope.keeps_content:
        if isinstance(copy := copies.take(metadata), dict):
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
    """The first to give a label wins."""
    given, size = copied(scope, session_id, tags, user_id, metadata)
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
    """A label must pass through the anonymizers of the span that gave it."""
    for run in scope.runs:
        run.anonymizers += tuple(a for a in scope.policy.anonymizers if a not in run.anonymizers)

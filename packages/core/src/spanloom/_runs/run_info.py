"""Work out a run's session, user, release, tags and metadata from all that gave them.

They come with the root of each process that took part, in records from `update_run`, and in the
metadata that the app gave to its frameworks.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import structs

from spanloom._runs.dialogue import as_text
from spanloom._runs.tree import Tree
from spanloom._schema.attrs import Attr
from spanloom._schema.events import RECEIVED, Event, Mark, RunInfo, SpanEnd, SpanStart, spans_in
from spanloom._schema.records import LabelsRecord

# The keys that Langfuse and LangSmith have taught people.
_SESSION_KEYS = ("langfuse_session_id", "session_id", "thread_id", "conversation_id")
_USER_KEYS = ("langfuse_user_id", "user_id")
_TAGS_KEY = "langfuse_tags"


def info_of(events: Sequence[Event]) -> RunInfo:
    """Return what came with a run's root. Its other processes add to that, the earliest first."""
    roots = [event for event in events if not isinstance(event, Mark) and event.run]
    roots.sort(key=_root_order)
    told = [event.run for event in roots if event.run]
    if not told:
        return RunInfo()
    info, *others = told
    for other in others:
        info = structs.replace(_with_gaps_filled(info, other), threads=info.threads + other.threads)
    if others and others[0].release and _is_recorded_command(events):
        # `spanloom record` knows only the environment, and the program may have named its own.
        info = structs.replace(info, release=others[0].release)
    return info


def _root_order(event: SpanStart | SpanEnd) -> tuple[bool, datetime, str]:
    return event.span.parent_id is not None, event.span.started_at, event.span.id


def _is_recorded_command(events: Iterable[Event]) -> bool:
    return any("exit_status" in span.attrs for span in spans_in(events))


def labelled(info: RunInfo, tree: Tree, marks: Iterable[Mark]) -> RunInfo:
    """Add the records of labels among `marks`, in order, and what the frameworks were told."""
    own = []
    received = []
    for mark, update in LabelsRecord.read_all(marks):
        if mark.actor == RECEIVED and tree.root.actor != RECEIVED:
            received.append(update)
        else:
            own.append(update)
    info = _with_all(info, own, tree)
    if received:
        # A service that the run has called only adds to its caller's labels.
        info = _with_gaps_filled(info, _with_all(RunInfo(), received, tree))
    return info


def _with_all(info: RunInfo, updates: list[LabelsRecord], tree: Tree) -> RunInfo:
    for update in updates:
        info = _updated(info, update)
    metadata = _given_to_frameworks(tree) | info.metadata
    if not metadata:
        return info
    in_metadata = RunInfo(
        session_id=next(_ids_in(metadata, _SESSION_KEYS), None),
        user_id=next(_ids_in(metadata, _USER_KEYS), None),
        tags=metadata.get(_TAGS_KEY) or None,
        metadata=metadata,
    )
    return _with_gaps_filled(info, in_metadata)


def _updated(info: RunInfo, update: LabelsRecord) -> RunInfo:
    """Apply one `update_run`. An id replaces the run's own; tags and metadata are added."""
    if update.session_id is not None:
        info = structs.replace(info, session_id=update.session_id)
    if update.user_id is not None:
        info = structs.replace(info, user_id=update.user_id)
    if update.release is not None:
        info = structs.replace(info, release=update.release)
    if update.metadata is not None:
        info = structs.replace(info, metadata=info.metadata | update.metadata)
    if update.tags is not None:
        info = structs.replace(info, tags=joined_tags(info.tags, update.tags))
    return info


def _with_gaps_filled(info: RunInfo, other: RunInfo) -> RunInfo:
    """Add the labels of `other` that replace none of those in `info`."""
    if info.session_id is None:
        info = structs.replace(info, session_id=other.session_id)
    if info.user_id is None:
        info = structs.replace(info, user_id=other.user_id)
    if not info.release:
        info = structs.replace(info, release=other.release)
    if other.tags is not None:
        info = structs.replace(info, tags=joined_tags(info.tags, other.tags))
    return structs.replace(info, metadata=other.metadata | info.metadata)


def _given_to_frameworks(tree: Tree) -> dict[str, Any]:
    """Return the metadata of the frameworks' outermost spans. The earliest wins."""
    found: dict[str, Any] = {}
    pending = [tree.root]
    while pending:
        span = pending.pop()
        if span.actor != "framework":
            pending += reversed(tree.children(span))
            continue
        metadata = span.attrs.get(Attr.METADATA)
        if isinstance(metadata, dict):
            found = metadata | found
    return found


def _ids_in(metadata: Mapping[str, Any], keys: tuple[str, ...]) -> Iterator[str]:
    for key in keys:
        value = metadata.get(key)
        if type(value) in (str, int) and value != "":
            yield str(value)


def users_named(events: Iterable[Event]) -> Iterator[str]:
    """Yield every id in these events that `labelled` could make their run's user."""
    for event in events:
        labels: LabelsRecord | RunInfo | None
        if isinstance(event, Mark):
            labels = LabelsRecord.read(event)
        else:
            labels = event.run
            metadata = event.span.attrs.get(Attr.METADATA)
            if isinstance(metadata, dict):
                yield from _ids_in(metadata, _USER_KEYS)
        if labels is None:
            continue
        if labels.user_id is not None:
            yield labels.user_id
        yield from _ids_in(labels.metadata or {}, _USER_KEYS)


def joined_tags(old: Any, new: Any) -> Any:
    """Add tags to a run's. Two mappings stay a mapping, and anything else becomes a list."""
    if old is None or old == new:
        return new
    if isinstance(old, dict) and isinstance(new, dict):
        return old | new
    return list(dict.fromkeys([*tags_in(old), *tags_in(new)]))


def tags_in(tags: Any) -> list[str]:
    """Return tags as texts. They may be a list, one value, or a mapping, read as KEY=VALUE."""
    if isinstance(tags, dict):
        return [f"{key}={as_text(value)}" for key, value in tags.items()]
    if not isinstance(tags, list):
        tags = [tags]
    return [as_text(tag) for tag in tags if tag is not None]

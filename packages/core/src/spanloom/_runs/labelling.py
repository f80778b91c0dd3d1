"""Work out a run's session, user, tags and metadata from all that gave them."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import structs

from spanloom._runs.dialogue import as_text
from spanloom._runs.tree import Tree
from spanloom._schema.attrs import Attr
from spanloom._schema.events import RECEIVED, Event, Mark, RunInfo
from spanloom._schema.records import LabelsRecord

# The keys that Langfuse and LangSmith have taught people.
_SESSION_KEYS = ("langfuse_session_id", "session_id", "thread_id", "conversation_id")
_USER_KEYS = ("langfuse_user_id", "user_id")
_TAGS_KEY = "langfuse_tags"


def labelled(info: RunInfo, tree: Tree, marks: Iterable[Mark]) -> RunInfo:
    """Add the `update_run` calls among `marks`, in order, and what the frameworks were told."""
    updates = list(filter(LabelsRecord.matches, marks))
    received = [mark for mark in updates if mark.actor == RECEIVED]
    if not received or tree.root.actor == RECEIVED:
        return _labelled(info, tree, updates)
    # A service that the run has called only adds to its caller's labels.
    ours = _labelled(info, tree, [mark for mark in updates if mark.actor != RECEIVED])
    return with_labels_added(ours, _labelled(RunInfo(), tree, received))


def with_labels_added(info: RunInfo, other: RunInfo) -> RunInfo:
    return structs.replace(
        info,
        session_id=other.session_id if info.session_id is None else info.session_id,
        user_id=other.user_id if info.user_id is None else info.user_id,
        tags=info.tags if other.tags is None else joined_tags(info.tags, other.tags),
        metadata=other.metadata | info.metadata,
        release=info.release or other.release,
    )


def _labelled(info: RunInfo, tree: Tree, updates: list[Mark]) -> RunInfo:
    for _, update in LabelsRecord.read_all(updates):
        if update.session_id is not None:
            info = structs.replace(info, session_id=update.session_id)
        if update.user_id is not None:
            info = structs.replace(info, user_id=update.user_id)
        if update.metadata is not None:
            info = structs.replace(info, metadata=info.metadata | update.metadata)
        if update.tags is not None:
            info = structs.replace(info, tags=joined_tags(info.tags, update.tags))
        if update.release is not None:
            info = structs.replace(info, release=update.release)
    if not (metadata := _given_to_frameworks(tree) | info.metadata):
        return info
    tags = metadata.get(_TAGS_KEY)
    return structs.replace(
        info,
        session_id=_first_id(info.session_id, metadata, _SESSION_KEYS),
        user_id=_first_id(info.user_id, metadata, _USER_KEYS),
        tags=joined_tags(info.tags, tags) if tags else info.tags,
        metadata=metadata,
    )


def _given_to_frameworks(tree: Tree) -> dict[str, Any]:
    """The metadata of the outermost invocations, as their spans hold it. The earliest wins."""
    found: dict[str, Any] = {}
    pending = [tree.root]
    while pending:
        if (span := pending.pop()).actor != "framework":
            pending += reversed(tree.children(span))
        elif isinstance(metadata := span.attrs.get(Attr.METADATA), dict):
            found = metadata | found
    return found


def _first_id(known: str | None, metadata: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    if known is not None:
        return known
    return next(
        (str(v) for v in map(metadata.get, keys) if type(v) in (str, int) and v != ""), None
    )


def users_named(events: Iterable[Event]) -> Iterator[str]:
    """Every id in these events that `labelled` could make their run's user."""
    for event in events:
        places: list[Any]
        if isinstance(event, Mark):
            update = LabelsRecord.read(event) or LabelsRecord()
            places = [{"user_id": update.user_id}, update.metadata]
        else:
            places = [event.span.attrs.get(Attr.METADATA)]
            if event.run:
                places += {"user_id": event.run.user_id}, event.run.metadata
        for place in places:
            if isinstance(place, dict):
                given = map(place.get, _USER_KEYS)
                yield from (str(each) for each in given if type(each) in (str, int))


def joined_tags(old: Any, new: Any) -> Any:
    if old is None or old == new:
        return new
    if isinstance(old, dict) and isinstance(new, dict):
        return old | new
    return list(dict.fromkeys([*tags_in(old), *tags_in(new)]))


def tags_in(tags: Any) -> list[str]:
    """Tags may be a list, one text, or a mapping, whose entries read KEY=VALUE."""
    if isinstance(tags, dict):
        return [f"{key}={as_text(value)}" for key, value in tags.items()]
    return [as_text(tag) for tag in (tags if isinstance(tags, list) else [tags]) if tag is not None]

"""Typed records: scores, labels, exchanges, media, losses, heartbeats and repeats.

Sinks, stores and processors know three types of event, so a record travels in a `Mark` with a
reserved name. Only this module knows those names, and how a record is laid out in a mark's `attrs`.
A mark from outside may hold anything, so each record checks what it reads.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, ClassVar, Self, TypeGuard

import msgspec
from msgspec import Struct, structs

from spanloom._schema.events import Event, Mark

ScoreValue = bool | int | float | str

LARGEST_SCORE = 1e15
HEARTBEAT_SECONDS = 15.0


class TypedRecord(Struct, frozen=True):
    """What a mark with a reserved name holds. The mark gives it its run, span, id and time."""

    MARK: ClassVar[str]
    """The name of the marks that hold this kind of record."""

    @classmethod
    def matches(cls, event: object) -> TypeGuard[Mark]:
        """Whether an event is a mark for this kind of record, even a damaged one."""
        return isinstance(event, Mark) and event.name == cls.MARK

    @classmethod
    def read(cls, event: Event) -> Self | None:
        """Return the record in an event. None for another kind of event, or a damaged record."""
        if not cls.matches(event):
            return None
        try:
            return cls.from_attrs(event.attrs)
        except ValueError:
            return None

    @classmethod
    def read_all(cls, events: Iterable[Event]) -> Iterator[tuple[Mark, Self]]:
        """Yield each record of this kind with its mark. Damaged ones are passed over."""
        for mark in filter(cls.matches, events):
            record = cls.read(mark)
            if record is not None:
                yield mark, record

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> Self:
        """Read a record from a mark's `attrs`. Raises a ValueError that names the damage."""
        try:
            return msgspec.convert(attrs, cls)
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None

    def to_attrs(self) -> dict[str, Any]:
        """Return the record as a mark's `attrs`, without the fields that have their default."""
        attrs = structs.asdict(self)
        # The fields that have a default come last.
        defaults = reversed(self.__struct_defaults__)
        for name, default in zip(reversed(self.__struct_fields__), defaults, strict=False):
            if attrs[name] == default:
                del attrs[name]
        return attrs

    def to_mark(
        self,
        *,
        run_id: str,
        project: str,
        id: str,
        at: datetime,
        span_id: str | None = None,
        actor: str = "app",
    ) -> Mark:
        """Return the event in which the record is sent and stored."""
        return Mark(
            run_id=run_id,
            project=project,
            id=id,
            span_id=span_id,
            name=self.MARK,
            actor=actor,
            at=at,
            attrs=self.to_attrs(),
        )

    def put_in(self, mark: Mark) -> Mark:
        """Return a copy of a mark, with this record in the place of the one that it held."""
        return structs.replace(mark, attrs=self.to_attrs())

    @classmethod
    def _is_apps(cls, field: str, value: Any) -> bool:
        """Whether a stored field may hold text that came from the app."""
        return False


class ScoreRecord(TypedRecord, frozen=True):
    """What someone thought of a run, or of the mark's span. It may arrive before its run."""

    MARK: ClassVar[str] = "spanloom.score"

    name: str
    value: ScoreValue
    comment: str | None

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> Self:
        name = attrs.get("name")
        value = attrs.get("value")
        if not isinstance(name, str):
            raise ValueError("a score's name must be text")
        if not (isinstance(value, str) or is_score_number(value)):
            raise ValueError("a score's value must be a bool, a finite number or a label")
        return cls(name, value, _if_type(attrs.get("comment"), str))

    @classmethod
    def _is_apps(cls, field: str, value: Any) -> bool:
        return not isinstance(value, int | float)


class LabelsRecord(TypedRecord, frozen=True):
    """Labels that are given to a run after it has begun. None means that one was not given."""

    MARK: ClassVar[str] = "spanloom.labels"

    session_id: str | None = None
    user_id: str | None = None
    tags: Any = None
    metadata: dict[str, Any] | None = None
    release: str | None = None

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> Self:
        # A damaged label does not take the others with it.
        return cls(
            session_id=_if_type(attrs.get("session_id"), str),
            user_id=_if_type(attrs.get("user_id"), str),
            tags=attrs.get("tags"),
            metadata=_if_type(attrs.get("metadata"), dict),
            release=_if_type(attrs.get("release"), str),
        )

    @classmethod
    def _is_apps(cls, field: str, value: Any) -> bool:
        return True


class ExchangeRecord(TypedRecord, frozen=True):
    """A request to a provider and its reply, as a run keeps them for a replay.

    `spanloom.traffic.Exchange` is the same with its bytes, and explains the fields.
    """

    MARK: ClassVar[str] = "spanloom.exchange"

    url: str
    settings: Any
    """The request's body without its lists."""
    lists: Any
    """The request's messages and tools. They are kept apart so that a store can pool them."""
    method: str = "POST"
    status: int = 200
    ending: str = "whole"
    error: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    parent_id: str | None = None
    variable: str | None = None
    headers: dict[str, str] | None = None
    """None for those of a plain JSON reply."""
    withheld: str | None = None
    reply: Any = None

    @classmethod
    def bodies_in(cls, mark: Mark) -> list[Any]:
        """Return the request's and the reply's data, or what a damaged record has of them."""
        return [mark.attrs.get(field) for field in ("settings", "lists", "reply")]

    @classmethod
    def _is_apps(cls, field: str, value: Any) -> bool:
        return field not in ("method", "status", "ending", "started_at", "ended_at", "parent_id")


class MediaRecord(TypedRecord, frozen=True):
    """The bytes of the media parts in a run that have this hash."""

    MARK: ClassVar[str] = "spanloom.media"

    sha256: str
    base64: str

    @property
    def mark_id(self) -> str:
        """The id of its mark, by which a run keeps the same bytes only once."""
        return self.sha256[:16]


class LossRecord(TypedRecord, frozen=True):
    """What a full queue has dropped of a run, since the run's previous record of a loss."""

    MARK: ClassVar[str] = "spanloom.loss"

    events: int = 0
    contents: int = 0
    """The events that were kept without their content."""
    calls: int = 0
    """The ends of model calls among `events`."""

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> Self:
        counts = [_if_type(attrs.get(field), int) or 0 for field in cls.__struct_fields__]
        return cls(*counts)


class HeartbeatRecord(TypedRecord, frozen=True):
    """A sign that a process is still recording a run.

    Its mark has the id of that process's root span, so each heartbeat replaces the one before.
    """

    MARK: ClassVar[str] = "spanloom.heartbeat"


class RepeatRecord(TypedRecord, frozen=True):
    """Says that another run pays for the call of the mark's span. A store adds it on reading."""

    MARK: ClassVar[str] = "spanloom.repeat"

    billed_in: str
    """The id of the run that pays."""

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> Self:
        return cls(str(attrs.get("billed_in", "")))


_KINDS: dict[str, type[TypedRecord]] = {
    kind.MARK: kind
    for kind in (
        ScoreRecord,
        LabelsRecord,
        ExchangeRecord,
        MediaRecord,
        LossRecord,
        HeartbeatRecord,
        RepeatRecord,
    )
}


def record_type(event: object) -> type[TypedRecord] | None:
    """Return the kind of record that an event is for. None for a span or an ordinary mark."""
    if isinstance(event, Mark):
        return _KINDS.get(event.name)
    return None


def is_reserved_name(name: str) -> bool:
    """Whether a mark's name is kept for records, including kinds that a later release may add."""
    return name.startswith("spanloom.")


def edit_record(mark: Mark, edit: Callable[[Any], Any]) -> Mark:
    """Return a record's mark with `edit` applied to each field that may hold the app's text.

    This works on the stored fields, so that a scrub also reaches into a damaged or older record.
    """
    kind = _KINDS[mark.name]
    attrs = dict(mark.attrs)
    for field, value in mark.attrs.items():
        if kind._is_apps(field, value):
            attrs[field] = edit(value)
    return structs.replace(mark, attrs=attrs)


def is_score_number(value: object) -> TypeGuard[float]:
    """Whether a value is a number that a score may have."""
    return isinstance(value, int | float) and abs(value) <= LARGEST_SCORE and math.isfinite(value)


def _if_type(value: Any, wanted: type) -> Any:
    return value if isinstance(value, wanted) else None

"""How a run is edited through a server, without holding a lock there.

The editor gets a snapshot: the run's events, and a fingerprint of each. It sends back a patch: the
events that it changed, and the fingerprints of those that they replace. So what has arrived
meanwhile stays, and a patch that would undo another edit is refused.

Both are one line of JSON, followed by a batch.
"""

import hashlib
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
from msgspec import structs

from spanloom._runs.edits import Mapper, in_project, name_of, news_after_edit
from spanloom._schema.errors import StoreError
from spanloom._schema.events import Event, slot_of
from spanloom._stores import limits
from spanloom._stores.pooling import with_values
from spanloom._stores.wire import decode_batch, encode_batch

T = TypeVar("T")

Fingerprints = dict[str, str]
"""By the name of the event."""

_encode = msgspec.json.Encoder().encode


class _Fingerprinter:
    """Hashes each message once, however many calls of a conversation repeat it."""

    def __init__(self) -> None:
        self._hashes = Mapper(lambda item: _hash(_encode(self._short(item))))

    def of(self, event: Event) -> str:
        # A scrub may rename the project, for all events at once.
        return _hash(_encode(with_values(structs.replace(event, project=""), self._short)))

    def _short(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._short(item) for key, item in value.items()}
        return [_hash(_encode(self._hashes(value)))] if isinstance(value, list) else value


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _split(data: bytes, cls: type[T], trusted: bool) -> tuple[T, list[Event]]:
    head, _, batch = data.partition(b"\n")
    if not trusted:
        limits.check_items(head, "the first line")
    try:
        fingerprints = msgspec.json.decode(head, type=cls)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise StoreError(f"the first line does not hold fingerprints: {error}") from None
    return fingerprints, decode_batch(batch, trusted=trusted)


def encode_snapshot(events: list[Event]) -> bytes:
    """Write a run's events for someone who will answer with a `Patch`."""
    fingerprinter = _Fingerprinter()
    fingerprints = {name_of(event): fingerprinter.of(event) for event in events}
    return _encode(fingerprints) + b"\n" + encode_batch(events)


def decode_snapshot(data: bytes) -> tuple[Fingerprints, list[Event]]:
    return _split(data, Fingerprints, trusted=True)


class Patch:
    """Changes to some runs. `apply` is the edit to give to a store's `rewrite`."""

    def __init__(self, replaced: dict[str, Fingerprints], events: Iterable[Event]) -> None:
        self.replaced = replaced
        """For each run to rewrite, the events to take out."""
        self.events = list(events)
        self.conflicts: set[str] = set()
        """The runs that `apply` left as they were, because another edit came first."""

    def encode(self) -> bytes:
        return _encode(self.replaced) + b"\n" + encode_batch(self.events)

    @classmethod
    def decode(cls, data: bytes) -> "Patch":
        """Raises a StoreError that names the fault. The limits of a batch apply."""
        patch = cls(*_split(data, dict[str, Fingerprints], trusted=False))
        if any(event.run_id not in patch.replaced for event in patch.events):
            raise StoreError("an event is of a run that the first line does not name")
        return patch

    def apply(self, stored: list[Event]) -> list[Event]:
        if not stored:
            return []
        run_id = stored[0].run_id
        replaced = self.replaced[run_id]
        fingerprinter = _Fingerprinter()
        old = [event for event in stored if name_of(event) in replaced]
        if any(fingerprinter.of(event) != replaced[name_of(event)] for event in old):
            self.conflicts.add(run_id)
            return stored
        self.conflicts.discard(run_id)

        # An event that is gone has given way to a newer one, or another edit has removed it.
        kept = [event for event in stored if name_of(event) not in replaced]
        gone = replaced.keys() - set(map(name_of, old))
        gone_slots = {name.rpartition(" ")[0] for name in gone}
        new = [event for event in self.events if event.run_id == run_id]
        outdated = [event for event in new if slot_of(event) in gone_slots]
        new = [event for event in new if slot_of(event) not in gone_slots]
        newer = news_after_edit(outdated, (e for e in kept if slot_of(e) in gone_slots))
        latest = {slot_of(event): event for event in (*new, *kept, *newer)}
        if old and new and new[0].project not in {event.project for event in old}:
            return in_project(latest.values(), new[0].project)
        return list(latest.values())

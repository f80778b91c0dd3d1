"""How a run is edited through a server, without holding a lock there.

The editor gets a snapshot: the run's events, and a fingerprint of each. It sends back a patch: the
events that it changed, and the fingerprints of those that they replace. So what has arrived
meanwhile stays, and a patch that would undo another edit is refused.

Both are one line of JSON, followed by a batch.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import structs

from spanloom import _progress
from spanloom._runs.content import takes_no_content, without_content
from spanloom._runs.edits import Mapper, in_project, name_of, news_after_edit
from spanloom._schema.errors import BatchTooLargeError, StoreBusyError, StoreError
from spanloom._schema.events import Event, by_run, slot_of
from spanloom._stores import limits
from spanloom._stores.jsonl_format import decode_batch, encode_batch
from spanloom._stores.texts import with_values

T = TypeVar("T")

Fingerprints = dict[str, str]
"""By the name of the event."""

_RUNS_AT_ONCE = 200
_CHANGES_AT_ONCE = 20_000
_TRIES = 10
_encode = msgspec.json.Encoder().encode


class _Fingerprinter:
    """Hashes each message once, however many calls of a conversation repeat it."""

    def __init__(self) -> None:
        self._hashes = Mapper(lambda item: _hash(_encode(self._short(item))))

    def of(self, event: Event) -> str:
        # A scrub may rename the project, for all events at once.
        return _hash(_encode(with_values(structs.replace(event, project=""), self._short)))

    def _short(self, value: Any) -> Any:
        """Return a value with a hash in the place of each list."""
        if isinstance(value, dict):
            return {key: self._short(item) for key, item in value.items()}
        if isinstance(value, list):
            return [_hash(_encode(self._hashes(value)))]
        return value


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _split(data: bytes, cls: type[T], trusted: bool) -> tuple[T, list[Event]]:
    """Read the first line, as `cls`, and the batch after it."""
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
    """Read what `encode_snapshot` wrote."""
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
        """Read a patch. Raises a StoreError that names the fault. The limits of a batch apply."""
        patch = cls(*_split(data, dict[str, Fingerprints], trusted=False))
        if any(event.run_id not in patch.replaced for event in patch.events):
            raise StoreError("an event is of a run that the first line does not name")
        return patch

    def apply(self, stored: list[Event]) -> list[Event]:
        """Return a run's events with the changes made, or as they are after a conflict."""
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
        gone = replaced.keys() - set(map(name_of, old))
        gone_slots = {name.rpartition(" ")[0] for name in gone}
        edited = [event for event in self.events if event.run_id == run_id]
        new = [event for event in edited if slot_of(event) not in gone_slots]
        outdated = [event for event in edited if slot_of(event) in gone_slots]

        # What took the place of an edited event takes over what was scrubbed in it.
        kept = [event for event in stored if name_of(event) not in replaced]
        if takes_no_content(edited):
            kept = without_content(kept)
        successors = [event for event in kept if slot_of(event) in gone_slots]
        successors = news_after_edit(outdated, successors)

        latest = {slot_of(event): event for event in (*new, *kept, *successors)}
        if old and new and new[0].project not in {event.project for event in old}:
            # The edit has renamed the project, which holds for what has arrived meanwhile too.
            return in_project(latest.values(), new[0].project)
        return list(latest.values())


class _Change(NamedTuple):
    """What becomes of one span or mark. With neither side, it only has its run rewritten."""

    run_id: str
    slot: str
    old: Fingerprints
    new: list[Event]


class Rewriter:
    """Rewrites runs on a server, by patches of a size that it takes.

    `snapshot` fetches a run. `send` returns the runs in which a patch met another edit.
    """

    def __init__(
        self,
        edit: Callable[[list[Event]], list[Event]],
        snapshot: Callable[[str], tuple[Fingerprints, list[Event]]],
        send: Callable[[Patch], list[str]],
    ) -> None:
        self._edit = edit
        self._snapshot = snapshot
        self._send = send

    def rewrite(self, run_ids: Sequence[str]) -> None:
        changes: list[_Change] = []
        for number, run_id in enumerate(_progress.over(run_ids, len(run_ids), "Rewriting"), 1):
            changes += self._changes(run_id, set())
            is_last = number == len(run_ids)
            if is_last or number % _RUNS_AT_ONCE == 0 or len(changes) >= _CHANGES_AT_ONCE:
                self._commit(changes)
                changes = []

    def _changes(self, run_id: str, done: set[str]) -> list[_Change]:
        """Edit a run as it is now, and list what changes outside the slots that are `done`."""
        fingerprints, events = self._snapshot(run_id)
        if not events:
            return []
        old = {slot_of(event): event for event in events}
        edited = by_run(self._edit(events)).values()
        new = {slot_of(event): event for run in edited for event in run}
        changes = []
        for slot in old | new:
            if slot in done or old.get(slot) == new.get(slot):
                continue
            change = _Change(run_id, slot, old={}, new=[])
            if slot in old:
                name = name_of(old[slot])
                change.old[name] = fingerprints[name]
            if slot in new:
                change.new.append(new[slot])
            changes.append(change)
        # A rewrite that changes nothing still clears the text that the run no longer shows.
        return changes or [_Change(run_id, "", {}, [])]

    def _commit(self, changes: list[_Change]) -> None:
        """Send changes. Only another edit makes this start again; a run that grows does not."""
        done: defaultdict[str, set[str]] = defaultdict(set)
        for _ in range(_TRIES):
            conflicts = self._apply(changes, done) if changes else set()
            if not conflicts:
                return
            changes = [each for run_id in conflicts for each in self._changes(run_id, done[run_id])]
        raise StoreBusyError(f"others keep editing the run {min(conflicts)}; repeat the command")

    def _apply(self, changes: list[_Change], done: dict[str, set[str]]) -> set[str]:
        """Send changes, note them in `done`, and return the runs that met a conflict."""
        replaced: dict[str, Fingerprints] = {}
        for change in changes:
            replaced.setdefault(change.run_id, {}).update(change.old)
        events = [event for change in changes for event in change.new]
        try:
            conflicts = set(self._send(Patch(replaced, events)))
        except BatchTooLargeError:
            half = len(changes) // 2
            if not half:
                raise
            return self._apply(changes[:half], done) | self._apply(changes[half:], done)
        for change in changes:
            if change.run_id not in conflicts:
                done[change.run_id].add(change.slot)
        return conflicts

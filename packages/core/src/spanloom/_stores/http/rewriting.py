"""Rewrite runs on a server, by patches of a size that it takes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from spanloom import _progress
from spanloom._runs.edits import name_of
from spanloom._schema.errors import BatchTooLargeError, StoreBusyError
from spanloom._schema.events import Event, by_run, slot_of
from spanloom._stores.patches import Fingerprints, Patch

Edit = Callable[[list[Event]], list[Event]]

_RUNS_AT_ONCE = 200
_CHANGES_AT_ONCE = 20_000
_TRIES = 10


class _Change(NamedTuple):
    """What becomes of one span or mark. With neither side, it only has its run rewritten."""

    run_id: str
    slot: str
    old: Fingerprints
    new: list[Event]


class Rewriter:
    """`send` returns the runs in which a patch met another edit."""

    def __init__(
        self,
        edit: Edit,
        snapshot: Callable[[str], tuple[Fingerprints, list[Event]]],
        send: Callable[[Patch], list[str]],
    ) -> None:
        self._edit, self._snapshot, self._send = edit, snapshot, send

    def rewrite(self, run_ids: Sequence[str]) -> None:
        changes: list[_Change] = []
        for number, run_id in enumerate(_progress.over(run_ids, len(run_ids), "Rewriting"), 1):
            changes += self._changes(run_id, set())
            is_last = number == len(run_ids)
            if is_last or number % _RUNS_AT_ONCE == 0 or len(changes) >= _CHANGES_AT_ONCE:
                self._commit(changes)
                changes = []

    def _changes(self, run_id: str, done: set[str]) -> list[_Change]:
        fingerprints, events = self._snapshot(run_id)
        if not events:
            return []
        old = {slot_of(event): event for event in events}
        new = {
            slot_of(event): event for run in by_run(self._edit(events)).values() for event in run
        }
        changes = []
        for slot in old | new:
            if slot not in done and old.get(slot) != new.get(slot):
                names = [name_of(old[slot])] if slot in old else []
                replaced = {name: fingerprints[name] for name in names}
                changes.append(_Change(run_id, slot, replaced, [new[slot]] if slot in new else []))
        # A rewrite that changes nothing still clears the text that the run no longer shows.
        return changes or [_Change(run_id, "", {}, [])]

    def _commit(self, changes: list[_Change]) -> None:
        """Only another edit makes this start again. A run that grows does not."""
        done: defaultdict[str, set[str]] = defaultdict(set)
        for _ in range(_TRIES):
            conflicts = self._apply(changes, done) if changes else set()
            if not conflicts:
                return
            changes = [each for run_id in conflicts for each in self._changes(run_id, done[run_id])]
        raise StoreBusyError(f"others keep editing the run {min(conflicts)}; repeat the command")

    def _apply(self, changes: list[_Change], done: dict[str, set[str]]) -> set[str]:
        replaced: dict[str, Fingerprints] = {}
        for change in changes:
            replaced.setdefault(change.run_id, {}).update(change.old)
        try:
            conflicts = set(self._send(Patch(replaced, (e for c in changes for e in c.new))))
        except BatchTooLargeError:
            half = len(changes) // 2
            if not half:
                raise
            return self._apply(changes[:half], done) | self._apply(changes[half:], done)
        for change in changes:
            if change.run_id not in conflicts:
                done[change.run_id].add(change.slot)
        return conflicts

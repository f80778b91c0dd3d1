"""What a store remembers of erased runs and users, and which events it drops because of that.

The records hold no personal text. A run is its id and a hash of its project. A user is a salted
hash and the time of the erasure.
"""

import abc
import hashlib
import hmac
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from spanloom._runs.ownership import own_id
from spanloom._runs.run_info import info_of, labelled, users_named
from spanloom._runs.tree import Tree, one_tree
from spanloom._schema.events import Event, by_run, marks_in, spans_in, time_of, to_micros, to_time
from spanloom._schema.queries import RunQuery
from spanloom._schema.records import ScoreRecord
from spanloom._schema.run import RunSummary
from spanloom._schema.scores import ANY_PROJECT

RunKey = tuple[str, str]
"""A run's project and id."""


class ErasedRun(NamedTuple):
    """The record of an erased run."""

    id: str
    project_hash: int
    with_user: bool
    """Whether it went with its user. Such a run cannot be restored."""

    @classmethod
    def of(cls, project: str, run_id: str, with_user: bool) -> "ErasedRun":
        return cls(run_id, _project_hash(project), with_user)


def _project_hash(project: str) -> int:
    digest = hashlib.sha256(project.encode(errors="replace")).digest()
    return int.from_bytes(digest[:8], signed=True)


class Erasures(abc.ABC):
    """A store's records of erasure. The store looks them up, and this class applies the rules."""

    salts: Sequence[bytes] = ()
    """Empty until a user is erased. Without transactions, two first erasures may each make one."""
    latest = 0
    """When a user was last erased, in microseconds since 1970."""

    @abc.abstractmethod
    def find_runs(self, run_ids: list[str]) -> Iterable[ErasedRun]:
        """Look up the records with these ids."""

    @abc.abstractmethod
    def find_users(self, hashes: list[bytes]) -> Mapping[bytes, int]:
        """Look up when each of these users was last erased, if ever."""

    @staticmethod
    def user_hash(salt: bytes, user_id: str, project: str | None) -> bytes:
        """Return what stands for a user who is erased in one project, or with None in all."""
        return hmac.digest(salt, ascii((project, user_id)).encode(), "sha256")[:16]

    def erased(self, runs: Iterable[RunKey]) -> dict[RunKey, ErasedRun]:
        """Return the record of each of these runs that has been erased."""
        # What a project adds to another's trace is stored, and erased, under an id of its own.
        ids = {(project, run_id): (run_id, own_id(project, run_id)) for project, run_id in runs}
        records: dict[str, list[ErasedRun]] = {}
        for record in self.find_runs([each for pair in ids.values() for each in pair]):
            records.setdefault(record.id, []).append(record)
        if not records:
            return {}
        found = {}
        for project, run_id in ids:
            for stored_id in ids[project, run_id]:
                for record in records.get(stored_id, ()):
                    if project == ANY_PROJECT or record.project_hash == _project_hash(project):
                        found[project, run_id] = record
        return found

    def suspects(self, sent: Mapping[RunKey, Sequence[Event]]) -> list[RunKey]:
        """Return the runs that these events may show to be an erased user's. Mostly, none.

        It takes two facts, which may come in different batches: the user, and an early start.
        """
        if not self.salts:
            return []
        users = {
            (project, run_id): {(project, user_id) for user_id in users_named(events)}
            for (project, run_id), events in sent.items()
        }
        erased = self._erased_at(set().union(*users.values()))
        latest = to_time(self.latest)
        suspects = []
        for run, events in sent.items():
            names_erased_user = not users[run].isdisjoint(erased)
            if names_erased_user or min(map(time_of, events)) < latest:
                suspects.append(run)
        return suspects

    def of_erased_users(
        self,
        sent: Mapping[RunKey, Sequence[Event]],
        load: Callable[[list[str]], Iterable[Sequence[Event]]],
    ) -> list[RunKey]:
        """Return the runs that began before their user was erased, by what is stored and sent.

        `load` gives the stored events of some runs. It may leave their content out.
        """
        suspects = self.suspects(sent)
        if not suspects:
            return []
        loaded = load([run_id for _, run_id in suspects])
        stored = {events[0].run_id: events for events in loaded if events}
        users = {}
        starts = {}
        for run in suspects:
            project, run_id = run
            events = [*stored.get(run_id, ()), *sent[run]]
            events = [e for e in events if e.project == project and not ScoreRecord.matches(e)]
            if not any(users_named(events)):
                continue
            user_id, starts[run] = _user_and_start(by_run(events)[run_id])
            if user_id is not None:
                users[run] = project, user_id
        erased_at = self._erased_at(set(users.values()))
        return [run for run, user in users.items() if starts[run] < erased_at.get(user, 0)]

    def _erased_at(self, users: set[tuple[str, str]]) -> dict[tuple[str, str], int]:
        """Return when these users, each a project and an id, were erased, for those who were."""
        hashes = [
            (self.user_hash(salt, user_id, scope), (project, user_id))
            for project, user_id in users
            for scope in (project, None)
            for salt in self.salts
        ]
        times = self.find_users([name for name, _ in hashes]) if hashes else {}
        found: dict[tuple[str, str], int] = {}
        for name, user in hashes:
            if name in times:
                found[user] = max(times[name], found.get(user, 0))
        return found


def _user_and_start(events: list[Event]) -> tuple[str | None, int]:
    """Return a run's user and start, as `assemble` would give them."""
    tree = Tree(one_tree(spans_in(events), min(map(time_of, events))))
    info = labelled(info_of(events), tree, marks_in(events))
    return info.user_id, to_micros(tree.root.started_at)


def by_run_key(events: Iterable[Event]) -> dict[RunKey, list[Event]]:
    """Group events by project and run."""
    runs: dict[RunKey, list[Event]] = {}
    for event in events:
        runs.setdefault((event.project, event.run_id), []).append(event)
    return runs


def runs_to_erase(
    search: Callable[[RunQuery], list[RunSummary]],
    user_id: str,
    project: str | None,
    remember: Callable[[], int],
) -> list[RunSummary]:
    """Record a user's erasure with `remember`, which returns its time. Returns the runs to delete.

    Those are all that were stored by then, whatever their app's clock says.
    """
    query = RunQuery(user_id=user_id, project=project)
    found = {run.id: run for run in search(query)}
    erased_at = to_time(remember())
    # A run may have arrived between the search and the record.
    found |= {run.id: run for run in search(structs.replace(query, until=erased_at))}
    return sorted(found.values(), key=lambda run: run.started_at, reverse=True)


class HeldErasures(Erasures):
    """The records of erasure of a store that keeps them in memory."""

    def __init__(self) -> None:
        self.runs: dict[str, dict[int, bool]] = {}
        """By id and project's hash, whether the run went with its user."""
        self.users: dict[bytes, int] = {}
        self.edited: set[str] = set()
        """The ids of the runs that have been rewritten."""

    def find_runs(self, run_ids: list[str]) -> Iterator[ErasedRun]:
        for run_id in run_ids:
            for project_hash, with_user in self.runs.get(run_id, {}).items():
                yield ErasedRun(run_id, project_hash, with_user)

    def find_users(self, hashes: list[bytes]) -> dict[bytes, int]:
        return {name: self.users[name] for name in hashes if name in self.users}

    def add_run(self, record: ErasedRun) -> None:
        self.runs.setdefault(record.id, {})[record.project_hash] = record.with_user

    def remove_run(self, record: ErasedRun) -> None:
        self.runs[record.id].pop(record.project_hash, None)

    def add_user(self, name: bytes, erased_at: int) -> None:
        self.users[name] = max(erased_at, self.users.get(name, 0))
        self.latest = max(erased_at, self.latest)

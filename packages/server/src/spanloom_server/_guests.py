"""Appends by a guest: a program on this machine that sends neither the token nor a key.

A guest may add to any run whose id it knows, since a run can span the processes of several users.
It may not replace what is stored, and the answer that it gets does not depend on what is stored.
"""

from collections.abc import Iterator
from datetime import UTC, datetime

from fastapi import HTTPException
from msgspec import structs

from spanloom import Event, Mark, Run, Span, SpanEnd, SpanStart, Store
from spanloom.adapter import Attr, warn_once
from spanloom.records import HeartbeatRecord, LabelsRecord, MediaRecord, RepeatRecord, ScoreRecord
from spanloom.stores import BudgetAnswer, BudgetReport, assemble, by_run, separate_projects
from spanloom_server._scope import Scope

_GUEST = "guest"
"""The actor of a guest's scores, and an attribute of a guest's root for as long as that is open."""


class GuestScope(Scope):
    """The store, for the routes that append."""

    def add(self, events: list[Event]) -> None:
        groups: dict[tuple[str, str], list[Event]] = {}
        for event in map(_as_a_guests, events):
            groups.setdefault((event.project, event.run_id), []).append(event)
        batch = _Batch(self._store)
        for sent in groups.values():
            batch.admit(sent)
        super().add(batch.admitted)

    def add_score(self, score: Mark) -> None:
        """Store the score. A 404 for another project's run would tell that the run exists."""
        self.add([score])

    def count_foreign_scores(self, added: list[Event]) -> int:
        """Count none, for the same reason."""
        return 0

    def spend(self, reports: list[BudgetReport]) -> list[BudgetAnswer]:
        """Refuse. The answer tells what a key has spent, and a report can use its budget up."""
        reason = "a shared budget needs the token that `spanloom ui` printed"
        raise HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})


class _Batch:
    """The events of one request that may be stored."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._runs: dict[str, list[Event]] = {}
        self.admitted: list[Event] = []

    def admit(self, sent: list[Event]) -> None:
        """Take what may be added of one project's events for one run."""
        run_id = sent[0].run_id
        # What goes under another project's id becomes a run of its own, and never a conflict.
        placed, _ = separate_projects(sent, self._owners, self._events, is_shared=False)
        if placed and placed[0].run_id != run_id:
            self.admit(list(placed))
            return
        sent = list(placed) or sent
        owner = self._owners([run_id]).get(run_id, sent[0].project)
        if owner == sent[0].project:
            sent = _additions(sent, self._events(run_id))
            self._events(run_id).extend(sent)
        self.admitted += sent

    def _events(self, run_id: str) -> list[Event]:
        if run_id not in self._runs:
            self._runs[run_id] = list(self._store.events(run_id, content=False))
        return self._runs[run_id]

    def _owners(self, run_ids: list[str]) -> dict[str, str]:
        """Return the project of each of these runs that has any event but a score."""
        return {
            run_id: event.project
            for run_id in run_ids
            for event in self._events(run_id)
            if not ScoreRecord.matches(event)
        }


def _as_a_guests(event: Event) -> Event:
    """Note who sent a score or began a run, since a guest may revise only what a guest sent."""
    if ScoreRecord.matches(event):
        # One from the future would outrank the owner's later scores.
        return structs.replace(event, actor=_GUEST, at=min(event.at, datetime.now(UTC)))
    if isinstance(event, SpanStart) and event.span.parent_id is None:
        span = structs.replace(event.span, attrs=event.span.attrs | {_GUEST: True})
        return structs.replace(event, span=span)
    return event


def _additions(sent: list[Event], stored: list[Event]) -> list[Event]:
    """Change or leave out the sent events, wherever they would replace something stored."""
    if not stored:
        return sent
    run = _StoredRun(stored)
    added: list[Event] = []
    for event in sent:
        if isinstance(event, Mark):
            if run.takes_mark(event):
                added.append(event)
        elif run.takes_span(event):
            added.append(structs.replace(event, span=run.placed(event.span)))

    if not added or run.takes_any_labels:
        return added
    if not _is_relabelled(assemble(stored), assemble([*stored, *added])):
        return added
    warn_once(
        "labels that came without the token were left out, "
        "since they would change those of a run that is yours or has ended"
    )
    return [run.unlabelled(event) for event in added if not LabelsRecord.matches(event)]


class _StoredRun:
    """What a run holds already, by id."""

    def __init__(self, stored: list[Event]) -> None:
        [events] = by_run(stored).values()
        self._marks = {event.id: event for event in events if isinstance(event, Mark)}
        self._spans = {event.span.id: event for event in events if not isinstance(event, Mark)}
        roots = [event for event in self._spans.values() if event.span.parent_id is None]
        self._root = min(roots, key=lambda event: event.span.started_at, default=None)
        self._owners_scores = {
            (score.name, mark.span_id)
            for mark, score in ScoreRecord.read_all(self._marks.values())
            if mark.actor != _GUEST
        }

    @property
    def takes_any_labels(self) -> bool:
        """Whether the run is a guest's, and is still going."""
        if self._root is None:
            return True
        return isinstance(self._root, SpanStart) and _GUEST in self._root.span.attrs

    def takes_mark(self, mark: Mark) -> bool:
        """Whether the mark is new. Only a heartbeat takes the place of an earlier one."""
        if mark.id in self._marks:
            return HeartbeatRecord.matches(mark) and HeartbeatRecord.matches(self._marks[mark.id])
        score = ScoreRecord.read(mark)
        if score is not None and (score.name, mark.span_id) in self._owners_scores:
            # Filters and means go by the latest score of each name.
            warn_once(
                "a score that came without the token was left out, "
                "since it would take the place of one of yours"
            )
            return False
        if MediaRecord.matches(mark):
            # Under another id, it would stand in for the stored bytes with that hash.
            media = MediaRecord.read(mark)
            return media is not None and mark.id == media.mark_id
        # Only a store may say that another run pays for a call.
        return not RepeatRecord.matches(mark)

    def takes_span(self, event: SpanStart | SpanEnd) -> bool:
        """Whether the span is new, or this is the end of one that is still open."""
        known = self._spans.get(event.span.id)
        return known is None or (isinstance(known, SpanStart) and isinstance(event, SpanEnd))

    def placed(self, span: Span) -> Span:
        """Put the span where it displaces none. A second root goes under the first."""
        known = self._spans.get(span.id)
        if known is not None:
            parent_id = known.span.parent_id
            started_at = known.span.started_at
        elif span.parent_id is None and self._root is not None:
            parent_id = self._root.span.id
            started_at = span.started_at
        else:
            return span
        attrs = span.attrs
        if span.parent_id is None and parent_id is not None:
            attrs = attrs | {Attr.REMOTE_PARENT: True}
        return structs.replace(span, parent_id=parent_id, started_at=started_at, attrs=attrs)

    def unlabelled(self, event: Event) -> Event:
        """Strip the run's labels from an event, but for those of the start that it replaces."""
        if isinstance(event, Mark):
            return event
        attrs = {name: value for name, value in event.span.attrs.items() if name != Attr.METADATA}
        info = event.run
        if info is not None:
            info = structs.replace(info, user_id=None, session_id=None, tags=None, metadata={})
        start = self._spans.get(event.span.id)
        if start is not None:
            info = start.run
            if Attr.METADATA in start.span.attrs:
                attrs[Attr.METADATA] = start.span.attrs[Attr.METADATA]
        return structs.replace(event, span=structs.replace(event.span, attrs=attrs), run=info)


def _is_relabelled(before: Run, after: Run) -> bool:
    """Whether a label is replaced. A new user counts too: naming an erased one deletes the run."""
    return before.user_id != after.user_id or not set(_labels(before)) <= set(_labels(after))


def _labels(run: Run) -> Iterator[tuple[str, str]]:
    """Yield each label of the run but its user, in a form that can be compared."""
    if run.session_id is not None:
        yield "session", run.session_id
    for item in run.metadata.items():
        yield "metadata", repr(item)
    # Tags of any other form are only ever added to.
    if isinstance(run.tags, dict):
        for item in run.tags.items():
            yield "tag", repr(item)

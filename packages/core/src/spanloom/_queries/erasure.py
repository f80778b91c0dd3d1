"""Remove a text or a user from a store."""

import json
from typing import Any, NamedTuple

from spanloom._runs.assembly import assemble
from spanloom._runs.edits import Mapper, TextEditor, like, text_scrubber
from spanloom._schema.budgets import BudgetStore
from spanloom._schema.errors import SettingError
from spanloom._schema.events import Event, Mark
from spanloom._schema.queries import RunQuery
from spanloom._schema.records import ScoreRecord
from spanloom._schema.run import RunSummary
from spanloom._schema.scores import AWAITED
from spanloom._schema.sinks import ErasingStore, QueryStore, Store
from spanloom._stores.queries import queryable

_LOGPROBS = ("logprobs", "logprobsResult")
_SHORTEST_MATCH = 3


class Scrubbed(NamedTuple):
    runs: list[RunSummary]
    """Those that held the text, newest first."""
    unfinished: list[str]
    """The ids of those among them that have not ended, and so may write it again."""


class _Scrubber:
    """The edit that replaces a text, in any case, wherever it stands."""

    def __init__(self, text: str) -> None:
        # Tool results are often JSON in a string, where the text is escaped.
        spellings = {text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
        self.spellings = spellings | {json.dumps(each)[1:-1] for each in spellings}
        self._scrub = text_scrubber(self.spellings)

    def __call__(self, events: list[Event]) -> list[Event]:
        editor = TextEditor(self._scrub)
        edited = list(map(editor.event, events))
        remover = _LogprobsRemover()
        for old, new in zip(events, edited, strict=True):
            if isinstance(new, Mark) and new != old:
                new.attrs = remover.value(new.attrs)
        return edited

    def changes(self, events: list[Event]) -> bool:
        return self(events) != events


class _LogprobsRemover:
    """They spell a reply's text out once more, token by token."""

    def __init__(self) -> None:
        self._items = Mapper(self.value)

    def value(self, value: Any) -> Any:
        if isinstance(value, list):
            return self._items(value)
        if not isinstance(value, dict):
            return value
        fields = {}
        for key, item in value.items():
            is_logprobs = key in _LOGPROBS and isinstance(item, dict | list)
            fields[key] = None if is_logprobs else self.value(item)
        return like(value, fields)


def scrub(store: Store, text: str, dry_run: bool) -> Scrubbed:
    """Replace `text` in every run."""
    if len(text.strip()) < _SHORTEST_MATCH:
        raise SettingError(f"--match needs at least {_SHORTEST_MATCH} characters")
    scrubber = _Scrubber(text)
    found = {
        run.id: run
        for spelling in scrubber.spellings
        for status in (None, AWAITED)
        for run in store.search(RunQuery(text=spelling, status=status))
    }
    runs = []
    unfinished = []
    for run in sorted(found.values(), key=lambda run: run.started_at, reverse=True):
        events = store.events(run.id)
        # A search sets accents aside, so it finds more runs than hold the text as it was given.
        if scrubber.changes(events):
            runs.append(run)
            if _is_unfinished(events):
                unfinished.append(run.id)
    if dry_run:
        return Scrubbed(runs, unfinished)

    # First, since the rewrite clears the bytes that this leaves too.
    if isinstance(store, BudgetStore):
        store.scrub_budgets(text)
    _rewrite(store, scrubber, [run.id for run in runs])
    # A run may have written the text again and ended meanwhile. Nobody would be told to repeat.
    ended = [each for each in unfinished if not _is_unfinished(store.events(each, content=False))]
    if ended:
        _rewrite(store, scrubber, ended)
    return Scrubbed(runs, [each for each in unfinished if each not in ended])


def _rewrite(store: Store, scrubber: _Scrubber, run_ids: list[str]) -> None:
    # A start that its end has replaced, or an event that came twice, may have left the text behind.
    stored = [json.dumps(each, ensure_ascii=False)[1:-1] for each in scrubber.spellings]
    left = store.holding(stored) if isinstance(store, QueryStore) else []
    store.rewrite(list(dict.fromkeys([*run_ids, *left])), scrubber)


def _is_unfinished(events: list[Event]) -> bool:
    """Tell whether more of a run may come. The rest of a lost one may wait in a spool."""
    if all(map(ScoreRecord.matches, events)):
        return False
    return any(span.status in ("running", "lost") for span in assemble(events).spans)


def delete_user(store: Store, user_id: str, project: str | None, dry_run: bool) -> list[RunSummary]:
    """Delete a user's runs, and return them."""
    if isinstance(store, ErasingStore) and not dry_run:
        return store.delete_user(user_id, project)
    runs = queryable(store).search(RunQuery(user_id=user_id, project=project))
    if not dry_run:
        store.delete([run.id for run in runs])
    return runs

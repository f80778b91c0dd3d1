"""Remove text, or old runs, from a store."""

import json
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from spanloom._runs.editing import TextEditor
from spanloom._schema.errors import SettingError
from spanloom._schema.events import Event, Mark
from spanloom._schema.markers import SCRUBBED
from spanloom._schema.queries import QueryStore
from spanloom._schema.run import RunSummary
from spanloom._schema.scores import AWAITED
from spanloom._schema.sinks import RunQuery, Store

_LOGPROBS = ("logprobs", "logprobsResult")
_SHORTEST_MATCH = 3
_WAIT = timedelta(days=1)


def scrub(store: Store, text: str, dry_run: bool) -> list[RunSummary]:
    """Replace `text`, in any case, wherever it stands. Returns the runs that held it."""
    if len(text.strip()) < _SHORTEST_MATCH:
        raise SettingError(f"--match needs at least {_SHORTEST_MATCH} characters")
    # Tool results are often JSON in a string, where the text is escaped.
    spellings = {text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
    spellings |= {json.dumps(each)[1:-1] for each in spellings}
    pattern = re.compile("|".join(map(re.escape, sorted(spellings, key=len)[::-1])), re.I)
    stand_in = "*" if pattern.search(SCRUBBED) else SCRUBBED

    def edit(events: list[Event]) -> list[Event]:
        edited = list(map(TextEditor(lambda each: pattern.sub(stand_in, each)).event, events))
        for old, new in zip(events, edited, strict=True):
            if isinstance(new, Mark) and new != old:
                new.attrs = _without_logprobs(new.attrs)
        return edited

    # A search sets accents aside, so it finds more runs than hold the text as it was given.
    asked = [RunQuery(text=each, status=status) for each in spellings for status in (None, AWAITED)]
    found = {run.id: run for query in asked for run in store.search(query)}
    runs = {key: run for key, run in found.items() if edit(old := store.events(key)) != old}
    if not dry_run:
        # A start that its end has replaced, or an event that came twice, may have left it behind.
        stored = [json.dumps(each, ensure_ascii=False)[1:-1] for each in spellings]
        left = store.holding(stored) if isinstance(store, QueryStore) else []
        store.rewrite(list({*runs, *left}), edit)
    return sorted(runs.values(), key=lambda run: run.started_at, reverse=True)


def _without_logprobs(value: Any) -> Any:
    """They spell a reply's text out once more, token by token."""
    if isinstance(value, list):
        return list(map(_without_logprobs, value))
    if not isinstance(value, dict):
        return value
    return {
        key: None if key in _LOGPROBS and isinstance(item, dict | list) else _without_logprobs(item)
        for key, item in value.items()
    }


def to_prune(
    store: Store, project: str | None, before: datetime | None, keep: int | None
) -> list[RunSummary]:
    """The runs that started before a moment, and are not among the newest. Running ones stay.

    Scores whose run has not come in a day go the same way.
    """
    runs = store.search(RunQuery(project=project))[keep or 0 :]
    runs += store.search(RunQuery(project=project, status=AWAITED, until=datetime.now(UTC) - _WAIT))
    return [r for r in runs if r.status != "running" and (before is None or r.started_at < before)]

"""The screens that list things: runs, sessions, a session's turns, and what a filter offers."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import quote

from msgspec import Struct, structs

from spanloom._queries.lookup import resumers
from spanloom._queries.search import each_found, found_runs, session_runs
from spanloom._reports.account import Line, account
from spanloom._reports.excerpts import Excerpt, Passage, excerpt, passages_of
from spanloom._reports.previews import error_text, line, preview
from spanloom._reports.stories import stories
from spanloom._runs.assembly import assemble
from spanloom._runs.dialogue import as_text
from spanloom._runs.order import after, cursor_of, unpaged
from spanloom._runs.sums import Row
from spanloom._schema.events import to_time
from spanloom._schema.queries import RunQuery
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.sinks import Store
from spanloom._schema.sums import Grouping, Tally
from spanloom._stores.queries import queryable
from spanloom._viewer.screens.options import Options
from spanloom._viewer.screens.scores import score_charts
from spanloom._viewer.screens.sums import Sums, add_up, only, score_sums, sums
from spanloom._viewer.story import Headline, headline

_AnyRun = TypeVar("_AnyRun", bound=RunSummary)

_RUNS_A_PAGE = 50
_SESSIONS_A_PAGE = 30
_TURNS_A_PAGE = 50
_TURNS_BEFORE_A_MATCH = 10
_RUNS_A_TURN = 5
_MOST_SPANS_READ = 5000
_MOST_CHOICES = 1000
_LONGEST_CHOICE = 200
_RUNS_SAMPLED = 500


class RunRow(Struct, frozen=True, kw_only=True):
    id: str
    headline: Headline
    user_id: str | None
    release: str | None
    error: str
    error_count: int
    resumes: str | None
    is_resumed: bool
    excerpt: Excerpt | None


class RunList(Struct, frozen=True):
    rows: list[RunRow]
    next: str | None


class SessionRow(Struct, frozen=True, kw_only=True):
    id: str
    project: str
    user_id: str | None
    question: str
    """Of the latest run that matches, as the user and the excerpt are."""
    excerpt: Excerpt | None
    last_at: datetime
    sums: Sums


class SessionList(Struct, frozen=True):
    rows: list[SessionRow]
    next: int | None
    """What `skip` is for the next page."""


class TurnView(Struct, frozen=True):
    """A run, with the runs that resume it."""

    headline: Headline
    lines: list[Line]


class Conversation(Struct, frozen=True, kw_only=True):
    id: str
    users: list[str]
    headline: Headline
    """The figures of all its runs."""
    earlier: int
    """How many turns are left out before those shown."""
    later: int
    turns: list[TurnView]
    matches: list[int]
    """The numbers of the turns that match the filters, unless all do."""


def runs(store: Store, query: RunQuery, options: Options) -> RunList:
    """List a page of runs, each with the place where the search's words stand in it."""
    most = query.limit or _RUNS_A_PAGE
    now = datetime.now(UTC)
    found = list(found_runs(store, structs.replace(query, limit=most + 1), now))
    shown = found[:most]
    resumed = resumers(store, shown)
    rows = [
        RunRow(
            id=run.id,
            headline=headline([run], now),
            user_id=run.user_id,
            release=run.release,
            error=line(error_text(run.error), 200),
            error_count=run.error_count,
            resumes=run.resumes,
            is_resumed=run.id in resumed,
            excerpt=_excerpt(store, run, query.words),
        )
        for run in shown
    ]
    if len(found) == len(shown):
        return RunList(rows, None)
    return RunList(rows, cursor_of(after(query, shown[-1], now)))


def _excerpt(store: Store, run: RunSummary, words: str | None) -> Excerpt | None:
    """Look for the words in the question, and read the run only if they are not all there."""
    if not words:
        return None
    found = excerpt(words, [Passage("question", None, run.question or "")])
    if (found and found.is_whole) or run.span_count > _MOST_SPANS_READ:
        return found
    events = store.events(run.id)
    if not events:
        return found
    return excerpt(words, passages_of(assemble(events)))


def total(store: Store, query: RunQuery, options: Options) -> Sums:
    """Add up all the matching runs."""
    return sums(only(_rows(store, query, Grouping())).total)


def _rows(store: Store, query: RunQuery, grouping: Grouping) -> list[Row]:
    [rows] = add_up(store, query, [grouping]).rows
    return rows


def sessions(store: Store, query: RunQuery, options: Options) -> SessionList:
    """List a page of sessions."""
    end = options.skip + _SESSIONS_A_PAGE
    found = _rows(store, query, Grouping("session", order=options.order, limit=end + 1))
    rows = [_session_row(store, query, row.total) for row in found[options.skip : end]]
    return SessionList([row for row in rows if row], end if len(found) > end else None)


def _session_row(store: Store, query: RunQuery, summed: Tally) -> SessionRow | None:
    """Describe a session by the latest of its runs that match."""
    search = queryable(store).search
    scope: dict[str, Any] = {"project": summed.detail, "session_id": summed.key}
    # The sum tells when that run began, which spares a search with every filter for each row.
    recent = search(RunQuery(**scope, until=to_time(summed.last_at + 1), limit=_RUNS_A_TURN))
    matching = [run for run in recent if run.started_at == to_time(summed.last_at)]
    if len(matching) != 1:
        matching = search(structs.replace(unpaged(query), **scope, limit=1))
    if not matching:
        return None
    [run] = matching
    # What a resumed run was asked is only the reply to its pause.
    asking = next((story[0] for story in stories(recent) if run in story), run)
    return SessionRow(
        id=run.session_id or "",
        project=run.project,
        user_id=run.user_id,
        question=preview(asking.question, 200),
        excerpt=_excerpt(store, run, query.words),
        last_at=to_time(summed.last_at),
        sums=sums(summed),
    )


def session(store: Store, query: RunQuery, options: Options) -> Conversation:
    """Show the turns of one session that are asked for, or those around its latest match."""
    found = session_runs(store, query.session_id or "", query.project)
    turns = _turns(found)
    matches = _matching_turns(store, unpaged(query), turns)
    first = options.first_turn
    last = options.last_turn
    if first is None:
        first = len(turns) - _TURNS_A_PAGE + 1
        if matches:
            first = min(first, matches[-1] - _TURNS_BEFORE_A_MATCH)
        last = max(first, 1) + _TURNS_A_PAGE - 1
    earlier = min(max(first, 1), len(turns)) - 1
    shown = []
    for story in turns[earlier:last]:
        for run in story:
            events = store.events(run.id)
            if events:
                shown.append(assemble(events, run.resumes))
    return conversation(found, shown, earlier, matches)


def _matching_turns(store: Store, query: RunQuery, turns: list[list[RunSummary]]) -> list[int]:
    if query == RunQuery(session_id=query.session_id, project=query.project):
        return []
    ids = {run.id for run in each_found(store, query)}
    matches = [n for n, story in enumerate(turns, 1) if any(run.id in ids for run in story)]
    return matches if len(matches) < len(turns) else []


def conversation(
    every: Sequence[RunSummary], shown: Iterable[Run], earlier: int = 0, matches: Iterable[int] = ()
) -> Conversation:
    """Tell the `shown` runs as turns. `every` holds all of the session's runs, oldest first."""
    turns = [TurnView(headline(story), account(story)) for story in _turns(shown)]
    return Conversation(
        id=every[0].session_id or "",
        users=list(dict.fromkeys(run.user_id for run in every if run.user_id)),
        headline=structs.replace(headline(every), run_ids=[]),
        earlier=earlier,
        later=len(stories(every)) - earlier - len(turns),
        turns=turns,
        matches=list(matches),
    )


def _turns(found: Iterable[_AnyRun]) -> list[list[_AnyRun]]:
    return sorted(stories(found), key=lambda story: story[0].started_at)


def choices(store: Store, query: RunQuery, options: Options) -> list[tuple[str, int | None]]:
    """List the values that a filter offers, the most frequent first.

    Each comes with its number of runs, if that is known.
    """
    if options.of == "score":
        charts = score_charts(score_sums(store, query), bars=1)
        offers = [offer for chart in charts for offer in chart.offers]
        return [(offer, None) for offer in offers[:_MOST_CHOICES]]
    if options.of == "meta":
        return [(pair, None) for pair in _recent_metadata(store, query)]
    rows = _rows(store, query, Grouping(options.of, order="runs", limit=_MOST_CHOICES))
    return [(row.total.key, row.total.runs) for row in rows if row.total.key]


def _recent_metadata(store: Store, query: RunQuery) -> list[str]:
    newest = queryable(store).search(structs.replace(unpaged(query), limit=_RUNS_SAMPLED))
    pairs = Counter(_pair(key, value) for run in newest for key, value in run.metadata.items())
    return [pair for pair, _ in pairs.most_common(_MOST_CHOICES) if len(pair) <= _LONGEST_CHOICE]


def _pair(key: str, value: object) -> str:
    """Write metadata as the API's `meta` reads it, with no more escapes than it needs."""
    escaped = re.sub("=|%(?=[0-9a-fA-F]{2})", lambda sign: quote(sign[0]), key)
    return f"{escaped}={as_text(value)}"

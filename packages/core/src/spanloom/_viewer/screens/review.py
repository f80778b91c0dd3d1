"""What a reviewer reads of one run before scoring it."""

from datetime import UTC, datetime

from msgspec import Struct

from spanloom._queries.lookup import load, story_of
from spanloom._reports.previews import error_text
from spanloom._runs.dialogue import as_text, turns_of
from spanloom._runs.tree import Tree
from spanloom._schema.errors import RunNotFoundError
from spanloom._schema.queries import RunQuery
from spanloom._schema.run import Run
from spanloom._schema.sinks import Store
from spanloom._stores.queries import queryable
from spanloom._viewer.screens.options import Options
from spanloom._viewer.story import Headline, headline


class Card(Struct, frozen=True, kw_only=True):
    id: str
    headline: Headline
    user_id: str | None
    release: str | None
    turns: list[tuple[str | None, str | None]]
    """Each question and its answer, whole."""
    error: str
    scores: list[tuple[str, str, str | None]]
    """The latest of each name on the run itself: its name, value and comment."""


def card(store: Store, query: RunQuery, options: Options) -> Card:
    """Show the run whose id the query has. A pause and its resume read as one run."""
    wanted = RunQuery(project=query.project, id_prefix=query.id_prefix, limit=1)
    found = queryable(store).search(wanted)
    story = list(load(store, story_of(store, found[0]))) if found else []
    if not story:
        raise RunNotFoundError("there is no such run")
    [run] = found
    latest = {score.name: score for score in run.scores if score.span_id is None}
    return Card(
        id=run.id,
        headline=headline(story, datetime.now(UTC)),
        user_id=run.user_id,
        release=run.release,
        turns=_turns(story),
        error=error_text(story[-1].error),
        scores=[(score.name, as_text(score.value), score.comment) for score in latest.values()],
    )


def _turns(story: list[Run]) -> list[tuple[str | None, str | None]]:
    turns = turns_of(Tree(story[0].spans))
    if turns:
        return [(turn.question, turn.answer) for turn in turns]
    return [(story[0].question, story[-1].answer)]

"""A score for someone who writes to a store directly, such as a command or a server."""

from spanloom._privacy.cleaner import Cleaner, clean_score
from spanloom._safety.guard import warn_once
from spanloom._schema.events import Mark
from spanloom._schema.scores import ANY_PROJECT, score_mark
from spanloom._settings import settings


def score_event(
    run_id: str,
    name: str,
    value: object,
    comment: str | None = None,
    span_id: str | None = None,
    project: str | None = None,
) -> Mark:
    """Make the event that stores a score, checked and masked. Raises SettingError.

    With a `project`, it counts only if the run is in that one.
    """
    mark = score_mark(project or ANY_PROJECT, run_id, name, value, comment, span_id)
    return clean_score(mark, Cleaner(settings.current.policy, _anonymizer_failed))


def _anonymizer_failed(how: str) -> None:
    warn_once(f"the anonymizer {how}; the parts of a score that it failed on are withheld")

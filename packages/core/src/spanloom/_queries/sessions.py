"""Find a session's runs."""

from spanloom._queries.searching import check_query, each_found
from spanloom._schema.errors import RunNotFoundError, SettingError
from spanloom._schema.queries import RunQuery
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import Store


def session_runs(store: Store, session_id: str, project: str | None = None) -> list[RunSummary]:
    """Oldest first. A session belongs to its project, so an id that two use needs `project`."""
    found = list(each_found(store, check_query(RunQuery(session_id=session_id, project=project))))
    if not found:
        where = "" if project is None else f" in the project {project}"
        raise RunNotFoundError(
            f"there is no session {session_id}{where}; `spanloom cost --by session` lists them"
        )
    if len(projects := sorted({run.project for run in found})) > 1:
        raise SettingError(
            f"the projects {', '.join(projects)} each have a session {session_id}; "
            "choose one with --project"
        )
    return found[::-1]

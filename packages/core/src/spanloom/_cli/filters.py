"""The options that choose runs. A parameter of `_read_filters` is an option of every command."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from typer import Option

from spanloom._cli import options
from spanloom._queries.search import RUN_STATUSES, check_query
from spanloom._runs.days import LOCAL, zone_named
from spanloom._runs.scores import score_filter
from spanloom._schema.errors import SettingError
from spanloom._schema.queries import RunQuery


class Filters(NamedTuple):
    query: RunQuery
    zone: str


NO_FILTERS = Filters(RunQuery(), LOCAL)


def _read_filters(
    project: options.Project = None,
    status: Annotated[
        str | None,
        Option("--status", metavar="STATUS", help=f"{', '.join(RUN_STATUSES)} (error or lost)."),
    ] = None,
    session: Annotated[str | None, Option(metavar="ID", help="Only this session's runs.")] = None,
    user: Annotated[str | None, Option(metavar="ID", help="Only this user's runs.")] = None,
    release: Annotated[
        str | None, Option(metavar="NAME", help="Only the runs of this release of your app.")
    ] = None,
    tag: Annotated[
        list[str] | None,
        Option("--tag", metavar="TAG", help="Only runs with this tag. May be repeated."),
    ] = None,
    meta: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Only runs with this metadata. May be repeated."),
    ] = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Only runs that called this model.")
    ] = None,
    tool: Annotated[
        str | None, Option(metavar="NAME", help="Only runs that called this tool.")
    ] = None,
    min_cost: Annotated[
        float | None, Option(metavar="USD", help="Only runs that cost this much or more.")
    ] = None,
    score: Annotated[
        list[str] | None,
        Option(metavar="FILTER", help="Such as 'accuracy<0.5' or thumb=false. May be repeated."),
    ] = None,
    text: Annotated[
        str | None, Option("--text", metavar="TEXT", help="Only runs that hold this text.")
    ] = None,
    since: options.Since = None,
    until: options.Until = None,
    tz: Annotated[
        str | None,
        Option(metavar="ZONE", help="The time zone, if not local: Europe/Oslo, UTC, +05:30."),
    ] = None,
) -> Filters:
    zone_name = tz or LOCAL
    if zone_name == "utc":
        zone_name = "UTC"
    zone = zone_named(zone_name)
    query = RunQuery(
        project=project,
        status=status,
        session_id=session,
        user_id=user,
        release=release,
        tags=tuple(tag or ()),
        metadata=tuple(map(_metadata_pair, meta or ())),
        model=model,
        tool=tool,
        min_cost=min_cost,
        scores=tuple(map(score_filter, score or ())),
        text=text,
        since=options.moment(since, "--since", zone),
        until=options.moment(until, "--until", zone),
    )
    return Filters(check_query(query), zone_name)


def _metadata_pair(given: str) -> tuple[str, str]:
    key, sign, value = given.partition("=")
    if not key or not sign:
        raise SettingError(f"--meta {given}: give KEY=VALUE, such as plan=free")
    return key, value


def filtered(command: Callable[..., None]) -> Callable[..., None]:
    """Put the filters' options in the place of the command's parameter `filters`.

    That gets them as `Filters`. A parameter of the command's own wins over a filter of its name.
    """
    own = inspect.signature(command).parameters
    shared = inspect.signature(_read_filters).parameters.values()
    added = [parameter for parameter in shared if parameter.name not in own]

    @functools.wraps(command)
    def with_filters(**given: Any) -> None:
        chosen = {parameter.name: given.pop(parameter.name) for parameter in added}
        command(filters=_read_filters(**chosen), **given)

    parameters = []
    for parameter in own.values():
        if parameter.name == "filters":
            parameters += [each.replace(kind=parameter.kind) for each in added]
        else:
            parameters.append(parameter)
    # Typer reads both.
    with_filters.__dict__["__signature__"] = inspect.Signature(parameters)
    with_filters.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_filters

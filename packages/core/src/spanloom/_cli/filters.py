"""The options that choose runs, which every command with filters shares."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from spanloom._cli import options
from spanloom._cli.parameters import Option, with_parameters
from spanloom._queries.searching import STATUSES, check_query
from spanloom._runs.days import LOCAL, zone_named
from spanloom._runs.scores import score_filter
from spanloom._schema.errors import SettingError
from spanloom._schema.sinks import RunQuery
from spanloom._terminal import print_note


class Filters(NamedTuple):
    query: RunQuery
    zone: str


NONE = Filters(RunQuery(), LOCAL)


def _option(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=help)


def _filters(
    project: options.Project = None,
    status: Annotated[str | None, _option("--status", "STATUS", f"{', '.join(STATUSES)}.")] = None,
    session: Annotated[str | None, _option("--session", "ID", "Only this session's runs.")] = None,
    user: options.User = None,
    tag: Annotated[
        list[str] | None, _option("--tag", "TAG", "Only runs with this tag. May be repeated.")
    ] = None,
    meta: Annotated[
        list[str] | None,
        _option("--meta", "KEY=VALUE", "Only runs with this metadata. May be repeated."),
    ] = None,
    model: Annotated[
        str | None, _option("--model", "MODEL", "Only runs that called this model.")
    ] = None,
    tool: Annotated[
        str | None, _option("--tool", "NAME", "Only runs that called this tool.")
    ] = None,
    min_cost: Annotated[
        float | None, _option("--min-cost", "USD", "Only runs that cost this much or more.")
    ] = None,
    score: Annotated[
        list[str] | None,
        _option("--score", "FILTER", "Such as 'accuracy<0.5' or thumb=false. May be repeated."),
    ] = None,
    text: Annotated[str | None, _option("--text", "TEXT", "Only runs that hold this text.")] = None,
    since: options.Since = None,
    until: options.Until = None,
    tz: Annotated[
        str | None,
        _option("--tz", "ZONE", "The time zone, if not local: Europe/Oslo, UTC, +05:30."),
    ] = None,
) -> Filters:
    tz = "UTC" if tz == "utc" else tz or LOCAL
    zone = zone_named(tz)
    for pair in meta or ():
        if pair.find("=") < 1:
            raise SettingError(f"--meta {pair}: give KEY=VALUE, such as plan=free")
    query = RunQuery(
        project=project,
        status=status,
        session_id=session,
        user_id=user,
        tags=tuple(tag or ()),
        metadata=tuple(pair.partition("=")[::2] for pair in meta or ()),
        model=model,
        tool=tool,
        min_cost=min_cost,
        scores=tuple(map(score_filter, score or ())),
        text=text,
        since=options.moment(since, "--since", zone),
        until=options.moment(until, "--until", zone),
    )
    if query.since and query.until and query.until <= query.since:
        print_note("the period is empty: --until must be later than --since. A date means 00:00")
    return Filters(check_query(query), tz)


def filtered(command: Callable[..., None]) -> Callable[..., None]:
    """See `spanloom.cli.filtered`."""
    taken = inspect.signature(command).parameters
    shared = {k: v for k, v in inspect.signature(_filters).parameters.items() if k not in taken}

    @functools.wraps(command)
    def with_filters(**given: Any) -> None:
        command(filters=_filters(**{name: given.pop(name) for name in shared}), **given)

    parameters = [
        each.replace(kind=own.kind)
        for own in inspect.signature(command).parameters.values()
        for each in (shared.values() if own.name == "filters" else [own])
    ]
    return with_parameters(with_filters, parameters)

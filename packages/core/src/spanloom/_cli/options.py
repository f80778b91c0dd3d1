"""The arguments that commands share."""

import contextlib
import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated

from spanloom._cli.parameters import Argument, Option
from spanloom._queries import lookup
from spanloom._schema.errors import SettingError
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.sinks import RunQuery, Store
from spanloom._stores.scanning import queryable
from spanloom._terminal import print_note

RUN_HELP = "An id, a unique prefix of one, last, or an exported file."
_TIME_HELP = "The period's start: an age such as 12h or 7d, or a date or time such as 2026-01-31."

RunArgument = Annotated[str, Argument(metavar="RUN", help=RUN_HELP)]
OptionalRun = Annotated[
    str | None, Argument(metavar="RUN", help=f"{RUN_HELP} By default, all that match.")
]
UriOption = Annotated[
    str | None,
    Option(
        "--uri",
        metavar="STORE",
        help="A path or URI. By default, SPANLOOM_TRACKING_URI or ./spanloom.db.",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would change; change nothing.")]
Project = Annotated[
    str | None, Option("--project", metavar="NAME", help="Only this project's runs.")
]
User = Annotated[str | None, Option("--user", metavar="ID", help="Only this user's runs.")]
Since = Annotated[str | None, Option("--since", metavar="TIME", help=_TIME_HELP)]
Until = Annotated[
    str | None, Option("--until", metavar="TIME", help="The period's end, which is not included.")
]

_AGE = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def moment(text: str | None, flag: str, zone: tzinfo | None = None) -> datetime | None:
    """A time without a zone is in `zone`, or else local."""
    if text is None:
        return None
    if _AGE.fullmatch(text.strip().lower()) and "M" in text:
        advice = "write minutes as 30m, and months as days, such as 90d"
        # For `prune`, the wrong guess would delete nearly everything.
        if flag == "--older-than":
            raise SettingError(f"{flag} {text}: {advice}")
        print_note(f"{flag} {text} is taken for minutes; {advice}")
    try:
        if age := _AGE.fullmatch(text.strip().lower()):
            return datetime.now(UTC) - timedelta(seconds=float(age[1]) * _SECONDS[age[2]])
        given = datetime.fromisoformat(text.strip())
        return given.replace(tzinfo=given.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        raise SettingError(
            f"{flag} {text}: give an age such as 7d, or a date such as 2026-01-31"
        ) from None


def dollars(amount: float | None, flag: str) -> float | None:
    """No comparison with "nan" ever fails."""
    if amount is not None and not math.isfinite(amount):
        raise SettingError(f"{flag} {amount}: give a number of dollars, such as 0.05")
    return amount


def nothing_found(noun: str, store: Store, is_filtered: bool) -> str:
    """It names the store, since a newcomer is often just in another folder."""
    where = f" in {path}" if (path := getattr(store, "path", None)) else ""
    if is_filtered and store.search(RunQuery(limit=1)):
        return f"No {noun}{where} match. `spanloom runs` lists what there is."
    return (
        f"No {noun} found{where}.\n"
        "`spanloom demo` makes some. If you expected your own, `spanloom doctor` may tell why."
    )


def named_store(uri: str | None) -> str | None:
    """A mistyped path must not read as an empty store."""
    return None if uri is None else lookup.existing(uri)


@contextlib.contextmanager
def scope(run: str | None, uri: str | None, wanted: RunQuery) -> Iterator[tuple[Store, RunQuery]]:
    """The query for one run, or for the matching runs of a file or of the store."""
    if run is not None and lookup.is_file_reference(run):
        run, uri = None, run
    if run is not None and wanted != RunQuery():
        raise SettingError("give a run or filters, not both")
    with lookup.opened(named_store(uri)) as store:
        yield store, wanted if run is None else RunQuery(id_prefix=lookup.find(store, run).id)


@contextlib.contextmanager
def selection(
    run: str | None, uri: str | None, wanted: RunQuery
) -> Iterator[tuple[Store, list[RunSummary]]]:
    with scope(run, uri, wanted) as (store, query):
        yield store, queryable(store).search(query)


def read_runs(run: str | None, uri: str | None, wanted: RunQuery | None = None) -> list[Run]:
    """The run that a RUN argument names, or the matching runs of a file or store, newest first."""
    with selection(run, uri, wanted or RunQuery()) as (store, found):
        return list(lookup.load(store, found))

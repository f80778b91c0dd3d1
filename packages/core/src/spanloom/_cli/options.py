"""The arguments and options that commands share, and the readers of their values."""

import math
from datetime import datetime, tzinfo
from typing import Annotated

from typer import Argument, Option

from spanloom._cli.terminal import print_note
from spanloom._runs.days import read_moment
from spanloom._schema.errors import SettingError

RUN_HELP = "An id, a unique prefix of one, last, or an exported file."
_TIME_HELP = "The period's start: an age such as 12h or 7d, or a date or time such as 2026-01-31."

RunArgument = Annotated[str, Argument(metavar="RUN", help=RUN_HELP)]
"""The Typer annotation of an argument that names a run, for `read_runs`."""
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
"""The Typer annotation of `--uri`, which names the store."""
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
"""The Typer annotation of `--json`."""
CsvOption = Annotated[bool, Option("--csv", help="Print CSV.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would change; change nothing.")]
Project = Annotated[
    str | None, Option("--project", metavar="NAME", help="Only this project's runs.")
]
Since = Annotated[str | None, Option("--since", metavar="TIME", help=_TIME_HELP)]
Until = Annotated[
    str | None, Option("--until", metavar="TIME", help="The period's end, which is not included.")
]


def refuse_with_json(as_json: bool, other: str, is_given: bool) -> None:
    """Refuse `--json` together with another form of output."""
    if as_json and is_given:
        raise SettingError(f"give --json or {other}, not both")


def moment(text: str | None, flag: str, zone: tzinfo | None = None) -> datetime | None:
    """Read an age or a time. A time without a zone is in `zone`, or else local."""
    if text is None:
        return None
    # For `prune`, a wrong guess would delete nearly everything.
    return read_moment(text, flag, zone, None if flag == "--older-than" else print_note)


def dollars(amount: float | None, flag: str) -> float | None:
    """Refuse an amount such as "nan", with which no comparison would ever fail."""
    if amount is not None and not math.isfinite(amount):
        raise SettingError(f"{flag} {amount}: give a number of dollars, such as 0.05")
    return amount

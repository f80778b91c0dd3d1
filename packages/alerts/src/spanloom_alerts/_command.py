"""`spanloom alerts`, and the same check as a job of the server."""

import logging
import re
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from spanloom import SettingError, Store, cli, get_tracking_uri
from spanloom.stores import RunQuery, open_store
from spanloom_alerts._rules import read_rules

RulesOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The alerts' rules. By default, those in pyproject.toml."),
]

_USUAL_VIEWER = "http://127.0.0.1:3000"
_SERVER = re.compile(r"(https?://)(?:[^/]*@)?([^#?]*)")

logger = logging.getLogger("spanloom")


def alerts(
    rules: RulesOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what is firing; send and change nothing.")
    ] = False,
    uri: cli.UriOption = None,
    as_json: cli.JsonOption = False,
) -> None:
    """Check the alerts' rules once, and send what is new."""
    # Apprise is slow to load, and only a check needs it.
    from spanloom_alerts._check import Checker, failures_of

    found = read_rules(rules)
    if not found:
        raise SettingError("no pyproject.toml has [[tool.spanloom.alerts]]; or give --rules FILE")
    viewer = _viewer_of(uri or get_tracking_uri())
    with open_store(uri) as store:
        if not store.search(RunQuery(limit=1)):
            cli.print_note("the store has no runs; --uri names another")
        outcomes = list(Checker(store, found).check(viewer, datetime.now(UTC), dry_run=dry_run))

    if as_json:
        cli.print_json(outcomes)
    elif not outcomes:
        cli.print_line("No alert is firing.")
    else:
        for outcome in outcomes:
            sent = f", sent to {outcome.sent}" if outcome.sent else ""
            cli.print_line(f"{outcome.title} ({outcome.state}{sent})", "bold")
            cli.print_line("\n".join(f"  {line}" for line in outcome.message.splitlines()))
    failures = failures_of(outcomes)
    for failure in failures:
        cli.print_note(failure)
    if failures:
        raise typer.Exit(1)


def _viewer_of(uri: str) -> str:
    """Give the address of a store's viewer, without any key that the URI holds."""
    server = _SERVER.match(uri)
    return server[1] + server[2] if server else _USUAL_VIEWER


def start_checks(store: Store, *, rules: RulesOption = None) -> Callable[[str | None], None] | None:
    """Refuse a wrong rule, and give the server the function that checks them all."""
    found = read_rules(rules and Path(rules))
    if not found:
        return None
    from spanloom_alerts._check import Checker, failures_of
    from spanloom_alerts._state import State

    checker = Checker(store, found)
    # This refuses a store that cannot remember what was sent.
    State(store)

    def check(address: str | None) -> None:
        outcomes = checker.check(address or _USUAL_VIEWER, datetime.now(UTC))
        for failure in failures_of(outcomes):
            logger.warning("spanloom: %s", failure)

    return check

"""The entry point."""

import json
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from spanloom.hooks import Adapter, hookimpl

if TYPE_CHECKING:
    import typer

    from spanloom.recorder import Tap


def _tap(max_cost: float | None) -> "Tap":
    from spanloom_replay._cost_limit import CostLimit
    from spanloom_replay._session import Session
    from spanloom_replay._tap import SessionTap

    limit = None if max_cost is None else CostLimit(max_cost)
    return SessionTap(Session(limit=limit), limit)


@hookimpl
def spanloom_adapters() -> list[Adapter]:
    """Offer no adapter, but join a replay that the program has missed, as `autolog()` asks."""
    settings = os.environ.get("SPANLOOM_RECORDER_SESSION")
    if settings:
        from spanloom_replay._process.interceptor import join_if_missed

        join_if_missed(json.loads(settings))
    return []


@hookimpl
def spanloom_extensions(adapter: str) -> "list[Callable[[float | None], Tap]]":
    return [_tap] if adapter == "record" else []


@hookimpl
def spanloom_commands(app: "typer.Typer") -> None:
    from spanloom_replay._command.arguments import RunsThenCommand, replay

    summary = "Run a program again, answering from a recorded run."
    app.command(short_help=summary, cls=RunsThenCommand)(replay)

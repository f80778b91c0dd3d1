"""The entry point."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from spanloom.hooks import hookimpl

if TYPE_CHECKING:
    import typer

    from spanloom.recorder import Tap


def _tap(max_cost: float | None) -> "Tap":
    from spanloom_replay._tap import ProxyTap

    return ProxyTap(max_cost=max_cost)


@hookimpl
def spanloom_extensions(adapter: str) -> "list[Callable[[float | None], Tap]]":
    return [_tap] if adapter == "record" else []


@hookimpl
def spanloom_commands(app: "typer.Typer") -> None:
    from spanloom_replay._command import replay

    app.command(short_help="Run a recorded command again, answering from the recording.")(replay)

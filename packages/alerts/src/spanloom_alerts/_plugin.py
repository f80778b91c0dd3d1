"""The entry point."""

from typing import TYPE_CHECKING

from spanloom.hooks import Job, hookimpl

if TYPE_CHECKING:
    import typer

_SECONDS = 60


@hookimpl
def spanloom_commands(app: "typer.Typer") -> None:
    from spanloom_alerts._command import alerts

    app.command(short_help=alerts.__doc__)(alerts)


@hookimpl
def spanloom_extensions(adapter: str) -> list[Job]:
    if adapter != "server":
        return []
    from spanloom_alerts._command import start_checks

    return [Job(name="alerts", seconds=_SECONDS, start=start_checks)]

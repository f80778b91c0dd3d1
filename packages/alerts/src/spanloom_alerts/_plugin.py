"""The entry point."""

from typing import TYPE_CHECKING

from spanloom.hooks import Job, Screen, hookimpl

if TYPE_CHECKING:
    import typer

_SECONDS = 60


@hookimpl
def spanloom_commands(app: "typer.Typer") -> None:
    from spanloom_alerts._command import alerts

    app.command(short_help=alerts.__doc__)(alerts)


@hookimpl
def spanloom_extensions(adapter: str) -> list[Job | Screen]:
    if adapter == "server":
        from spanloom_alerts._command import start_checks

        return [Job(name="alerts", seconds=_SECONDS, start=start_checks)]
    if adapter == "viewer":
        from spanloom_alerts._screen import alerts_view

        return [Screen(name="alerts", view=alerts_view)]
    return []

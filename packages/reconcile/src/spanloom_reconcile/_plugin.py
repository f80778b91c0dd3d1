"""The entry point."""

from typing import TYPE_CHECKING

from spanloom.hooks import hookimpl

if TYPE_CHECKING:
    import typer


@hookimpl
def spanloom_commands(app: "typer.Typer") -> None:
    from spanloom_reconcile._command import reconcile

    app.command(short_help=reconcile.__doc__)(reconcile)

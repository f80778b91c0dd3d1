"""The entry point."""

from typing import TYPE_CHECKING

from spanloom.hooks import hookimpl

if TYPE_CHECKING:
    import typer


@hookimpl
def spanloom_commands(app: "typer.Typer") -> None:
    from spanloom_server._commands import keys, ui

    app.command(short_help=ui.__doc__)(ui)
    app.add_typer(keys, name="keys")

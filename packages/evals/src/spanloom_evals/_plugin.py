"""The entry point."""

from typing import TYPE_CHECKING

from spanloom.hooks import Screen, hookimpl

if TYPE_CHECKING:
    import typer


@hookimpl
def spanloom_commands(app: "typer.Typer") -> None:
    from spanloom_evals import _commands

    app.add_typer(_commands.cases, name="cases")
    app.command("eval")(_commands.eval_)
    app.command()(_commands.judge)
    app.command()(_commands.compare)


@hookimpl
def spanloom_extensions(adapter: str) -> list[Screen]:
    if adapter != "viewer":
        return []
    from spanloom_evals._screens import SCREENS

    return SCREENS

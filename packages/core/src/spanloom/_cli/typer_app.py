"""The commands as a Typer app, to which plug-ins add theirs."""

from importlib import metadata
from typing import Annotated

import typer
import typer.main

from spanloom._cli.commands import BUILT_IN, COMMANDS, function_of
from spanloom._cli.parameters import for_typer
from spanloom._plugins.registry import collect
from spanloom._schema.errors import SettingError


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"spanloom {metadata.version('spanloom')}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """What your AI agent did, what it cost, and why it failed."""


def build(only: str | None = None) -> typer.Typer:
    """With all commands, unless `only` names one of the core's."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_top)
    for name in [only] if only in BUILT_IN else BUILT_IN:
        _, summary, settings = COMMANDS[name]
        add = app.command(name, short_help=summary, context_settings=settings)
        add(for_typer(function_of(name)))
    if only not in BUILT_IN:
        collect("spanloom_commands", app=app)
    return app


def plug_in_summaries() -> dict[str, str]:
    commands = typer.main.get_group(build()).commands
    return {name: each.get_short_help_str(68) for name, each in commands.items() if not each.hidden}


def run_with_typer(arguments: list[str]) -> int:
    name = arguments[0]
    try:
        status = build(name)(arguments, prog_name="spanloom", standalone_mode=False)
    except typer.TyperException as error:
        said, known = error.format_message(), COMMANDS.get(name)
        if not said.startswith(f"No such command {name!r}"):
            asked = "spanloom" if name.startswith("-") else f"spanloom {name}"
            raise SettingError(
                f"{said.rstrip('.')}{'' if said.endswith('?') else '.'} See `{asked} --help`."
            ) from None
        if known:
            raise SettingError(
                f"the command {name} needs the package {known.home}; install it from the folder "
                f"packages/{known.home.removeprefix('spanloom-')} of Spanloom's repository"
            ) from None
        raise SettingError(f"{said} See `spanloom --help`.") from None
    except typer.Abort:
        return 130
    return status if isinstance(status, int) else 0

"""The `spanloom` program: a Typer app to which plug-ins add commands, its help and its errors."""

import gc
import io
import os
import sys
from importlib import metadata
from typing import Annotated

import typer
import typer.main
from rich.console import Console

from spanloom import _progress
from spanloom._cli.commands import BUILT_IN, COMMANDS, GROUPS, FromPackage
from spanloom._cli.terminal import one_line, print_note
from spanloom._plugins.registry import collect
from spanloom._schema.errors import SettingError, SpanloomError

_USAGE_ERROR = 2
_INTERRUPTED = 130
# These give the terminal to another program, or keep it for good.
_WITHOUT_PROGRESS = ("record", "replay", "ui")
_SUMMARY_WIDTH = 66
_HELP = """Usage: spanloom [OPTIONS] COMMAND [ARGS]...

  What your AI agent did, what it cost, and why it failed.
  `spanloom COMMAND --help` lists a command's flags.

Options:
  --version  Print the version.
  --help     Show this message and exit."""


def main() -> None:
    """Run the command that the process was started with, and exit."""
    # Imports make many objects and no garbage.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    # Python would search every module for garbage as it exits.
    gc.freeze()
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Run a command, and return its exit status. An error of ours becomes one line."""
    if arguments in ([], ["--help"], ["-h"], ["help"]):
        _print_help()
        return 0
    if arguments[0] == "help":
        arguments = [*arguments[1:], "--help"]
    elif arguments[1:] == ["-h"]:
        arguments = [arguments[0], "--help"]

    if sys.stderr.isatty() and arguments[0] not in _WITHOUT_PROGRESS:
        _progress.switch_on(Console(stderr=True))
    try:
        return _invoke(arguments)
    except SpanloomError as error:
        print_note(one_line(error, 1000))
        return _USAGE_ERROR
    except (KeyboardInterrupt, typer.Abort):
        return _INTERRUPTED
    finally:
        _progress.switch_off()


def build(only: str | None = None) -> typer.Typer:
    """Make the app with all commands, or `only` with one of the core's, which loads no plug-in."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_top)
    if only is not None and only in BUILT_IN:
        _add(app, only)
        return app
    for name in BUILT_IN:
        _add(app, name)
    collect("spanloom_commands", app=app)
    return app


def _add(app: typer.Typer, name: str) -> None:
    command = BUILT_IN[name]
    add = app.command(name, short_help=command.summary, context_settings=command.context_settings)
    add(command.load())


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


def _invoke(arguments: list[str]) -> int:
    name = arguments[0]
    try:
        status = build(name)(arguments, prog_name="spanloom", standalone_mode=False)
    except typer.TyperException as error:
        raise SettingError(_explain(error.format_message(), name)) from None
    return status if isinstance(status, int) else 0


def _explain(complaint: str, name: str) -> str:
    """Add to Typer's complaint about the command line what to do next."""
    if complaint.startswith(f"No such command {name!r}"):
        command = COMMANDS.get(name)
        if not isinstance(command, FromPackage):
            return f"{complaint} See `spanloom --help`."
        folder = command.package.removeprefix("spanloom-")
        return (
            f"the command {name} needs the package {command.package}; install it from the folder "
            f"packages/{folder} of Spanloom's repository"
        )
    if not complaint.endswith("?"):
        complaint = complaint.rstrip(".") + "."
    if name.startswith("-"):
        return f"{complaint} See `spanloom --help`."
    return f"{complaint} See `spanloom {name} --help`."


def _print_help() -> None:
    """List the commands in their groups, and then those of other people's plug-ins."""
    installed = typer.main.get_group(build()).commands
    print(_HELP)
    for title, group in GROUPS.items():
        summaries = {}
        for name, command in group.items():
            summaries[name] = command.summary
            if isinstance(command, FromPackage) and name not in installed:
                summaries[name] = f"Needs the package {command.package}."
        _print_group(title, summaries)
    others = {
        name: command.get_short_help_str(_SUMMARY_WIDTH)
        for name, command in installed.items()
        if name not in COMMANDS and not command.hidden
    }
    if others:
        _print_group("From plug-ins", others)


def _print_group(title: str, summaries: dict[str, str]) -> None:
    print(f"\n{title}:")
    for name, summary in summaries.items():
        print(f"  {name:<9}  {summary}")

"""Load the one command that is asked for, and turn errors into one line and exit status 2."""

import gc
import io
import os
import sys

from spanloom import _progress
from spanloom._cli.commands import function_of
from spanloom._schema.errors import SpanloomError

_PLAINLY_READ = ("runs", "show", "spans", "cost")
# These give the terminal to another program, or keep it for good.
_WITHOUT_PROGRESS = ("record", "replay", "ui")


def _dispatch(arguments: list[str]) -> int:
    if arguments in ([], ["--help"], ["-h"], ["help"]):
        from spanloom._cli.overview import print_overview

        print_overview()
        return 0
    if arguments[0] == "help":
        arguments = [*arguments[1:], "--help"]
    if arguments[0] in _PLAINLY_READ:
        from spanloom._cli.parameters import read_plainly

        command = function_of(arguments[0])
        if (given := read_plainly(command, arguments[1:])) is not None:
            command(**given)
            return 0
    from spanloom._cli.typer_app import run_with_typer

    return run_with_typer([arguments[0], "--help"] if arguments[1:] == ["-h"] else arguments)


def run(arguments: list[str]) -> int:
    _progress.switch(sys.stderr.isatty() and "".join(arguments[:1]) not in _WITHOUT_PROGRESS)
    try:
        return _dispatch(arguments)
    except SpanloomError as error:
        from spanloom._terminal import one_line, print_note

        print_note(one_line(error, 1000))
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        _progress.switch(False)


def main() -> None:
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

"""The command's arguments."""

import os
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from spanloom import SettingError, cli

if TYPE_CHECKING:
    from spanloom.stores import RunQuery

_AFTER_DASHES = "spanloom_replay.command"
_RUN_HELP = "An id, a unique prefix of one, last, an exported file, or a folder of those."
_COMMAND_HELP = (
    "By default, the one that you recorded. An argument {question} becomes the run's question, "
    "and {input} its input as JSON."
)


class RunsThenCommand(TyperCommand):
    """Keeps what follows "--" apart, since that says where the runs end and the parser drops it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            ctx.meta[_AFTER_DASHES] = args[args.index("--") + 1 :]
            args = args[: args.index("--")]
        return super().parse_args(ctx, args)


def _is_run(word: str) -> bool:
    is_id = re.fullmatch(r"last|[0-9a-f]{4,32}", word, re.I)
    return bool(is_id) or word.endswith((".jsonl", ".db")) or os.path.isdir(word)


@cli.filtered
def replay(
    context: typer.Context,
    run: Annotated[str | None, typer.Argument(metavar="RUN...", help=_RUN_HELP)] = None,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND", help=_COMMAND_HELP)
    ] = None,
    tools: Annotated[
        Literal["live", "recorded"],
        typer.Option(help="Answer the tools from the recording, or really run them all."),
    ] = "recorded",
    run_tools: Annotated[
        list[str] | None,
        typer.Option("--run-tool", metavar="NAME", help="Let this tool really run. Repeatable."),
    ] = None,
    loose: Annotated[
        bool, typer.Option("--loose", help="Tolerate changed text, such as a timestamp.")
    ] = False,
    live_from: Annotated[
        int | None, typer.Option("--from", metavar="N", help="Go live from this model call on.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="With --from: the live calls' model.")] = None,
    max_cost: Annotated[
        float | None,
        typer.Option(metavar="USD", min=0, help="With --from: one limit for all the runs."),
    ] = None,
    form: Annotated[
        Literal["text", "markdown"], typer.Option("--format", help="Markdown suits a comment.")
    ] = "text",
    uri: cli.UriOption = None,
    as_json: cli.JsonOption = False,
    *,
    filters: "RunQuery",
) -> None:
    """Run a program again, answering its model calls from a recorded run.

    Several runs give a row each. No tool runs, unless --run-tool or --tools live says so.
    """
    from spanloom_replay._command import replays
    from spanloom_replay._playback.gate import Permissions

    if as_json and form != "text":
        raise SettingError("give --json or --format, not both")
    if run_tools and tools == "live":
        raise SettingError("--tools live runs every tool; drop it to run only those of --run-tool")
    if model and live_from is None:
        raise SettingError("--model needs --from N; --from 1 changes every call")
    if max_cost is not None and not max_cost < float("inf"):
        raise SettingError(f"--max-cost {max_cost}: give a number of dollars, such as 0.05")
    names = [] if run is None else [run]
    typed = list(command or ())
    # Without "--", the runs end at the first other word.
    while typed and _is_run(typed[0]):
        names.append(typed.pop(0))
    if _AFTER_DASHES in context.meta:
        names += typed
        typed = context.meta[_AFTER_DASHES]
    sources = replays.select(names, uri, filters)
    permissions = Permissions(run_tools or ()) if tools == "recorded" else None
    choices = replays.Choices(typed, permissions, loose, live_from, model, max_cost)
    is_one = len(names) == len(sources) == 1 and not os.path.isdir(names[0])
    if is_one and not as_json and form == "text":
        replays.replay_one(sources[0], choices)
    replays.replay_suite(sources, choices, "json" if as_json else form)

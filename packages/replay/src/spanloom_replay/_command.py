"""`spanloom replay`"""

from typing import Annotated

import typer

import spanloom
from spanloom import SettingError, cli
from spanloom.stores import open_store


def replay(
    run: cli.RunArgument,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="By default, the one that you recorded."),
    ] = None,
    loose: Annotated[
        bool, typer.Option("--loose", help="Tolerate changed text, such as a timestamp.")
    ] = False,
    live_from: Annotated[
        int | None, typer.Option("--from", metavar="N", help="Go live from this model call on.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="With --from: the live calls' model.")] = None,
    uri: cli.UriOption = None,
) -> None:
    """Run a recorded command again, answering its model calls from the recording.

    Tools really run again, with all their effects.
    """
    from spanloom.recorder import Recording, exit_like, trusted_command
    from spanloom_replay._exchange import exchanges_in
    from spanloom_replay._player import Player
    from spanloom_replay._tap import ProxyTap

    if model and live_from is None:
        raise SettingError("--model needs --from N; --from 1 changes every call")
    spanloom.set_tracking_uri(uri)
    original, is_file = spanloom.get_run(run), not run.isalnum()
    with open_store(run if is_file else None) as store:
        recorded = exchanges_in(store.events(original.id))
    if not recorded:
        raise SettingError(f"run {original.id[:8]} holds no model traffic; use `spanloom record`")
    cwd = None
    if not command:
        if is_file or not (trusted := trusted_command(original, spanloom.get_tracking_uri())):
            raise SettingError(
                "this run was not recorded here, so its command is not run unseen; "
                "check it with `spanloom show --full`, and give it after --"
            )
        command, cwd = trusted
    spanloom.set_project(original.project)
    player = Player(recorded, loose=loose, live_from=live_from)
    recording = Recording(command, tap=(tap := ProxyTap(player=player, model=model)), cwd=cwd)
    recording.attrs["forked_from" if player.goes_live else "replay_of"] = original.id
    status = recording.run()
    for note in filter(None, [*player.notes, tap.divergence]):
        cli.print_note(note)
    cli.print_note(f"{player.matched} of {player.total} matched")
    exit_like(1 if tap.divergence or player.matched < player.total else status)

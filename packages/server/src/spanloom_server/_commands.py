"""`spanloom ui` and `spanloom keys`"""

from typing import Annotated, Any

import typer

from spanloom import SettingError, cli, get_tracking_uri
from spanloom.stores import ApiKey, RunQuery, open_store
from spanloom_server import _keys

keys = typer.Typer(help="Create, list and revoke the server's API keys.", rich_markup_mode=None)


def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 3000,
    host: Annotated[str, typer.Option(help="Any but loopback needs keys.")] = "127.0.0.1",
    auth: Annotated[
        bool, typer.Option("--auth", help="Ask for keys instead of a token, as behind a proxy.")
    ] = False,
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Let every user of this machine read and delete.")
    ] = False,
    uri: cli.UriOption = None,
    **options: Any,
) -> None:
    """Serve the live viewer, and take runs over HTTP."""
    from spanloom_server._server import serve

    if auth and no_auth:
        raise SettingError("give --auth or --no-auth, not both")
    with open_store(uri) as store:
        store.search(RunQuery(limit=1))
        location = uri or get_tracking_uri()
        serve(store, location, host, port, auth=auth, no_auth=no_auth, options=options)


def _facts(key: ApiKey) -> dict[str, object]:
    return {name: getattr(key, name) for name in ("id", "project", "role", "name", "created_at")}


@keys.command()
def create(
    project: Annotated[str, typer.Option(help="The one project that the key reaches.")],
    role: Annotated[
        _keys.Role, typer.Option(help="write sends runs, read views them, admin also deletes.")
    ] = "write",
    name: Annotated[str, typer.Option(help="A note on who has it.")] = "",
    uri: cli.UriOption = None,
    as_json: cli.JsonOption = False,
) -> None:
    """Make a key, and show it this once."""
    with open_store(uri) as store:
        key, secret = _keys.create(_keys.keeper(store), project, role, name)
    if as_json:
        cli.print_json(_facts(key) | {"key": secret})
    else:
        print(secret)
        typer.echo(f"That is the {role} key {key.id}. It cannot be shown again.", err=True)


@keys.command("list")
def list_(uri: cli.UriOption = None, as_json: cli.JsonOption = False) -> None:
    """List the keys, without their secrets."""
    with open_store(uri) as store:
        found = _keys.keeper(store).api_keys()
    if as_json:
        cli.print_json(list(map(_facts, found)))
    else:
        rows = ([k.id, k.project, k.role, f"{k.created_at:%Y-%m-%d}", k.name] for k in found)
        cli.print_table(["id", "~project", "role", "created", "~name"], rows)


@keys.command()
def revoke(key_id: Annotated[str, typer.Argument(metavar="ID")], uri: cli.UriOption = None) -> None:
    """End a key, at once."""
    with open_store(uri) as store:
        keeper = _keys.keeper(store)
        if key_id not in [key.id for key in keeper.api_keys()]:
            raise SettingError("no key has that id; `spanloom keys list` shows them")
        keeper.remove_api_key(key_id)
    cli.print_line(f"Revoked {key_id}.")

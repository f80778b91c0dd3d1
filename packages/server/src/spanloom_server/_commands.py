"""`spanloom ui` and `spanloom keys`"""

import gc
import ipaddress
import socket
import sys
from typing import Annotated

import typer

from spanloom import SettingError, cli
from spanloom.stores import ApiKey, RunQuery, open_store
from spanloom_server import _keys

keys = typer.Typer(help="Create, list and revoke the server's API keys.", rich_markup_mode=None)


def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 3000,
    host: Annotated[str, typer.Option(help="Any but loopback needs keys.")] = "127.0.0.1",
    auth: Annotated[
        bool, typer.Option("--auth", help="Ask for keys on loopback too, as behind a proxy.")
    ] = False,
    uri: cli.UriOption = None,
) -> None:
    """Serve the live viewer, and take runs over HTTP."""
    import uvicorn

    from spanloom_server._app import create_app

    with open_store(uri) as store:
        store.search(RunQuery(limit=1))
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            auth = auth or not ipaddress.ip_address(address[0]).is_loopback
            if auth and not _keys.keeper(store).api_keys():
                raise SettingError(
                    f"serving on {host} needs authentication; first run "
                    "`spanloom keys create --project NAME --role admin`"
                )
            listener = socket.create_server(address, family=family)
        except OSError as error:
            raise SettingError(
                f"cannot listen on {host}:{port}: {error.strerror}; give another --host or --port"
            ) from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shown = f"[{host}]" if ":" in host else host
        print(f"Spanloom is at http://{shown}:{listener.getsockname()[1]}", flush=True)
        config = uvicorn.Config(create_app(store, auth=auth), log_level="warning", ws="none")
        # A batch is a great many short-lived objects, none of which needs the collector.
        gc.freeze()
        gc.set_threshold(50_000)
        # A writer waits for the GIL after each statement, and the other writers wait for it.
        sys.setswitchinterval(0.0005)
        uvicorn.Server(config).run([listener])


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
        if key_id not in [key.id for key in _keys.keeper(store).api_keys()]:
            raise SettingError("no key has that id; `spanloom keys list` shows them")
        _keys.keeper(store).remove_api_key(key_id)
    cli.print_line(f"Revoked {key_id}.")

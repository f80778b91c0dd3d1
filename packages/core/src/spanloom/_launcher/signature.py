"""Tell a command that this user recorded into this file from one that a stranger wrote."""

import hmac
import json
import secrets
from collections.abc import Sequence

from spanloom._plugins import uris
from spanloom._schema.run import Run
from spanloom._stores.files import create_private, state_folder


def sign(uri: str, run_id: str, command: Sequence[str], cwd: str) -> str | None:
    """Sign a run's command with this user's key. Returns None unless the store is a file."""
    if not uris.file_of(uri):
        return None
    try:
        path = state_folder() / "signing-key"
        create_private(path)
        if not path.stat().st_size:
            path.write_bytes(secrets.token_bytes(32))
        key = path.read_bytes()
    except OSError:
        return None
    return hmac.new(key, json.dumps([uri, run_id, command, cwd]).encode(), "sha256").hexdigest()


def trusted_command(run: Run, uri: uris.Location) -> tuple[list[str], str] | None:
    """Return the command and folder of a run, if it was recorded here, into this very store."""
    match run.spans[0].attrs:
        case {"command": list(command), "cwd": str(cwd), "signature": str(signature)}:
            if signature == sign(uris.normalize(uri), run.id, command, cwd):
                return command, cwd
    return None

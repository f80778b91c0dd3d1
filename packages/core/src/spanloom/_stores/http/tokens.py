"""The tokens of this user's local servers, which their commands and programs send by themselves."""

import contextlib
import ipaddress
import os
import secrets
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from spanloom._runs.liveness import describe, has_died
from spanloom._schema.errors import SettingError
from spanloom._schema.events import Process
from spanloom._stores.files import state_folder

_LONG_AGO = datetime.fromtimestamp(0, UTC)


class _Record(msgspec.Struct):
    """What a token's file holds."""

    host: str
    token: str
    process: Process | None


@dataclass(frozen=True, repr=False)
class ServerToken:
    """The secret of one start of a server on loopback, in a file that only its owner can read.

    No later start accepts it, so it is worth nothing to whoever takes the port afterwards.
    """

    host: str
    port: int
    secret: str
    path: Path

    @classmethod
    def create(cls, host: str, port: int) -> "ServerToken":
        """Make a token for this process, which is about to listen on that IP address and port."""
        folder = state_folder()
        record = _Record(host, secrets.token_hex(24), describe(os.getpid()))
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _remove_dead(folder)
            descriptor, name = tempfile.mkstemp(".json", f"server-{port}-", folder)
            with open(descriptor, "wb") as file:
                file.write(msgspec.json.encode(record))
        except OSError as error:
            raise SettingError(
                f"cannot keep the server's token in {folder}: {error.strerror}; "
                "name another folder in SPANLOOM_STATE_DIR"
            ) from None
        return cls(host, port, record.token, Path(name))

    @staticmethod
    def find(host: str, port: int) -> "ServerToken | None":
        """The token of this user's server that listens on that IP address and port, if any."""
        return LocalAddress((host,), port, state_folder()).token()

    @property
    def url(self) -> str:
        """The server's address, without the token."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}"

    def remove(self) -> None:
        """Delete the token's file, and any other file whose name begins with that file's."""
        _remove(self.path)


@dataclass(frozen=True)
class LocalAddress:
    """A port on loopback, where one of this user's servers may listen."""

    hosts: tuple[str, ...]
    port: int
    folder: Path

    @classmethod
    def of(cls, url: str) -> "LocalAddress | None":
        """The address that a URL names, or None if no server with a token can be there."""
        try:
            parts = urlsplit(url)
            port = parts.port or 80
            hosts = _loopback_addresses(parts.hostname or "")
        except ValueError:
            return None
        if parts.scheme != "http" or not hosts:
            return None
        return cls(hosts, port, state_folder())

    def token(self) -> ServerToken | None:
        """The token of the server that listens here now, if that is one of this user's."""
        for path, record in _records(self.folder, f"server-{self.port}-*.json"):
            # A process that cannot be seen from here, as on another machine, counts as dead.
            if record.host in self.hosts and not has_died(record.process, _LONG_AGO):
                return ServerToken(record.host, self.port, record.token, path)
        return None


def _loopback_addresses(name: str) -> tuple[str, ...]:
    if name == "localhost":
        return "127.0.0.1", "::1"
    address = ipaddress.ip_address(name)
    return (str(address),) if address.is_loopback else ()


def _records(folder: Path, pattern: str) -> Iterator[tuple[Path, _Record]]:
    """The files that can be read. One may be another user's, half written, or just removed."""
    try:
        paths = sorted(folder.glob(pattern))
    except OSError:
        return
    for path in paths:
        try:
            record = msgspec.json.decode(path.read_bytes(), type=_Record)
        except (OSError, ValueError):
            continue
        yield path, record


def _remove_dead(folder: Path) -> None:
    """Delete what killed servers left. Those of other machines that share the folder stay."""
    for path, record in _records(folder, "server-*.json"):
        if has_died(record.process, datetime.now(UTC)):
            _remove(path)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        for each in path.parent.glob(f"{path.name}*"):
            each.unlink(missing_ok=True)

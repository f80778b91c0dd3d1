"""From a tracking URI to its sink or store."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from spanloom._plugins.registry import collect_mapping
from spanloom._safety import process
from spanloom._safety.guard import logger
from spanloom._schema.errors import SettingError

if TYPE_CHECKING:
    from spanloom._schema.sinks import Store, TraceSink

Location = str | os.PathLike[str]

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_THIS_MACHINE = re.compile(r"^(?:localhost|127\.0\.0\.1|\[::1\]|)(?=[:/]|$)")
_FILE_SCHEMES = ("sqlite", "jsonl")

_loaded: set[str] = set()
_unloadable: dict[str, str] = {}
"""For each scheme whose code cannot be imported, the reason."""


def normalize(location: Location) -> str:
    """Make a URI whose meaning no longer depends on the working directory."""
    is_location = isinstance(location, str | os.PathLike)
    if not is_location or not os.fspath(location).strip():
        raise SettingError(f"a tracking URI must be a URI or a path, not {location!r}")
    text = os.fspath(location).strip()
    found = _SCHEME.match(text)
    if found is None:
        scheme = "jsonl" if text.lower().endswith(".jsonl") else "sqlite"
        return _file_uri(scheme, text)
    scheme = found[1].lower()
    rest = text[found.end() :]
    if scheme not in _FILE_SCHEMES:
        return f"{scheme}://{rest}"
    if not rest.startswith("/") or rest in ("/", "/:memory:"):
        raise SettingError(
            f"{text} names no file; write {scheme}:///relative/path or {scheme}:////absolute/path"
        )
    return _file_uri(scheme, rest[1:])


def _file_uri(scheme: str, path: str) -> str:
    return f"{scheme}:///{os.path.abspath(os.path.expanduser(path))}"


def file_of(uri: str) -> str | None:
    """Return the path of a URI that names a file."""
    scheme, _, path = uri.partition(":///")
    return path if scheme in _FILE_SCHEMES else None


def shown(uri: str) -> str:
    """Write a URI for a message: a plain path where there is one, and never a password."""
    path = file_of(uri)
    if path:
        return path
    from spanloom._privacy.credentials import mask_credentials

    return mask_credentials(uri)


def fingerprint(uri: str) -> str:
    """Hash where a store is, without its credentials, so that two processes can compare theirs."""
    import hashlib
    import socket

    path = file_of(uri)
    if path:
        place = socket.gethostname() + os.path.realpath(path)
    else:
        address = re.sub(r"^.*?://(?:[^/]*@)?", "", shown(uri)).rstrip("/")
        place = _THIS_MACHINE.sub(lambda _: socket.gethostname(), address)
    return hashlib.sha256(ascii(place).encode()).hexdigest()[:16]


def opener(uri: str) -> Callable[[str], TraceSink]:
    """Return the function that opens a URI. Raises if no plug-in handles its scheme."""
    openers: dict[str, Callable[[str], TraceSink]] = collect_mapping("spanloom_sinks")
    scheme = uri.partition("://")[0]
    if scheme not in openers:
        known = ", ".join(f"{each}://" for each in sorted(openers))
        raise SettingError(
            f"no installed plug-in handles {scheme}://; use a path or one of {known}"
        )
    return openers[scheme]


def load_sink(uri: str) -> None:
    """Import the code of the URI's sink on this thread, by opening one and closing it unused.

    The sink that gets the events is opened later, with the settings of that time, on a thread of
    ours. That thread must find all that it needs already imported.
    """
    scheme = uri.partition("://")[0]
    if scheme in _loaded or scheme in _unloadable:
        return
    try:
        open_sink(uri).close()
    except ImportError as error:
        _unloadable[scheme] = f"the plug-in for {scheme}:// cannot be loaded: {error}"
    except (Exception, SystemExit) as error:
        # The later opening meets the same fault, and reports it.
        logger.debug("opening a sink for %s:// failed", scheme, exc_info=error)
    else:
        _loaded.add(scheme)


def load_sink_ahead(uri: str) -> None:
    """`load_sink`, while the app sets up. Otherwise the first run does it."""
    # A driver that is imported before gevent's patch, such as psycopg, blocks every greenlet.
    if not process.may_be_patched_later():
        load_sink(uri)


def open_sink(uri: str) -> TraceSink:
    """A new sink for the URI."""
    uri = normalize(uri)
    reason = _unloadable.get(uri.partition("://")[0])
    if reason:
        raise SettingError(reason)
    return opener(uri)(uri)


def open_store(uri: str) -> Store:
    from spanloom._schema.sinks import Store

    sink = open_sink(uri)
    if not isinstance(sink, Store):
        sink.close()
        raise SettingError(f"{shown(uri)} is write-only; read from a store instead")
    return sink

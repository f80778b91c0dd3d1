"""What the stores that live in a file share."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from spanloom._schema.errors import StoreError


def create_private(path: Path) -> None:
    """Create the file for its owner alone. One that exists is not even opened.

    Closing a second handle on a database would release the locks that SQLite holds on it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


@contextlib.contextmanager
def naming_the_file(path: Path) -> Iterator[None]:
    """Turn an OSError into a StoreError that names the file."""
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot use {path}: {error.strerror or error}") from error


def state_folder() -> Path:
    """Return the folder of this user's spool, tokens and signing key."""
    chosen = os.environ.get("SPANLOOM_STATE_DIR")
    return Path(chosen or platformdirs.user_state_path("spanloom")).absolute()

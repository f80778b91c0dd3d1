"""API keys. They are long and random, so a plain hash keeps them safe."""

import hashlib
import hmac
import secrets
from datetime import UTC, datetime
from typing import Literal

from spanloom import SettingError, Store
from spanloom.stores import ApiKey, SharedStore

Role = Literal["write", "read", "admin"]


def keeper(store: Store) -> SharedStore:
    """Return the store as one that can keep keys, or say that it cannot."""
    if not isinstance(store, SharedStore):
        raise SettingError(
            "keys need a SQLite, PostgreSQL or ClickHouse store; name one with --uri"
        )
    return store


def _sha256(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(store: SharedStore, project: str, role: Role, name: str) -> tuple[ApiKey, str]:
    """Make a key, and store its hash. Return the key and its secret."""
    project = project.strip()
    if not (0 < len(project) <= 200 and project.isprintable()):
        raise SettingError("a project's name must be one line of at most 200 characters")
    key_id = secrets.token_hex(4)
    # This shape is one that masking knows, should a key ever turn up in a trace.
    secret = f"sk-loom-{key_id}-{secrets.token_hex(24)}"
    key = ApiKey(key_id, project, role, name, _sha256(secret), datetime.now(UTC))
    store.add_api_key(key)
    return key, secret


def find(store: Store, secret: str) -> ApiKey | None:
    """Find a secret's key. Nothing is cached, so a revocation holds at once in every process."""
    given = _sha256(secret)
    known = store.api_keys() if isinstance(store, SharedStore) else []
    return next((key for key in known if hmac.compare_digest(key.sha256, given)), None)

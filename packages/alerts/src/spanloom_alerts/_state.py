"""What the store remembers of each alert, so that all who check agree on what has been sent.

It holds no recorded text, so erasing a user or a text need not look here. An alert is named by a
salted hash, and reads its key, such as a user's id, from one of its runs.
"""

import hmac
import os
import secrets
from datetime import datetime

import msgspec
from msgspec import Struct

from spanloom import SettingError, Store
from spanloom.stores import RunQuery, ValueStore, open_store
from spanloom_alerts._figures import Group, Reading, tallies
from spanloom_alerts._rules import Rule

_SALT = "alerts/salt"
_RECORDS = "alerts/of/"


class Alert(Struct, frozen=True):
    """A rule that has fired, for all of its runs or for one key."""

    rule: str
    metric: str
    window: str
    project: str | None
    """The one that the rule is limited to."""
    by: str | None
    key: str | None
    """Such as a user's id. None without `by`."""
    value: float | None
    """The figure when it fired."""
    limit: float | None
    fired_at: datetime
    checked_at: datetime
    """When it was last seen to hold, to within an hour."""


class Record(Struct, frozen=True):
    alert: Alert
    """Without its key, unless that is a provider: no filter finds a provider's runs."""
    reading: Reading
    run_id: str | None
    """A run that has the key."""
    ended_at: datetime | None = None
    told: frozenset[str] = frozenset()
    """The targets that have heard of it."""
    told_over: frozenset[str] = frozenset()
    claimed_until: datetime | None = None
    """While one process sends its messages, no other does."""


class State:
    """The records, as they were when this was made, and as this has changed them since."""

    def __init__(self, store: Store, *, read_only: bool = False) -> None:
        self._store = store
        stored = store.shared_values("alerts/") if isinstance(store, ValueStore) else {}
        if not read_only and _SALT not in stored:
            keeper(store).swap_value(_SALT, None, secrets.token_hex(16))
            stored = keeper(store).shared_values("alerts/")
        self._salt = stored.get(_SALT, "").encode()
        self._stored = stored

    def hashed(self, value: object) -> str:
        return hmac.new(
            self._salt, msgspec.json.encode(value, order="sorted"), "sha256"
        ).hexdigest()[:32]

    def prefix(self, rule: Rule) -> str:
        """A rule stays the same rule when only its limit, window or targets change."""
        return f"{_RECORDS}{self.hashed([rule.name, rule.metric, rule.by, rule.where])}/"

    def records(self, prefix: str = _RECORDS) -> dict[str, Record]:
        found = {name: text for name, text in self._stored.items() if name.startswith(prefix)}
        return {name: msgspec.json.decode(text, type=Record) for name, text in found.items()}

    def group_of(self, name: str, record: Record) -> Group | None:
        """Find whose alert this is. None if the run that told has been deleted."""
        if record.alert.by in (None, "provider"):
            return Group(record.alert.key)
        if record.run_id is None:
            return None
        groups = tallies(self._store, RunQuery(id_prefix=record.run_id), record.alert.by, "runs")
        return next((group for group in groups if name.endswith(self.hashed(group))), None)

    def replace(self, name: str, record: Record | None) -> bool:
        """Store or remove a record. Return False if another process has changed it first."""
        text = None if record is None else msgspec.json.encode(record).decode()
        if not keeper(self._store).swap_value(name, self._stored.get(name), text):
            return False
        self._stored.pop(name, None)
        if text is not None:
            self._stored[name] = text
        return True


def keeper(store: Store) -> ValueStore:
    if not isinstance(store, ValueStore):
        raise SettingError(
            "this kind of store cannot remember which alerts were sent; use SQLite or PostgreSQL,"
            " or `spanloom alerts --dry-run`"
        )
    return store


def firing(store: Store | str | os.PathLike[str] | None = None) -> list[Alert]:
    """List the alerts that were firing at the last check, oldest first."""
    alerts = []
    with open_store(store) as opened:
        state = State(opened, read_only=True)
        for name, record in state.records().items():
            group = None if record.ended_at else state.group_of(name, record)
            if group is not None:
                alerts.append(msgspec.structs.replace(record.alert, key=group.key))
    return sorted(alerts, key=lambda alert: (alert.fired_at, alert.rule, alert.key or ""))

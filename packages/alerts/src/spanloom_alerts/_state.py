"""What the store remembers of each alert, so that all who check agree on what has been sent.

It holds no recorded text, so erasing a user or a text need not look here. An alert is named by a
salted hash, and reads its key, such as a user's id, from one of its runs.
"""

import hmac
import os
import secrets
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct

from spanloom import SettingError, Store
from spanloom.stores import RunQuery, ValueStore, open_store
from spanloom_alerts._figures import Group, Reading, tallies
from spanloom_alerts._rules import Rule, Where

REFRESH = timedelta(hours=1)
"""How old an alert's `checked_at` gets before a check renews it."""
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
    """An alert as it is stored, with what has been sent of it."""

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
    where: Where | None = None
    """The rule's filters, unless they may name a person."""


class State:
    """The records, as they were when this was made, and as this has changed them since."""

    def __init__(self, store: Store, *, read_only: bool = False) -> None:
        self._store = store
        stored = store.shared_values("alerts/") if isinstance(store, ValueStore) else {}
        if not read_only and _SALT not in stored:
            _keeper(store).swap_value(_SALT, None, secrets.token_hex(16))
            stored = _keeper(store).shared_values("alerts/")
        self._salt = stored.get(_SALT, "").encode()
        self._stored = stored

    def hashed(self, value: object) -> str:
        """Name a value in a way that does not give it away."""
        encoded = msgspec.json.encode(value, order="sorted")
        return hmac.new(self._salt, encoded, "sha256").hexdigest()[:32]

    def prefix(self, rule: Rule) -> str:
        """Begin the names of a rule's records. A new limit, window or target keeps them."""
        return f"{_RECORDS}{self.hashed([rule.name, rule.metric, rule.by, rule.where])}/"

    def records(self, prefix: str = _RECORDS) -> dict[str, Record]:
        """Read the records whose names begin so."""
        found = {name: text for name, text in self._stored.items() if name.startswith(prefix)}
        return {name: msgspec.json.decode(text, type=Record) for name, text in found.items()}

    def firing(self) -> list[tuple[Record, Group]]:
        """List the alerts that have not ended, each with whose it is, the oldest first."""
        found = []
        for name, record in self.records().items():
            group = None if record.ended_at else self.group_of(name, record)
            if group is not None:
                found.append((record, group))
        return sorted(found, key=_oldest_first)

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
        if not _keeper(self._store).swap_value(name, self._stored.get(name), text):
            return False
        self._stored.pop(name, None)
        if text is not None:
            self._stored[name] = text
        return True


def _oldest_first(firing: tuple[Record, Group]) -> tuple[datetime, str, str]:
    record, group = firing
    return record.alert.fired_at, record.alert.rule, group.key or ""


def _keeper(store: Store) -> ValueStore:
    """Return the store as one that keeps values, or raise a SettingError."""
    if not isinstance(store, ValueStore):
        raise SettingError(
            "this kind of store cannot remember which alerts were sent; use SQLite or PostgreSQL,"
            " or `spanloom alerts --dry-run`"
        )
    return store


def firing(store: Store | str | os.PathLike[str] | None = None) -> list[Alert]:
    """List the alerts that were firing at the last check, oldest first."""
    with open_store(store) as opened:
        found = State(opened, read_only=True).firing()
    return [msgspec.structs.replace(record.alert, key=group.key) for record, group in found]

"""The store for many writers and several servers."""

from collections.abc import Callable, Sequence
from datetime import datetime

import msgspec

from spanloom import Event, RunSummary
from spanloom.stores import Aggregate, ApiKey, RunQuery
from spanloom_postgres import _digests, _reading, _writing
from spanloom_postgres._database import Database


class PostgresStore:
    def __init__(self, uri: str) -> None:
        self._database = Database(uri)

    def emit(self, events: Sequence[Event]) -> None:
        with self._database.transaction() as db:
            _writing.hold_off_erasing(db)
            _writing.insert(db, events)

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        self._database.close()

    def search(self, query: RunQuery) -> list[RunSummary]:
        while query.words and self._refresh(running_too=True):
            pass
        with self._database.transaction(reading=True) as db:
            return _reading.search(db, query)

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        with self._database.transaction(reading=True) as db:
            return _reading.events(db, run_id)

    def aggregate(
        self,
        by: str,
        *,
        project: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        seconds: int | None = None,
    ) -> list[Aggregate]:
        while self._refresh(running_too=True):
            pass
        with self._database.transaction(reading=True) as db:
            return _digests.aggregate(db, by, project, since, until, seconds)

    def catch_up(self) -> bool:
        return self._refresh(running_too=False)

    def _refresh(self, running_too: bool) -> bool:
        with self._database.transaction() as db:
            return _digests.refresh(db, running_too)

    def rewrite(self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]]) -> None:
        with self._database.transaction() as db:
            _writing.hold_off_writing(db)
            for run_id in run_ids:
                if old := _reading.events(db, run_id):
                    _writing.remove(db, [run_id])
                    _writing.insert(db, edit(old))

    def delete(self, run_ids: Sequence[str]) -> None:
        with self._database.transaction() as db:
            _writing.hold_off_writing(db)
            _writing.remove(db, run_ids)

    def api_keys(self) -> list[ApiKey]:
        with self._database.transaction() as db:
            bodies = db.execute("SELECT body FROM spanloom.api_keys").fetchall()
        keys = [msgspec.json.decode(body, type=ApiKey) for (body,) in bodies]
        return sorted(keys, key=lambda key: key.created_at)

    def add_api_key(self, key: ApiKey) -> None:
        with self._database.transaction() as db:
            body = msgspec.json.encode(key)
            db.execute("INSERT INTO spanloom.api_keys VALUES (%s, %s)", [key.id, body])

    def remove_api_key(self, key_id: str) -> None:
        with self._database.transaction() as db:
            db.execute("DELETE FROM spanloom.api_keys WHERE id = %s", [key_id])

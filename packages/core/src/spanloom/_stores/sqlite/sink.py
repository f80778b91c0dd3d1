"""The SQLite store."""

import os
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

import msgspec

from spanloom._schema.events import Event
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import Aggregate, ApiKey, RunQuery
from spanloom._stores.pooling import Packer
from spanloom._stores.sqlite import digests, reading, writing
from spanloom._stores.sqlite.database import Database


class SqliteSink:
    """Stores runs in the file `path`, which is created at the first write."""

    merges_events = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._database = Database(self.path)
        self._packers: tuple[int, dict[int, Packer]] = 0, {}

    def emit(self, events: Sequence[Event]) -> None:
        # What the packers know holds only for the same file, and only if the write commits.
        (opening, packers), self._packers = self._packers, (0, {})
        with self._database.writing() as db:
            if opening != self._database.openings:
                opening, packers = self._database.openings, {}
            writing.insert(db, events, packers)
        self._packers = opening, packers

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        self._database.close()

    def search(self, query: RunQuery) -> list[RunSummary]:
        while query.words and self._refresh(running_too=True):
            pass
        with self._database.reading() as db:
            return reading.search(db, query) if db else []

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
        with self._database.reading() as db:
            return digests.aggregate(db, by, project, since, until, seconds) if db else []

    def catch_up(self) -> bool:
        return self._refresh(running_too=False)

    def _refresh(self, running_too: bool) -> bool:
        """Whether more may be left. Runs that go on turn stale again, and must not keep us."""
        with self._database.reading() as db:
            if not (db and digests.stale_runs(db, running_too)):
                return False
        with self._database.writing(patient=True) as db:
            digests.refresh(db, runs := digests.stale_runs(db, running_too))
        return len(runs) == digests.RUNS_AT_ONCE

    def api_keys(self) -> list[ApiKey]:
        with self._database.reading() as db:
            rows = db.execute("SELECT body FROM api_keys ORDER BY rowid") if db else ()
            return [msgspec.json.decode(body, type=ApiKey) for (body,) in rows]

    def add_api_key(self, key: ApiKey) -> None:
        with self._database.writing(patient=True) as db:
            db.execute("INSERT INTO api_keys VALUES (?, ?)", (key.id, msgspec.json.encode(key)))

    def remove_api_key(self, key_id: str) -> None:
        with self._database.writing(patient=True) as db:
            db.execute("DELETE FROM api_keys WHERE id = ?", (key_id,))

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        with self._database.reading() as db:
            return reading.events(db, run_id, content) if db else []

    def rewrite(self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]]) -> None:
        self._replace(run_ids, edit)

    def delete(self, run_ids: Sequence[str]) -> None:
        self._replace(run_ids, None)

    def _replace(
        self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]] | None
    ) -> None:
        if not self.path.exists():
            return
        with self._database.writing(patient=True) as db:
            for run_id in run_ids:
                old = reading.events(db, run_id) if edit else []
                writing.remove(db, run_id)
                if edit and old:
                    writing.insert(db, edit(old), {})
            writing.remove_unused(db)
        self._database.erase_free_space()

"""The SQLite store."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from spanloom._schema.events import Event
from spanloom._schema.run import RunSummary
from spanloom._schema.sinks import RunQuery
from spanloom._stores.pooling import Packer
from spanloom._stores.sqlite import reading, writing
from spanloom._stores.sqlite.database import Database


class SqliteSink:
    """Stores runs in the file `path`, which is created at the first write."""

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
        with self._database.reading() as db:
            return reading.search(db, query) if db else []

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
                writing.remove(db, [run_id])
                if edit and old:
                    writing.insert(db, edit(old), {})
            writing.remove_unused(db)
        self._database.erase_free_space()

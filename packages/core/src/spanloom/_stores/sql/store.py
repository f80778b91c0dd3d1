"""The SQL store."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import msgspec

from spanloom._runs.copies import sightings_in
from spanloom._runs.erasures import RunKey, runs_to_erase
from spanloom._safety.guard import warn_once
from spanloom._schema.errors import StoreError
from spanloom._schema.queries import RunQuery
from spanloom._schema.sinks import ApiKey
from spanloom._stores.queries import SumStore
from spanloom._stores.sql import budgets, edits, event_rows, shared_values, writes
from spanloom._stores.sql.database import ENDED, SqlDatabase, SqlTransaction
from spanloom._stores.sql.erasures import SqlErasures

if TYPE_CHECKING:
    from spanloom._schema.budgets import BudgetAnswer, BudgetReport, BudgetStatus
    from spanloom._schema.events import Event
    from spanloom._schema.queries import SpanQuery, SpanSummary
    from spanloom._schema.run import RunSummary
    from spanloom._schema.sums import Grouping, Tallied
    from spanloom._stores.sql.queries import Reader

_MOST_PACKERS = 2000
_CLEARING_PAUSE_SECONDS = 10


class SqlStore(SumStore):
    """A `SharedStore`, `ErasingStore` and `OverviewStore` in any database with a `SqlDatabase`."""

    merges_events = True

    def __init__(self, database: SqlDatabase) -> None:
        self._database = database
        self._packers: event_rows.Packers = {}
        self._clearing_due: float | None = None
        """When to clear what runs have left that a write deleted, if there are any."""

    @functools.cached_property
    def _reader(self) -> Reader:
        from spanloom._stores.sql.queries import Reader

        return Reader(self._database)

    def emit(self, events: Sequence[Event]) -> None:
        """Store events. Indexing is left to whoever reads, so a traced app never pays for it."""
        self._write(event_rows.pack(events, self._packers), lambda db, written: None)

    def ingest(self, events: Sequence[Event]) -> None:
        """Store events as a server does, which indexes the runs that have ended at once."""
        from spanloom._stores.sql.index import add_written, rows_ahead

        runs = event_rows.pack(events, self._packers)
        ready = rows_ahead(runs)
        self._write(runs, lambda db, written: add_written(db, written, ready))

    def _write(
        self, runs: list[event_rows.Packed], then: Callable[[SqlTransaction, writes.Written], None]
    ) -> None:
        while True:
            try:
                with self._database.writing() as db:
                    written = writes.insert(db, runs, SqlErasures(db))
                    then(db, written)
                    is_only_writer = not db.skip_locked
                    if is_only_writer:
                        writes.outdate(db, writes.rivals_of(db, written))
                break
            except writes.ErasedUserError as found:
                if edits.delete_late(self._database, found.runs):
                    self._clearing_due = 0.0
        if not is_only_writer and any(next(sightings_in(run.events), None) for run in runs):
            # After the commit, so that of two writers at once, the later sees the other's calls.
            with self._database.writing() as db:
                writes.outdate(db, writes.rivals_of(db, written))
        self._remember(written)
        self._clear_if_due()

    def _clear_if_due(self) -> None:
        if self._clearing_due is not None and self._clearing_due <= time.monotonic():
            self._clear_in_passing()

    def _clear_in_passing(self) -> None:
        """Clear what deleted runs have left. A failure must not send a stored batch again."""
        self._clearing_due = None
        try:
            edits.sweep(self._database)
            self._database.erase_free_space(patient=False)
        except StoreError as error:
            self._clearing_due = time.monotonic() + _CLEARING_PAUSE_SECONDS
            warn_once(f"a late run of an erased user is deleted, but not yet its bytes: {error}")

    def _remember(self, written: writes.Written) -> None:
        for now, run in written:
            if now.root != ENDED:
                self._packers[run.project, run.run_id] = run.packer, now
        if len(self._packers) > _MOST_PACKERS:
            for oldest in list(self._packers)[: _MOST_PACKERS // 10]:
                self._packers.pop(oldest, None)

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        if self._clearing_due is not None:
            self._clear_in_passing()
        self._database.close()

    def search(self, query: RunQuery) -> list[RunSummary]:
        return self._reader.search(query)

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        return self._reader.search_spans(query)

    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
        return self._reader.tally(runs, groupings, timed)

    def resumers(self, run_ids: Sequence[str]) -> dict[str, str]:
        return self._reader.resumers(run_ids)

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        return self._reader.events(run_id, content)

    def holding(self, spellings: Sequence[str]) -> list[str]:
        return self._reader.holding(spellings)

    def rewrite(self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]]) -> None:
        self._erase(lambda: edits.rewrite(self._database, list(dict.fromkeys(run_ids)), edit))

    def delete(self, run_ids: Sequence[str]) -> None:
        self._erase(lambda: edits.delete(self._database, run_ids))

    def delete_user(self, user_id: str, project: str | None = None) -> list[RunSummary]:
        def remember() -> int:
            with self._database.writing(patient=True, alone=True) as db:
                budgets.delete_user(db, user_id, project)
                return SqlErasures(db).add_user(user_id, project)

        self._reader.indexer.finish_upgrade()
        runs = runs_to_erase(self.search, user_id, project, remember)
        run_ids = [run.id for run in runs]
        self._erase(lambda: edits.delete(self._database, run_ids, with_user=True))
        return runs

    def _erase(self, remove: Callable[[], None]) -> None:
        with self._database.reading() as db:
            if db is None:
                return
        self._reader.indexer.finish_upgrade()
        # A store of an older format is upgraded by a write, and a sweep reads the new tables.
        with self._database.writing(patient=True, alone=True) as db:
            budgets.prune(db)
        remove()
        edits.sweep(self._database)
        self._database.erase_free_space()

    def erased(self, runs: Sequence[RunKey]) -> dict[str, bool]:
        with self._database.writing(patient=True) as db:
            found = SqlErasures(db).erased(runs)
        return {run_id: record.with_user for (_, run_id), record in found.items()}

    def restore(self, runs: Sequence[RunKey]) -> None:
        with self._database.writing(patient=True) as db:
            SqlErasures(db).restore(runs)

    def spend(self, reports: Sequence[BudgetReport]) -> list[BudgetAnswer]:
        return budgets.spend(self._database, reports)

    def budgets(self, project: str | None = None) -> list[BudgetStatus]:
        return budgets.current(self._database, project)

    def scrub_budgets(self, text: str, project: str | None = None) -> None:
        with self._database.reading() as db:
            if db is None or not db.has_table("budgets"):
                return
        with self._database.writing(patient=True, alone=True) as db:
            budgets.scrub(db, text, project)

    def catch_up(self) -> bool:
        self._clear_if_due()
        return self._reader.indexer.catch_up()

    def shared_values(self, prefix: str) -> dict[str, str]:
        return shared_values.read(self._database, prefix)

    def swap_value(self, name: str, old: str | None, new: str | None) -> bool:
        return shared_values.swap(self._database, name, old, new)

    def api_keys(self) -> list[ApiKey]:
        return self._reader.api_keys()

    def add_api_key(self, key: ApiKey) -> None:
        with self._database.writing(patient=True) as db:
            db.insert("api_keys", [(key.id, msgspec.json.encode(key))])

    def remove_api_key(self, key_id: str) -> None:
        with self._database.writing(patient=True) as db:
            db.run("DELETE FROM api_keys WHERE id = ?", [key_id])

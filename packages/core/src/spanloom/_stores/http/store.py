"""Sends events to `spanloom ui`, and reads them back."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from spanloom._runs.erasures import RunKey
from spanloom._safety.guard import warn_once
from spanloom._schema.budgets import BudgetAnswer, BudgetReport, BudgetStatus
from spanloom._schema.errors import SettingError, StoreError
from spanloom._schema.events import Event
from spanloom._schema.queries import (
    RunPage,
    RunQuery,
    SpanPage,
    SpanQuery,
    SpanSummary,
)
from spanloom._schema.run import RunSummary
from spanloom._schema.sums import Grouping, Tallied
from spanloom._stores.http import parameters
from spanloom._stores.http.connection import Connection, RefusedError, ServerError
from spanloom._stores.http.sender import BATCH_HEADERS, Sender, compress
from spanloom._stores.http.spool import Spool
from spanloom._stores.jsonl_format import decode_batch
from spanloom._stores.patches import Fingerprints, Patch, Rewriter, decode_snapshot
from spanloom._stores.queries import SumStore

T = TypeVar("T")

_JSON = {"Content-Type": "application/json"}
_PAGE = 500
_INSPECTED_AT_ONCE = 100
_NAMED_AT_ONCE = 20_000


class _Deleted(msgspec.Struct):
    runs: list[RunSummary] = []
    remembered: bool = False


class _Patched(msgspec.Struct):
    conflicts: list[str]


def _decoded(answer: bytes, cls: type[T]) -> T:
    try:
        return msgspec.json.decode(answer, type=cls)
    except msgspec.DecodeError:
        raise StoreError("the tracking URI names a server that is not `spanloom ui`") from None


class HttpStore(SumStore):
    """A store on a server."""

    merges_events = True
    commits_on_emit = True

    def __init__(
        self, url: str, api_key: str | None, timeout: float, client: httpx.Client | None
    ) -> None:
        base = url.rstrip("/").removesuffix("/api/events")
        self._connection = Connection(base, api_key, timeout, client)
        spool = Spool(base, api_key)
        self._sender = Sender(self._connection, spool)
        self.spool_name = spool.folder.name
        """Tells this server and key from all others, in any process."""

    def emit(self, events: Sequence[Event]) -> None:
        self._sender.send(events)

    def keep_for_later(self, events: Sequence[Event]) -> str | None:
        return self._sender.keep_for_later(events)

    def flush(self, timeout: float) -> bool:
        """Send the spool. False while some of it waits, and once after giving up on some."""
        return self._sender.flush(timeout)

    def close(self) -> None:
        self._connection.close()

    def _get(self, path: str, cls: type[T], given: parameters.Parameters) -> T:
        return _decoded(self._connection.request("GET", path, params=given), cls)

    def _pages(
        self, path: str, cls: type[Any], given: parameters.Parameters, limit: int | None
    ) -> list[Any]:
        """Fetch page after page, whose items are in a field that is named like the path."""
        found: list[Any] = []
        while limit is None or len(found) < limit:
            wanted = _PAGE if limit is None else min(limit - len(found), _PAGE)
            page = self._get(path, cls, given | {"limit": wanted})
            found += getattr(page, path)
            if not page.next:
                break
            given = given | {"before": page.next}
        return found

    def search(self, query: RunQuery) -> list[RunSummary]:
        return self._pages("runs", RunPage, parameters.of_runs(query), query.limit)

    def search_spans(self, query: SpanQuery) -> list[SpanSummary]:
        return self._pages("spans", SpanPage, parameters.of_spans(query), query.limit)

    def tally(self, runs: RunQuery, groupings: list[Grouping], timed: bool) -> Tallied:
        given = parameters.of_runs(runs) | {"timed": timed}
        body = parameters.of_groupings(groupings)
        return _decoded(self._connection.request("POST", "sums", params=given, json=body), Tallied)

    def finding_kinds(self, run_ids: list[str]) -> dict[str, list[str] | None]:
        found: dict[str, list[str] | None] = dict.fromkeys(run_ids)
        for first in range(0, len(run_ids), _INSPECTED_AT_ONCE):
            some = {"run": run_ids[first : first + _INSPECTED_AT_ONCE]}
            found |= self._get("findings", dict[str, list[str] | None], some)
        return found

    def story(self, run_id: str) -> list[RunSummary]:
        answer = self._ask("GET", f"runs/{quote(run_id, safe='')}/story")
        return _decoded(answer, list[RunSummary])

    def events(self, run_id: str, *, content: bool = True) -> list[Event]:
        path = f"runs/{quote(run_id, safe='')}/events"
        body = self._connection.request("GET", path, params={"content": content})
        return decode_batch(body, trusted=True)

    def holding(self, spellings: Sequence[str]) -> list[str]:
        return _decoded(self._ask("POST", "holding", json=list(spellings)), list[str])

    def _ask(self, method: str, path: str, **options: Any) -> bytes:
        """Make a request that may take long, and so has no timeout."""
        return self._connection.request(method, path, timeout=None, **options)

    def rewrite(self, run_ids: Sequence[str], edit: Callable[[list[Event]], list[Event]]) -> None:
        def snapshot(run_id: str) -> tuple[Fingerprints, list[Event]]:
            return decode_snapshot(self._ask("GET", f"runs/{quote(run_id, safe='')}/snapshot"))

        def send(patch: Patch) -> list[str]:
            body = compress(patch.encode())
            answer = self._ask("PATCH", "events", headers=BATCH_HEADERS, content=body)
            return _decoded(answer, _Patched).conflicts

        if not run_ids:
            # The store then finishes an erasure that was cut short.
            self.delete([])
        Rewriter(edit, snapshot, send).rewrite(list(dict.fromkeys(run_ids)))

    def delete(self, run_ids: Sequence[str]) -> None:
        for some in _in_pieces(run_ids) or [[]]:
            answer = self._connection.request("POST", "delete", json=some, timeout=None)
            if some:
                _warn_if_forgetful(_decoded(answer, _Deleted))

    def delete_user(self, user_id: str, project: str | None = None) -> list[RunSummary]:
        answer = self._ask("POST", "delete-user", json={"user_id": user_id, "project": project})
        deleted = _decoded(answer, _Deleted)
        _warn_if_forgetful(deleted)
        return deleted.runs

    def erased(self, runs: Sequence[RunKey]) -> dict[str, bool]:
        found: dict[str, bool] = {}
        for some in _in_pieces(runs):
            found |= _decoded(self._ask("POST", "erased", json=some), dict[str, bool])
        return found

    def shared_values(self, prefix: str) -> dict[str, str]:
        return self._get("values", dict[str, str], {"prefix": prefix})

    def swap_value(self, name: str, old: str | None, new: str | None) -> bool:
        answer = self._ask("POST", "values", json={"name": name, "old": old, "new": new})
        return _decoded(answer, dict[str, bool])["swapped"]

    def spend(self, reports: Sequence[BudgetReport]) -> list[BudgetAnswer]:
        body = msgspec.json.encode(reports)
        try:
            answer = self._connection.request("POST", "budgets", _JSON, content=body)
        except ServerError:
            raise
        except RefusedError as error:
            raise SettingError(str(error)) from None
        return _decoded(answer, list[BudgetAnswer])

    def budgets(self, project: str | None = None) -> list[BudgetStatus]:
        given: parameters.Parameters = {} if project is None else {"project": project}
        return self._get("budgets", list[BudgetStatus], given)

    def scrub_budgets(self, text: str, project: str | None = None) -> None:
        self._ask("POST", "scrub-budgets", json={"text": text, "project": project})

    def restore(self, runs: Sequence[RunKey]) -> None:
        for some in _in_pieces(runs):
            self._ask("POST", "restore", json=some)


def _in_pieces(items: Sequence[T]) -> list[list[T]]:
    starts = range(0, len(items), _NAMED_AT_ONCE)
    return [list(items[start : start + _NAMED_AT_ONCE]) for start in starts]


def _warn_if_forgetful(deleted: _Deleted) -> None:
    if not deleted.remembered:
        warn_once(
            "this server does not remember what it has deleted, so it will store what arrives for "
            "that later. Its store is a plug-in's"
        )

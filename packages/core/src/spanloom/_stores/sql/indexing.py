"""Fill the index. No answer depends on it: a run that it lacks is read in Python."""

import contextlib
import json
import time
from collections.abc import Callable, Iterable

import msgspec
from msgspec import structs

from spanloom import _progress
from spanloom._runs.assemble import assemble, summarize
from spanloom._runs.labels import as_key, finding_labels, labels_of
from spanloom._runs.ordering import sort_values
from spanloom._runs.scores import counted_scores
from spanloom._runs.sums import SPAN_GROUPINGS, Part, parts, whole
from spanloom._runs.traits import wants_findings
from spanloom._runs.words import run_words
from spanloom._safety.guard import logger, warn
from spanloom._schema.errors import StoreError
from spanloom._schema.run import Run
from spanloom._schema.sinks import RunQuery
from spanloom._schema.span import Span
from spanloom._schema.times import to_micros
from spanloom._stores.sql import writing
from spanloom._stores.sql.database import (
    ENDED,
    INDEX_TABLES,
    LISTED,
    OLD,
    PENDING,
    SEARCHABLE,
    Row,
    SqlDatabase,
    SqlTransaction,
)
from spanloom._stores.sql.filters import UNLISTED, WITHOUT_WORDS, count_in_scope, next_in_scope
from spanloom._stores.sql.loading import RUNS_AT_ONCE, STORED, Stored, load, runs_keyed

_QUIET_SECONDS = 60
_PROGRESS_SECONDS = 2.0
_encode = msgspec.json.Encoder().encode


class Indexer:
    def __init__(self, database: SqlDatabase) -> None:
        self._database = database
        self._reached: dict[str, Stored | None] = {}

    def prepare_for(self, query: RunQuery, findings: bool = False) -> None:
        """A store that is locked or read-only is answered all the same, only more slowly."""
        try:
            self.finish_upgrade()
            self._walk("indexing", query, _due(), _add_runs)
            if findings or query.words or wants_findings(query):
                self._walk("indexing the words of", query, WITHOUT_WORDS, _add_words)
        except StoreError as error:
            logger.debug("the index stays behind: %s", error)
        _progress.clear()

    def catch_up(self) -> bool:
        """One step of the most urgent work. Returns whether more may be left."""
        if self._upgrade_some():
            return True
        for name, state, add in ("runs", _due(), _add_runs), ("words", WITHOUT_WORDS, _add_words):
            page = self._step(RunQuery(), state, self._reached.get(name), add)
            self._reached[name] = page[-1] if len(page) == RUNS_AT_ONCE else None
            if self._reached[name]:
                return True
        return False

    def _walk(self, verb: str, query: RunQuery, state: str, add: "_Add") -> None:
        progress, last = _Progress(self._database, verb, query, state), None
        while len(page := self._step(query, state, last, add)) == RUNS_AT_ONCE:
            progress.report()
            last = page[-1]

    def _step(self, query: RunQuery, state: str, last: Stored | None, add: "_Add") -> list[Stored]:
        with self._database.reading() as db:
            if not (db and (page := next_in_scope(db, query, state, last))):
                return []
            loaded = zip(page, load(db, page, content=add is _add_words), strict=True)
            runs = {
                row: assemble(events) for row, events in loaded if events and row.indexed != OLD
            }
        if runs := {row: run for row, run in runs.items() if _is_settled(run)}:
            add(self._database, runs)
        return page

    def finish_upgrade(self) -> None:
        progress = _Progress(self._database, "upgrading", RunQuery(), _OLD)
        while self._upgrade_some():
            progress.report()

    def _upgrade_some(self) -> bool:
        """Each step is a transaction, so a process that is killed loses only its last."""
        with self._database.reading() as db:
            if not (db and db.has_old_tables()):
                return False
            sql = f"SELECT key FROM runs WHERE {_OLD} LIMIT {RUNS_AT_ONCE}"
            # Read outside the lock, which leaves an app its turns at writing.
            old = {key: db.old_events(key) for (key,) in db.run(sql)}
        with self._database.writing(patient=True, alone=not old) as db:
            if not old:
                db.drop_old_tables()
                return False
            sql = f"SELECT key FROM runs WHERE indexed = {OLD} AND key {{}} {db.skip_locked}"
            keys = [key for (key,) in db.among(sql, list(old))]
            db.among(f"UPDATE runs SET indexed = {PENDING} WHERE key {{}}", keys)
            add_written(db, writing.insert(db, [e for key in keys for e in old[key]], {}))
        return True


_OLD = f"{UNLISTED} AND indexed = {OLD}"
_Add = Callable[[SqlDatabase, dict[Stored, Run]], None]


def _due() -> str:
    """Those that have ended, or have been silent for so long that they may be lost."""
    quiet_since = int((time.time() - _QUIET_SECONDS) * 1e6)
    return f"{UNLISTED} AND (root = {ENDED} OR written_at < {quiet_since})"


def _is_settled(run: Run) -> bool:
    return all(span.status != "running" for span in run.spans)


class _Progress:
    """Says nothing of work that is soon done."""

    def __init__(self, database: SqlDatabase, verb: str, query: RunQuery, state: str) -> None:
        self._database, self._verb, self._query, self._state = database, verb, query, state
        self._said_at = time.monotonic()

    def report(self) -> None:
        is_late = time.monotonic() - self._said_at >= _PROGRESS_SECONDS
        if _progress.is_due() if _progress.is_on() else is_late:
            with contextlib.suppress(StoreError), self._database.reading() as db:
                left = count_in_scope(db, self._query, self._state) if db else 0
                if _progress.is_on():
                    _progress.show(f"{self._verb.capitalize()} the store: {left:,} runs to go")
                else:
                    warn(f"{self._verb} {self._database.name}: {left:,} runs to go")
            self._said_at = time.monotonic()


def _claim(db: SqlTransaction, runs: Iterable[Stored]) -> list[Stored]:
    """Those that nobody has written to, or indexed, since they were read."""
    by_key = {run.key: run for run in runs}
    rows = db.among(f"SELECT {STORED} FROM runs WHERE key {{}} {db.skip_locked}", list(by_key))
    return [by_key[row[0]] for row in rows if tuple(row) == by_key[row[0]]]


def _add_runs(database: SqlDatabase, runs: dict[Stored, Run]) -> None:
    rows = {row: _rows(row.key, run) for row, run in runs.items()}
    with database.writing() as db:
        _put(db, {row.key: rows[row] for row in _claim(db, rows)})


def _add_words(database: SqlDatabase, runs: dict[Stored, Run]) -> None:
    """Findings come with the words, since both need a run's content."""
    words = {row: run_words(run) for row, run in runs.items()}
    findings = {row: finding_labels(run) for row, run in runs.items()}
    with database.writing() as db:
        claimed = sorted(_claim(db, words))
        db.put_words((row.key, words[row]) for row in claimed)
        db.insert("labels", [(row.key, *label) for row in claimed for label in findings[row]])
        keys = [row.key for row in claimed]
        db.among(f"UPDATE runs SET indexed = {SEARCHABLE} WHERE key {{}}", keys)


def add_written(db: SqlTransaction, written: list[writing.Written]) -> None:
    """Index the runs that have ended, in the transaction that wrote them."""
    ended = [run for run in written if run.root == ENDED and run.indexed != OLD]
    events = {run.key: run.events for run in ended if run.writes == 1}
    older = runs_keyed(db, [run.key for run in ended if run.writes > 1])
    events |= zip((run.key for run in older), load(db, older, content=False), strict=True)
    runs = {key: assemble(each) for key, each in events.items()}
    _put(db, {key: _rows(key, run) for key, run in runs.items() if _is_settled(run)})


def _put(db: SqlTransaction, runs: dict[int, dict[str, list[Row]]]) -> None:
    for table in INDEX_TABLES:
        db.insert(table, [row for key in sorted(runs) for row in runs[key][table]])
    db.among(f"UPDATE runs SET indexed = {LISTED} WHERE key {{}}", list(runs))


def _sorts(item: Run | Span) -> Row:
    return to_micros(item.started_at), *sort_values(item)


def _sums(part: Part) -> Row:
    return structs.astuple(part.sums)[1:]


def _call_ms(part: Part) -> str | None:
    return _encode(part.call_ms)[1:-1].decode() or None


def _rows(key: int, run: Run) -> dict[str, list[Row]]:
    total, sources = whole(run), json.dumps(run.price_sources)[1:-1] or None
    facts = run.project, run.status, run.id, sources, _call_ms(total)
    scope = to_micros(run.started_at), run.project
    spans: list[Row] = []
    alike: dict[tuple[str, str], list[Row]] = {}
    for place, s in enumerate(run.spans):
        alike.setdefault((as_key(s.kind), as_key(s.status)), []).append(sorts := _sorts(s))
        spans.append((key, place, *sorts, s.kind, s.name, s.status, s.model, run.id, s.id))
    return {
        "summaries": [(key, _encode(summarize(run)))],
        "run_rows": [(key, *_sorts(run), *_sums(total), *facts)],
        "span_rows": spans,
        "span_peaks": [
            (key, *each, *map(max, zip(*sorts, strict=True))) for each, sorts in alike.items()
        ],
        "labels": [(key, *label) for label in labels_of(run)],
        "scores": [
            (key, s.name, s.span_id or "", to_micros(s.at), int(type(s.value) is bool), *compared)
            for s, *compared in counted_scores(run)
        ],
        "span_sums": [
            (by, int(name is not None), name or "", key, *_sums(part), _call_ms(part), *scope)
            for by, name, part in parts(run, SPAN_GROUPINGS)
        ],
    }

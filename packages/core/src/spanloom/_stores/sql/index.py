"""The index, and the work of filling it. Python answers for a run that it lacks."""

import contextlib
import json
import operator
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from spanloom import _progress
from spanloom._calls.bill import may_hold_copies
from spanloom._runs.assembly import assemble, summarize
from spanloom._runs.labels import as_key, finding_labels, labels_of, wants_findings
from spanloom._runs.order import sort_values
from spanloom._runs.scores import counted_scores
from spanloom._runs.sums import Part, Parts
from spanloom._runs.totals import lost_something
from spanloom._runs.words import run_words
from spanloom._safety.guard import guard, logger, report, warn
from spanloom._schema.errors import StoreError
from spanloom._schema.events import Event, SpanEnd, to_micros
from spanloom._schema.queries import RunQuery
from spanloom._schema.records import RepeatRecord
from spanloom._schema.run import Run
from spanloom._schema.span import Span
from spanloom._schema.sums import CALL_KEYS, SPAN_KEYS
from spanloom._stores.sql import replies, writes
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
from spanloom._stores.sql.event_rows import (
    RUNS_AT_ONCE,
    STORED,
    Packed,
    Stored,
    load,
    pack,
    runs_keyed,
)
from spanloom._stores.sql.filters import UNLISTED, WITHOUT_WORDS, count_in_scope, next_in_scope
from spanloom._stores.sql.tables import SUMMED_COLUMNS

_QUIET_SECONDS = 60
_PROGRESS_SECONDS = 2.0
_OLD = f"{UNLISTED} AND indexed = {OLD}"
_UNREAD = "key <= (SELECT last FROM unread)"

IndexRows = dict[str, list[Row]]
"""By table. Each row still lacks its first column, which is the run's key."""
_Ahead = dict[tuple[str, str], IndexRows]
_Add = Callable[[SqlDatabase, dict[Stored, Run]], None]


class Indexer:
    """Fills the index, and upgrades the runs of older formats on the way."""

    def __init__(self, database: SqlDatabase) -> None:
        self._database = database
        self._reached: dict[str, Stored | None] = {}
        self._failed: set[Stored] = set()
        """Runs that could not be indexed. A write changes the row, so it is then tried again."""

    def prepare_for(self, query: RunQuery, findings: bool = False) -> None:
        """Index what a query needs. A locked or read-only store is answered more slowly."""
        try:
            if self._is_behind(query):
                self.finish_upgrade()
                progress = _Progress(self._database, "upgrading", RunQuery(), _UNREAD)
                while self._scan_some():
                    progress.report()
                self._walk("indexing", query, _due(), _add_runs)
            if findings or query.words or wants_findings(query):
                self._walk("indexing the words of", query, WITHOUT_WORDS, _add_words)
        except StoreError as error:
            logger.debug("the index stays behind: %s", error)
        _progress.clear()

    def catch_up(self) -> bool:
        """Do one step of the most urgent work. Tell whether more may be left."""
        if self._upgrade_some() or self._scan_some():
            return True
        for name, state, add in ("runs", _due(), _add_runs), ("words", WITHOUT_WORDS, _add_words):
            page = self._step(RunQuery(), state, self._reached.get(name), add)
            self._reached[name] = page[-1] if len(page) == RUNS_AT_ONCE else None
            if self._reached[name]:
                return True
        return False

    def _is_behind(self, query: RunQuery) -> bool:
        """Tell whether there are runs of an older format, or runs to index for a query."""
        with self._database.reading() as db:
            if db is None:
                return False
            has_older_runs = db.has_table("old_runs") or _last_unread(db)
            return bool(has_older_runs or next_in_scope(db, query, _due(), None))

    def _walk(self, verb: str, query: RunQuery, state: str, add: _Add) -> None:
        """Index all the runs in this state that the query may match."""
        progress = _Progress(self._database, verb, query, state)
        page = self._step(query, state, None, add)
        while len(page) == RUNS_AT_ONCE:
            progress.report()
            page = self._step(query, state, page[-1], add)

    def _step(self, query: RunQuery, state: str, last: Stored | None, add: _Add) -> list[Stored]:
        if not self._database.has_room():
            return []
        with self._database.reading() as db:
            page = next_in_scope(db, query, state, last) if db else []
        rows = [row for row in page if row.indexed != OLD and row not in self._failed]
        if rows:
            self._index(rows, add)
        return page

    def _index(self, rows: list[Stored], add: _Add) -> None:
        """Index the runs that have settled. One that cannot be indexed costs the others nothing."""
        try:
            with self._database.reading() as db:
                loaded = load(db, rows, content=add is _add_words) if db else []
                pairs = zip(rows, loaded, strict=False)
                runs = {row: assemble(events) for row, events in pairs if events}
            settled = {row: run for row, run in runs.items() if _is_settled(run)}
            if settled:
                add(self._database, settled)
        except StoreError:
            raise
        except Exception as error:
            if len(rows) == 1:
                self._failed.add(rows[0])
                report(f"indexing the run {rows[0].id}", error)
                return
            for row in rows:
                self._index([row], add)

    def finish_upgrade(self) -> None:
        """Move all runs out of the tables of format 1."""
        progress = _Progress(self._database, "upgrading", RunQuery(), _OLD)
        while self._upgrade_some():
            progress.report()

    def _upgrade_some(self) -> bool:
        """Move some runs of format 1, in one transaction. Tell whether more may be left."""
        with self._database.reading() as db:
            if not (db and db.has_table("old_runs")):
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
            runs = pack((event for key in keys for event in old[key]), {})
            written = writes.insert(db, runs, None)
            add_written(db, written, rows_ahead(runs))
            writes.outdate(db, writes.rivals_of(db, written))
        return True

    def _scan_some(self) -> bool:
        """Index the replies and calls of some runs of format 2. Tell whether more may be left."""
        if not self._database.has_room():
            return False
        with self._database.reading() as db:
            last = _last_unread(db) if db else 0
            if not (db and last):
                return False
            sql = f"SELECT key FROM runs WHERE key <= ? ORDER BY key DESC LIMIT {RUNS_AT_ONCE}"
            runs = runs_keyed(db, [key for (key,) in db.run(sql, [last])])
            loaded = {run.key: e for run, e in zip(runs, load(db, runs, False), strict=True)}
        calls = {run: _call_rows_of(run.id, loaded[run.key]) for run in runs}
        with self._database.writing(patient=True, alone=True) as db:
            keys = [run.key for run in runs_keyed(db, list(loaded))]
            _put_calls(db, calls)
            replies.add(db, [row for key in keys for row in replies.rows_of(key, loaded[key])])
            changed = {key for key in keys if _may_read_otherwise(loaded[key])}
            writes.outdate(db, changed | replies.rivals(db, keys))
            left = min(loaded, default=1) - 1
            db.run("UPDATE unread SET last = ? WHERE last > ?", [left, left])
        return True


def _last_unread(db: SqlTransaction) -> int:
    return replies.last_unread(db) if db.has_table("unread") else 0


def _due() -> str:
    """Write the test for runs that have ended, or been silent so long that they may be lost."""
    quiet_since = int((time.time() - _QUIET_SECONDS) * 1e6)
    return f"{UNLISTED} AND (root = {ENDED} OR written_at < {quiet_since})"


def _may_read_otherwise(events: list[Event]) -> bool:
    """Whether release 0.2 may have billed this run otherwise than today's rule does."""
    spans = [event.span for event in events if isinstance(event, SpanEnd)]
    return may_hold_copies(spans) or any(map(RepeatRecord.matches, events))


def _call_rows_of(run_id: str, events: list[Event]) -> list[Row] | None:
    """Make a run's rows of `call_sums`, or give None if it cannot be read."""
    with guard(f"indexing the run {run_id}"):
        return _call_sums(Parts(assemble(events))) if events else []
    return None


def _put_calls(db: SqlTransaction, calls: dict[Stored, list[Row] | None]) -> None:
    """Complete the index of these runs. Any that has changed since it was read is indexed anew."""
    rows = {run.key: (run.writes, found) for run, found in calls.items()}
    complete = {}
    outdated = []
    for run in runs_keyed(db, list(rows)):
        times_written, found = rows[run.key]
        if run.indexed not in (LISTED, SEARCHABLE):
            continue
        if run.writes == times_written and found is not None:
            complete[run.key] = found
        else:
            outdated.append(run.key)
    db.among("DELETE FROM call_sums WHERE run {}", list(complete))
    db.insert("call_sums", [(key, *row) for key in sorted(complete) for row in complete[key]])
    writes.outdate(db, outdated)


def _is_settled(run: Run) -> bool:
    return all(span.status != "running" for span in run.spans)


class _Progress:
    """Tells how many runs are left, but says nothing of work that is soon done."""

    def __init__(self, database: SqlDatabase, verb: str, query: RunQuery, state: str) -> None:
        self._database = database
        self._verb = verb
        self._query = query
        self._state = state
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
    """Lock the runs that nobody has written to, or indexed, since they were read."""
    by_key = {run.key: run for run in runs}
    rows = db.among(f"SELECT {STORED} FROM runs WHERE key {{}} {db.skip_locked}", list(by_key))
    return [by_key[row[0]] for row in rows if tuple(row) == by_key[row[0]]]


def _add_runs(database: SqlDatabase, runs: dict[Stored, Run]) -> None:
    rows = {row: index_rows(run) for row, run in runs.items()}
    with database.writing() as db:
        _put(db, {row.key: rows[row] for row in _claim(db, rows)})


def _add_words(database: SqlDatabase, runs: dict[Stored, Run]) -> None:
    """Index the runs' words and findings, both of which need their content."""
    words = {row: run_words(run) for row, run in runs.items()}
    findings = {row: finding_labels(run) for row, run in runs.items()}
    with database.writing() as db:
        claimed = sorted(_claim(db, words))
        db.put_words((row.key, words[row]) for row in claimed)
        db.insert("labels", [(row.key, *label) for row in claimed for label in findings[row]])
        keys = [row.key for row in claimed]
        db.among(f"UPDATE runs SET indexed = {SEARCHABLE} WHERE key {{}}", keys)


def rows_ahead(runs: list[Packed]) -> _Ahead:
    """Make the rows of each run that may be whole, by project and id, outside a transaction."""
    found = {}
    for run in runs:
        has_ended = any(type(e) is SpanEnd and e.span.parent_id is None for e in run.events)
        if has_ended and run.after is None:
            rows = _rows_if_settled(run.run_id, run.events)
            if rows:
                found[run[:2]] = rows
    return found


def _rows_if_settled(run_id: str, events: Iterable[Event]) -> IndexRows | None:
    """Make a settled run's rows. One that cannot be indexed must be stored all the same."""
    with guard(f"indexing the run {run_id}"):
        run = assemble(events)
        if _is_settled(run):
            return index_rows(run)
    return None


def add_written(db: SqlTransaction, written: writes.Written, ahead: _Ahead) -> None:
    """Index the runs that have ended, in the transaction that wrote them."""
    ended = [(now, run) for now, run in written if now.root == ENDED and now.indexed != OLD]
    rows = {now.key: ahead[run[:2]] for now, run in ended if now.writes == 1 and run[:2] in ahead}
    rest = runs_keyed(db, [now.key for now, _ in ended if now.key not in rows])
    for row, events in zip(rest, load(db, rest, content=False), strict=True):
        made = _rows_if_settled(row.id, events)
        if made:
            rows[row.key] = made
    _put(db, rows)


def _put(db: SqlTransaction, runs: dict[int, IndexRows]) -> None:
    for table in INDEX_TABLES:
        db.insert(table, [(key, *row) for key in sorted(runs) for row in runs[key][table]])
    db.among(f"UPDATE runs SET indexed = {LISTED} WHERE key {{}}", list(runs))


# What the index holds of a run


_encode = msgspec.json.Encoder().encode
_in_columns: Callable[[dict[str, Any]], Row] = operator.itemgetter(*SUMMED_COLUMNS)


def _sorts(item: Run | Span) -> Row:
    return to_micros(item.started_at), *sort_values(item)


def _sums(part: Part) -> Row:
    return _in_columns(part.figures)


def _call_ms(part: Part) -> str | None:
    return _encode(part.call_ms)[1:-1].decode() or None


def index_rows(run: Run) -> IndexRows:
    """Make a run's rows, with the columns in the order of `sql_tables`."""
    parts = Parts(run)
    is_damaged = lost_something(run)
    total = parts.whole(is_damaged)
    sources = json.dumps(run.price_sources)[1:-1] if run.price_sources else None
    facts = run.project, run.status, run.id, sources, _call_ms(total)
    return {
        "summaries": [(_encode(summarize(run)),)],
        "run_rows": [(*_sorts(run), *_sums(total), *facts)],
        **_span_rows(run),
        "labels": list(labels_of(run)),
        "scores": _score_rows(run),
        "span_sums": _span_sums(run, parts, is_damaged),
        "call_sums": _call_sums(parts),
    }


def _span_rows(run: Run) -> IndexRows:
    rows: list[Row] = []
    alike: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
    for place, span in enumerate(run.spans):
        sorts = _sorts(span)
        rows.append((place, *sorts, span.kind, span.name, span.status, span.model, run.id, span.id))
        alike[span.kind, span.status].append(sorts)
    peaks: list[Row] = [
        (*map(as_key, names), *map(max, zip(*each, strict=True))) for names, each in alike.items()
    ]
    return {"span_rows": rows, "span_peaks": peaks}


def _score_rows(run: Run) -> list[Row]:
    rows: list[Row] = []
    for score, number, label in counted_scores(run):
        is_bool = int(type(score.value) is bool)
        rows.append((score.name, score.span_id or "", to_micros(score.at), is_bool, number, label))
    return rows


def _span_sums(run: Run, parts: Parts, is_damaged: bool) -> list[Row]:
    scope = to_micros(run.started_at), run.project
    rows: list[Row] = []
    for kind in SPAN_KEYS:
        for (key,), part in parts.by([kind], is_damaged).items():
            is_keyed = int(key is not None)
            rows.append((kind, is_keyed, key or "", *_sums(part), _call_ms(part), *scope))
    return rows


def _call_sums(parts: Parts) -> list[Row]:
    found = parts.by(CALL_KEYS, is_damaged=False)
    return [
        (place, *values, *_sums(part), _call_ms(part))
        for place, (values, part) in enumerate(found.items())
    ]

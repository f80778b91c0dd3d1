"""Keep the table `runs` up to date.

A run that may still turn out lost stays pending, so that each query decides that anew.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import structs

from spanloom import Event, Mark, RunSummary, SpanSummary
from spanloom.stores import Digest, digest
from spanloom_clickhouse import _erasures, _events, _replies, _writes
from spanloom_clickhouse._database import Database, Row
from spanloom_clickhouse._tables import (
    METADATA,
    OWN_COLUMNS,
    SCANNED,
    SPAN_GROUPINGS,
    SUMS,
    WORD_START,
)

RUNS_AT_ONCE = 200
_HAS_STOPPED = "max(has_ended) OR max(at) < now() - 60"
_encode = msgspec.json.Encoder().encode


def step(db: Database, after: str, running_too: bool) -> str | None:
    """Index some pending runs. Returns the last one's id if more may be left."""
    pending = db.rows(
        f"""SELECT run, groupArray(batch) FROM (
            SELECT run, batch, max(ended) AS has_ended, max(written_at) AS at FROM spanloom_writes
            WHERE run > {{after:String}} GROUP BY run, batch HAVING sum(sign) > 0
        ) GROUP BY run HAVING {"1" if running_too else _HAS_STOPPED}
        ORDER BY run LIMIT {RUNS_AT_ONCE}""",
        after=after,
    )
    batches = {row[0]: row[1] for row in pending}
    if not batches:
        return None
    ids = list(batches)
    # Taken between the batches and the events, so a row holds all that came before its version.
    version = db.now()
    runs = _events.load(db, ids)
    if db.is_upgraded:
        for run_id in _writes.remove_erased(db, runs, version):
            del runs[run_id], batches[run_id]
    rows = []
    summaries = []
    for run_id, events in runs.items():
        made = digest(events, findings=True)
        threads = _threads(events)
        head = _events.micros(made.summary.started_at), run_id, version
        resumed = [key for key, has_resumed, _ in threads if has_resumed]
        summaries.append((*head, _encode(made.summary), resumed, _encode(made.spans)))
        calls = _call_columns(made) if db.is_upgraded else []
        rows.append((*head, 0, *_columns(made, threads), *calls))
        if made.summary.status != "awaited" and any(s.status == "running" for s in made.spans):
            del batches[run_id]
    db.append("summaries", summaries)
    db.append("runs", rows)
    _drop_moved_rows(db, ids)
    _erasures.undo_indexing(db, ids, version)
    db.append("writes", [(run, each, -1, 0) for run, listed in batches.items() for each in listed])
    return ids[-1] if len(ids) == RUNS_AT_ONCE else None


def scan(db: Database) -> bool:
    """Index the replies and calls of some runs of format 2. Returns whether all are done."""
    last = _replies.last_scanned(db)
    if last == SCANNED:
        return True
    sql = "SELECT DISTINCT run FROM spanloom_events WHERE run > {last:String} ORDER BY run"
    ids = [run_id for (run_id,) in db.rows(f"{sql} LIMIT {RUNS_AT_ONCE}", last=last)]
    runs = _events.load(db, ids)
    changed = _replies.append(db, itertools.chain(*runs.values()), edition=0)
    changed.update(run_id for run_id, events in runs.items() if any(map(_is_call, events)))
    # A run that has been deleted meanwhile must not go on paying for its copies.
    gone = runs.keys() - _events.heads(db, runs).keys()
    if gone:
        _erasures.erase(db, sorted(gone), db.now())
    is_done = len(ids) < RUNS_AT_ONCE
    db.append("scans", [(SCANNED if is_done else ids[-1],)])
    db.note_writes(changed, ended=changed)
    return is_done


def _is_call(event: Event) -> bool:
    return not isinstance(event, Mark) and event.span.kind == "model"


def _drop_moved_rows(db: Database, run_ids: list[str]) -> None:
    """Delete the old row of a run whose start a late event has changed: no new one replaces it."""
    moved = db.rows(
        "SELECT arrayJoin(arrayPopBack(arraySort(groupArray((version, started_at))))).2,"
        " id, max(version), 1 FROM spanloom_runs FINAL WHERE id IN {ids:Array(String)} GROUP BY id",
        ids=run_ids,
    )
    db.append("runs", moved)


def _sorts(item: RunSummary | SpanSummary) -> Row:
    tokens = item.usage and item.usage.input_tokens + item.usage.output_tokens
    return [-1 if each is None else each for each in (item.cost_usd, item.duration_ms, tokens)]


def _nested(rows: Iterable[Row], width: int) -> list[Any]:
    """Turn rows into the arrays of a nested column."""
    return list(zip(*rows, strict=True)) or [()] * width


def _threads(events: list[Event]) -> list[Row]:
    infos = (event.run for event in events if not isinstance(event, Mark) and event.run)
    return [structs.astuple(thread) for info in infos for thread in info.threads]


def _columns(made: Digest, threads: list[Row]) -> Row:
    """Make the columns of `runs`, in their order, from the project to the sums by tool."""
    run = made.summary
    _, _, total = made.sums[0]
    return (
        run.project,
        run.status,
        *_sorts(run),
        total["damaged"],
        *map(total.get, SUMS),
        run.price_sources,
        *_label_columns(made),
        " ".join(WORD_START + word for word in made.words),
        *_nested(threads, 3),
        *_span_columns(made),
        *_score_columns(made),
        *_sum_columns(made),
    )


def _label_columns(made: Digest) -> list[Any]:
    labels: defaultdict[str, list[str]] = defaultdict(list)
    for name, value in made.labels:
        labels[name].append(value)
    own = [labels.pop(name, []) for name in OWN_COLUMNS]
    meta = {name: labels.pop(name) for name in list(labels) if name.startswith(METADATA)}
    return [*own, meta, labels]


def _span_columns(made: Digest) -> list[Any]:
    """Make the columns of `span`, and then of `peak`."""
    alike: defaultdict[Row, list[Row]] = defaultdict(list)
    for span in made.spans:
        figures = *_sorts(span), _events.micros(span.started_at)
        alike[span.kind, span.name, span.status, span.model].append(figures)
    spans = []
    peaks = []
    for names, listed in alike.items():
        spans += [(*names, *each) for each in listed]
        *sorts, _ = zip(*listed, strict=True)
        peaks.append((*names, *map(max, sorts)))
    return [*_nested(spans, 8), *_nested(peaks, 7)]


def _score_columns(made: Digest) -> list[Any]:
    rows = []
    for score, number, label in made.scores:
        is_bool = type(score.value) is bool
        at = _events.micros(score.at)
        rows.append((score.name, score.span_id or "", at, is_bool, number, label))
    return _nested(rows, 6)


def _sum_columns(made: Digest) -> list[Any]:
    columns = []
    for kind in SPAN_GROUPINGS:
        rows = [(key, *map(figures.get, SUMS)) for by, key, figures in made.sums if by == kind]
        columns += _nested(rows, 1 + len(SUMS))
    return columns


def _call_columns(made: Digest) -> list[Any]:
    rows = []
    for names, values, figures in made.calls:
        key, second_key, *_ = *values, None
        rows.append((",".join(names), key, second_key, *map(figures.get, SUMS)))
    return _nested(rows, 3 + len(SUMS))

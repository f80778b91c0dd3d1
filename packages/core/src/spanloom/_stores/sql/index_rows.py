"""What the index holds of a run."""

import json

import msgspec

from spanloom._runs.assembly import summarize
from spanloom._runs.labels import as_key, labels_of
from spanloom._runs.order import sort_values
from spanloom._runs.scores import counted_scores
from spanloom._runs.sums import Part, parts, whole
from spanloom._runs.totals import lost_something
from spanloom._schema.events import to_micros
from spanloom._schema.run import Run
from spanloom._schema.span import Span
from spanloom._schema.sums import CALL_KEYS, SPAN_KEYS
from spanloom._stores.sql.database import Row
from spanloom._stores.sql.tables import SUMMED_COLUMNS

IndexRows = dict[str, list[Row]]
"""By table. Each row still lacks its first column, which is the run's key."""

_encode = msgspec.json.Encoder().encode


def _sorts(item: Run | Span) -> Row:
    return to_micros(item.started_at), *sort_values(item)


def _sums(part: Part) -> Row:
    return [part.figures[name] for name in SUMMED_COLUMNS]


def _call_ms(part: Part) -> str | None:
    return _encode(part.call_ms)[1:-1].decode() or None


def index_rows(run: Run) -> IndexRows:
    total, sources = whole(run), json.dumps(run.price_sources)[1:-1] or None
    facts = run.project, run.status, run.id, sources, _call_ms(total)
    scope = to_micros(run.started_at), run.project
    spans: list[Row] = []
    alike: dict[tuple[str, str], list[Row]] = {}
    for place, s in enumerate(run.spans):
        alike.setdefault((as_key(s.kind), as_key(s.status)), []).append(sorts := _sorts(s))
        spans.append((place, *sorts, s.kind, s.name, s.status, s.model, run.id, s.id))
    return {
        "summaries": [(_encode(summarize(run)),)],
        "run_rows": [(*_sorts(run), *_sums(total), *facts)],
        "span_rows": spans,
        "span_peaks": [
            (*each, *map(max, zip(*sorts, strict=True))) for each, sorts in alike.items()
        ],
        "labels": list(labels_of(run)),
        "scores": [
            (s.name, s.span_id or "", to_micros(s.at), int(type(s.value) is bool), *compared)
            for s, *compared in counted_scores(run)
        ],
        "span_sums": [
            (by, int(name is not None), name or "", *_sums(part), _call_ms(part), *scope)
            for by in SPAN_KEYS
            for (name,), part in parts(run, [by], lost_something(run)).items()
        ],
        "call_sums": call_rows(run),
    }


def call_rows(run: Run) -> list[Row]:
    found = parts(run, CALL_KEYS, is_damaged=False)
    return [
        (place, *values, *_sums(part), _call_ms(part))
        for place, (values, part) in enumerate(found.items())
    ]

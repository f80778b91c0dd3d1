"""What the index holds of a run."""

import json

import msgspec
from msgspec import structs

from spanloom._runs.assembly import summarize
from spanloom._runs.labels import as_key, labels_of
from spanloom._runs.order import sort_values
from spanloom._runs.scores import counted_scores
from spanloom._runs.sums import SPAN_GROUPINGS, Part, parts, whole
from spanloom._schema.events import to_micros
from spanloom._schema.run import Run
from spanloom._schema.span import Span
from spanloom._stores.sql.database import Row

IndexRows = dict[str, list[Row]]
"""By table. Each row still lacks its first column, which is the run's key."""

_encode = msgspec.json.Encoder().encode


def _sorts(item: Run | Span) -> Row:
    return to_micros(item.started_at), *sort_values(item)


def _sums(part: Part) -> Row:
    return structs.astuple(part.sums)[1:]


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
            for by, name, part in parts(run, SPAN_GROUPINGS)
        ],
    }

"""Spans as the viewer gets them: in tree order, with figures in words and values pooled."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from spanloom._reports.context import NewMessages, new_messages
from spanloom._reports.costs import inclusive_totals
from spanloom._reports.formats import duration, money
from spanloom._reports.notes import attrs_to_show, span_notes
from spanloom._reports.previews import error_text, line, preview, tools_asked_for
from spanloom._reports.stories import Clock, Story
from spanloom._runs.totals import is_paid_for
from spanloom._runs.tree import Tree
from spanloom._schema.run import Run
from spanloom._schema.span import Error, Span, Usage
from spanloom._stores.texts import Packer

_GIST_LENGTH = 80


class MarkRow(Struct, frozen=True):
    name: str
    at_ms: float
    attrs: str | None


class SpanRow(Struct, omit_defaults=True, kw_only=True):
    id: str
    depth: int
    kind: str
    name: str
    status: str
    start_ms: float
    end_ms: float
    """For a span without an end, the last moment of its run that is known."""
    time: str = ""
    """For a span without an end: the time so far in a live view, and otherwise empty."""
    open: bool = False
    notes: list[str] = []
    gist: str = ""
    cost: str = ""
    """With everything below it, as is `usage`. Empty where nothing was paid for."""
    partial: bool = False
    is_paid_for: bool = False
    """Whether it is in the bill itself, and not only through the spans below it."""
    usage: Usage | None = None
    pricing: str = ""
    input: str | None = None
    """As JSON, like the other values: the browser's own parser would rewrite their numbers."""
    output: str | None = None
    attrs: str | None = None
    error: Error | None = None
    new_messages: NewMessages | None = None
    marks: list[MarkRow] = []


def span_rows(story: Story, clock: Clock, packer: Packer) -> Iterator[SpanRow]:
    """Give a row for each span of the story. Their long values are left in `packer`."""
    changes = new_messages(story)
    for run in story:
        tree = Tree(run.spans)
        inclusive = inclusive_totals(run, tree)
        marks = _marks_by_span(run, tree, clock, packer)
        for span, depth in tree.walk():
            start = clock.read(run, span.started_at)
            row = SpanRow(
                id=span.id,
                depth=depth,
                kind=span.kind,
                name=line(span.model or span.name, 300),
                status=span.status,
                start_ms=start,
                end_ms=clock.ends[run.id],
                time=duration(span.duration_ms),
                open=span.duration_ms is None,
                notes=[line(note) for note in span_notes(span)],
                gist=_gist(span),
                is_paid_for=is_paid_for(span),
                pricing="; ".join(filter(None, (span.cost_note, span.price_source))),
                input=_packed(span.input, packer),
                output=_packed(span.output, packer),
                attrs=_packed(attrs_to_show(span) or None, packer),
                error=span.error,
                new_messages=changes.get(span.id),
                marks=marks.get(span.id, []),
            )
            if span.duration_ms is not None:
                row.end_ms = round(start + span.duration_ms, 3)
            if clock.is_live and span.status == "running" and run.status == "running":
                row.time = duration(clock.ends[run.id] - start)
            total = inclusive[span.id]
            if total.has_spent:
                row.cost = money(total.cost_usd)
                row.partial = total.cost_usd is not None and not total.cost_complete
            if total.calls:
                row.usage = total.usage
            yield row


def _marks_by_span(run: Run, tree: Tree, clock: Clock, packer: Packer) -> dict[str, list[MarkRow]]:
    marks: defaultdict[str, list[MarkRow]] = defaultdict(list)
    for mark in run.marks:
        span = tree.by_id.get(mark.span_id or "", tree.root)
        row = MarkRow(mark.name, clock.read(run, mark.at), _packed(mark.attrs, packer))
        marks[span.id].append(row)
    return marks


def _packed(value: Any, packer: Packer) -> str | None:
    if value is None:
        return None
    return msgspec.json.encode(packer.pack(value)).decode()


def _gist(span: Span) -> str:
    """Say what tells a row from its neighbours of the same name."""
    if span.error:
        return line(error_text(span.error), _GIST_LENGTH)
    if span.kind in ("tool", "retriever"):
        return preview(span.input, _GIST_LENGTH)
    if span.kind != "model":
        return ""
    wanted = ", ".join(tools_asked_for(span.output))
    if wanted:
        return line(f"→ {wanted}", _GIST_LENGTH)
    return preview(span.output, _GIST_LENGTH)

"""The query parameters that choose runs and spans."""

import math
from datetime import UTC, datetime
from typing import Annotated, Literal
from urllib.parse import unquote

import msgspec
from fastapi import Depends, HTTPException, Query
from msgspec import Meta, structs

from spanloom.stores import RunQuery, SpanQuery, score_filter
from spanloom_server._bodies import refusing_bad_values

Text = Annotated[str | None, Query(max_length=2000)]
Name = str | None
"""Of a stored thing, which may be of any length."""
Texts = Annotated[list[str] | None, Query(max_length=50)]
Sort = Literal["started", "cost", "duration", "tokens"]
Before = Annotated[Text, Query(description="The `next` of the previous page.")]
Limit = Annotated[int, Query(ge=1, le=500)]

_Id = Annotated[str, Meta(pattern="^[0-9a-f]*$")]
_SpanPlace = tuple[float, Annotated[int, Meta(ge=-(2**62), le=2**62)], _Id, _Id]
_BAD_CURSOR = "before must be the `next` of a page"


def _aware(moment: datetime | None) -> datetime | None:
    """Take a time without a zone for UTC."""
    if moment is None or moment.tzinfo:
        return moment
    return moment.replace(tzinfo=UTC)


def period(
    since: datetime | None, until: datetime | None
) -> tuple[datetime | None, datetime | None]:
    """Give both ends a zone, and refuse a period that is reversed."""
    since, until = _aware(since), _aware(until)
    if since and until and until < since:
        raise HTTPException(400, "the period must end after it begins, but until is before since")
    return since, until


def _filters(
    project: Name = None,
    status: Text = None,
    session_id: Name = None,
    user_id: Name = None,
    release: Name = None,
    tag: Annotated[Texts, Query(description="The run has each.")] = None,
    meta: Annotated[Texts, Query(description="KEY=VALUE. A = in the key is written %3D.")] = None,
    model: Name = None,
    tool: Name = None,
    min_cost: Annotated[float | None, Query(allow_inf_nan=False)] = None,
    score: Annotated[Texts, Query(description="NAME<0.5; also <=, =, >= and >.")] = None,
    content_removed: bool | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    id_prefix: Text = None,
    words: Annotated[Text, Query(description='Each begins a word, or is a "phrase".')] = None,
    text: Annotated[Text, Query(description="Stands anywhere in the run. Slow.")] = None,
    trait: Annotated[Texts, Query(include_in_schema=False)] = None,
) -> RunQuery:
    since, until = period(since, until)
    metadata = tuple(map(_metadata_pair, meta or ()))
    with refusing_bad_values():
        scores = tuple(map(score_filter, score or ()))
    return RunQuery(
        project=project,
        status=status,
        session_id=session_id,
        user_id=user_id,
        release=release,
        tags=tuple(tag or ()),
        metadata=metadata,
        model=model,
        tool=tool,
        min_cost=min_cost,
        labels=tuple(map(_label_pair, trait or ())),
        scores=scores,
        content_removed=content_removed,
        since=since,
        until=until,
        id_prefix=id_prefix,
        words=words,
        text=text,
    )


def _metadata_pair(given: str) -> tuple[str, str]:
    if "=" not in given:
        raise HTTPException(400, "meta must be KEY=VALUE")
    key, value = _label_pair(given)
    return unquote(key), value


def _label_pair(given: str) -> tuple[str, str]:
    name, _, value = given.partition("=")
    return name, value


Filters = Annotated[RunQuery, Depends(_filters)]


def _runs(
    filters: Filters, sort: Sort = "started", before: Before = None, limit: Limit = 50
) -> RunQuery:
    query = structs.replace(filters, sort=sort, limit=limit)
    if not before:
        return query
    moment, _, rest = before.partition(",")
    run_id, _, value = rest.partition(",")
    try:
        place = _aware(datetime.fromisoformat(moment)), msgspec.convert(run_id, _Id)
        amount = float(value or 0)
    except ValueError:
        raise HTTPException(400, _BAD_CURSOR) from None
    if not math.isfinite(amount):
        raise HTTPException(400, _BAD_CURSOR)
    return structs.replace(query, before=place, before_value=amount)


def _spans(
    filters: Filters,
    kind: Text = None,
    name: Text = None,
    span_status: Text = None,
    span_model: Text = None,
    sort: Sort = "started",
    before: Before = None,
    limit: Limit = 50,
) -> SpanQuery:
    try:
        place = msgspec.json.decode(before, type=_SpanPlace) if before else None
    except msgspec.DecodeError:
        raise HTTPException(400, _BAD_CURSOR) from None
    return SpanQuery(
        runs=filters,
        kind=kind,
        name=name,
        status=span_status,
        model=span_model,
        sort=sort,
        before=place,
        limit=limit,
    )


Runs = Annotated[RunQuery, Depends(_runs)]
Spans = Annotated[SpanQuery, Depends(_spans)]

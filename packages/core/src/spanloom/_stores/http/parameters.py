"""A query as the parameters of the server's API."""

from datetime import datetime
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import structs

from spanloom._runs.days import portable
from spanloom._runs.order import cursor_of, unpaged
from spanloom._runs.scores import filter_text
from spanloom._schema.queries import RunQuery, SpanQuery
from spanloom._schema.sums import Grouping

Parameters = dict[str, Any]


def given(**values: Any) -> Parameters:
    """Return the values that are set, with times as text."""
    return {
        name: value.isoformat() if isinstance(value, datetime) else value
        for name, value in values.items()
        if value not in (None, ())
    }


def of_runs(query: RunQuery) -> Parameters:
    """Write a query for runs. Most of its fields keep their names."""
    fields = structs.asdict(query)
    fields["before"] = cursor_of(query)
    del fields["before_value"]
    if query.sort == "started":
        del fields["sort"]
    return given(
        tag=fields.pop("tags"),
        meta=tuple(f"{quote(key)}={each}" for key, each in fields.pop("metadata")),
        trait=tuple(map("=".join, fields.pop("labels"))),
        score=tuple(filter_text(*each) for each in fields.pop("scores")),
        **fields,
    )


def of_spans(query: SpanQuery) -> Parameters:
    return of_runs(unpaged(query.runs)) | given(
        kind=query.kind,
        name=query.name,
        span_status=query.status,
        span_model=query.model,
        sort=query.sort,
        before=cursor_of(query),
    )


def of_groupings(groupings: list[Grouping]) -> Any:
    """Write groupings as a body of JSON. The server's local time zone may not be ours."""
    sent = []
    for grouping in groupings:
        zone = portable(grouping.zone) if "day" in grouping.keys else "UTC"
        sent.append(structs.replace(grouping, zone=zone))
    return msgspec.to_builtins(sent)

"""JSON answers from msgspec's types, and their place in the OpenAPI description."""

from typing import Any

import msgspec
from fastapi import Response

from spanloom import Run, RunSummary
from spanloom.stores import Aggregate, CostReport, RunPage, SpanPage

_TYPES = (Run, RunPage, SpanPage, CostReport, list[Aggregate], list[RunSummary])
_SCHEMAS, COMPONENTS = msgspec.json.schema_components(
    _TYPES, ref_template="#/components/schemas/{name}"
)


def answer(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def described(cls: Any) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {"application/json": {"schema": _SCHEMAS[_TYPES.index(cls)]}}}}

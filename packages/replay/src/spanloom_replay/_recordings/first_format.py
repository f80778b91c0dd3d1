"""An exchange as format 1 kept it: text, from the proxy, with a path below the base URL."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from spanloom.traffic import Exchange

VARIABLE = "any"
"""It was not noted which one led to the proxy."""


class _Stored(Struct):
    method: str
    path: str
    request: list[str]
    status: int
    content_type: str
    reply: str
    ending: str
    started_at: datetime
    ended_at: datetime | None
    is_binary: bool


def is_first_format(attrs: dict[str, Any]) -> bool:
    return "path" in attrs


def read(attrs: dict[str, Any]) -> Exchange:
    stored = msgspec.convert(attrs, _Stored)
    body = "".join(stored.request)
    boundary = body[2:].partition("\r\n")[0] if body.startswith("--") else None
    exchange = Exchange(
        method=stored.method,
        url=stored.path,
        body=body.encode(),
        body_type=f"multipart/form-data; boundary={boundary}" if boundary else "",
        status=stored.status,
        headers={"content-type": stored.content_type},
        reply=stored.reply.encode(),
        ending=stored.ending,
        withheld="is binary" if stored.is_binary else None,
        started_at=stored.started_at.timestamp(),
        ended_at=stored.ended_at.timestamp() if stored.ended_at else None,
        variable=VARIABLE,
    )
    if boundary:
        # A file's bytes were not kept as they were.
        fields = exchange.read_body().items()
        exchange.request = {k: None if str(v).startswith("<file of") else v for k, v in fields}
    return exchange

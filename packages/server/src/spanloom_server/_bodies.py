"""The bodies of requests and of answers, and the errors that become refusals."""

import contextlib
import gzip
import io
import logging
import zlib
from collections.abc import Iterator
from typing import Annotated, TypeVar

import msgspec
from fastapi import Depends, HTTPException, Request, Response

from spanloom import Event, SettingError, StoreError
from spanloom.stores import BatchTooLargeError, decode_batch

T = TypeVar("T")

MAX_BYTES = 16_000_000
MAX_INFLATED_BYTES = 64_000_000

logger = logging.getLogger("spanloom.server")


async def _read(request: Request) -> bytes:
    too_large = HTTPException(413, f"the body is over {MAX_BYTES:,} bytes")
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BYTES:
            raise too_large
    return bytes(body)


Body = Annotated[bytes, Depends(_read)]
"""As a route's parameter after its scope, it is read only once its sender has been let in."""


def inflated(request: Request, body: bytes) -> bytes:
    """Undo a body's compression, within the limit."""
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("gzip", "identity"):
        raise HTTPException(415, "the Content-Encoding must be gzip, or none")
    try:
        if encoding == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_INFLATED_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise HTTPException(400, "the body is not valid gzip") from None
    if len(body) > MAX_INFLATED_BYTES:
        raise HTTPException(413, f"the body inflates to over {MAX_INFLATED_BYTES:,} bytes")
    return body


@contextlib.contextmanager
def refusing(prefix: str = "") -> Iterator[None]:
    """Refuse the request on a StoreError, which is the sender's fault while a body is read."""
    try:
        yield
    except StoreError as error:
        status = 413 if isinstance(error, BatchTooLargeError) else 400
        raise HTTPException(status, f"{prefix}{error}") from None


@contextlib.contextmanager
def refusing_bad_values() -> Iterator[None]:
    """Answer 400 to a value in the request that the core does not accept."""
    try:
        yield
    except SettingError as error:
        raise HTTPException(400, str(error)) from None


def store_failure(error: Exception) -> HTTPException:
    """Log why the store failed, and make a refusal without the cause, which may name hosts."""
    logger.warning("spanloom: %s", error)
    return HTTPException(503, "the store is not available", {"Retry-After": "1"})


def parsed(body: bytes, cls: type[T], shape: str) -> T:
    """Read a body of JSON. `shape` says in words what it must be."""
    try:
        return msgspec.json.decode(body, type=cls)
    except (msgspec.DecodeError, UnicodeError):
        raise HTTPException(400, f"the body must be {shape}") from None


def answer(value: object) -> Response:
    """Answer with JSON, which may hold msgspec's structs."""
    return Response(msgspec.json.encode(value), media_type="application/json")


def events_in(request: Request, body: bytes) -> list[Event]:
    with refusing():
        return decode_batch(inflated(request, body))

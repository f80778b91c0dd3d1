"""Events as JSON Lines: one line an event, and one for each pooled text before its first use."""

import codecs
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Raw, Struct, structs

from spanloom import _progress
from spanloom._safety.guard import warn_once
from spanloom._schema.errors import BatchTooLargeError, StoreError
from spanloom._schema.events import SCHEMA_VERSION, Event, Mark, SpanEnd, SpanStart, in_utc
from spanloom._schema.span import MOST_TOKENS, Span
from spanloom._stores import limits
from spanloom._stores.pooling import Packer, with_values
from spanloom._stores.unpacking import (
    LimitedUnpacker,
    MissingTextError,
    TooDeepError,
    TooLargeError,
)

Lines = Iterator[tuple[int, bytes]]

FORMAT = 2
"""What each event of a file or a batch says as its `version`.

A reader of format 1 refuses it, where it would drop users and metadata, and misread bills. An
event's own version is older, since it has only gained fields.
"""

_LINE_START = b'{"type":"'
_USUAL_LINE_BYTES = 1_000_000


class Text(Struct, tag_field="type", tag="text"):
    hash: str
    body: Raw


class _Versioned(Struct):
    version: int = SCHEMA_VERSION


_decode = msgspec.json.Decoder(SpanStart | SpanEnd | Mark | Text).decode
_encode_lines = msgspec.json.Encoder().encode_lines


def to_lines(events: Iterable[Event], packer: Packer) -> bytes:
    packed = [with_values(event, packer.pack) for event in events]
    for event in packed:
        event.version = FORMAT
    texts = [Text(text_id, Raw(body)) for text_id, body in packer.take_new().items()]
    return _encode_lines([*texts, *packed])


def is_cut_off(line: bytes) -> bool:
    """Whether this is the beginning of a line of ours, as a crash leaves it."""
    line = line.removeprefix(codecs.BOM_UTF8).strip().rstrip(b"\0")
    if not (line.startswith(_LINE_START) or _LINE_START.startswith(line)):
        return False
    try:
        # A number that stops at its point or exponent would count as malformed.
        msgspec.json.decode(line.rstrip(b".eE+-"), type=Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        return "truncated" in str(error)
    return False


def parse(line: bytes, path: Path | str, number: int) -> Event | Text:
    if len(line) > limits.MAX_CONTAINERS:
        limits.check_items(line, f"{path}, line {number}")
    try:
        try:
            parsed: Event | Text = _decode(line)
        except msgspec.ValidationError:
            # A newer format need not look like ours.
            if (version := msgspec.json.decode(line, type=_Versioned).version) <= FORMAT:
                raise
        else:
            if isinstance(parsed, Text):
                return parsed
            if (version := parsed.version) <= FORMAT:
                parsed.version = SCHEMA_VERSION
                return parsed
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        cause = "the file must be saved as UTF-8" if b"\0" in line[:8] else str(error)
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else cause
        raise StoreError(f"{path}, line {number}: not a Spanloom event: {cause}") from None
    raise StoreError(
        f"{path}, line {number}: written by a newer Spanloom (format {version}); upgrade spanloom"
    )


def numbered_lines(file: BinaryIO) -> Lines:
    """Those that are not blank. Raises a StoreError at one that is too long to be ours."""
    number = 0
    while piece := file.readline(_USUAL_LINE_BYTES):
        if len(piece) == _USUAL_LINE_BYTES and not piece.endswith(b"\n"):
            piece = _long_line(piece, file, number + 1)
        # `readline` does not end a line at a lone carriage return.
        for line in piece.splitlines():
            number += 1
            if content := line.removeprefix(codecs.BOM_UTF8).strip():
                yield number, content


def _long_line(start: bytes, file: BinaryIO, number: int) -> bytes:
    place = f"{getattr(file, 'name', 'the batch')}, line {number}"
    # After the first line, zeros may be what a crash has left.
    if number == 1 and b"\0" in start:
        raise StoreError(f"{place}: holds zero bytes, so it is not JSON in UTF-8")
    pieces, size = [start], len(start)
    while not pieces[-1].endswith(b"\n") and (piece := file.readline(_USUAL_LINE_BYTES)):
        pieces.append(piece)
        size += len(piece)
        if size > limits.MAX_LINE_BYTES:
            raise BatchTooLargeError(f"{place} is longer than {limits.MAX_LINE_BYTES // 10**6} MB")
    return b"".join(pieces)


def read(path: Path) -> list[Event]:
    room = max(limits.MAX_EXPANSION, path.stat().st_size * limits.EXPANSION_A_BYTE)
    with path.open("rb") as file:
        lines = numbered_lines(file)
        return [event for _, event in events_in(_without_cut_off_end(lines, path), path, room)]


def _without_cut_off_end(lines: Lines, path: Path) -> Lines:
    if last := next(lines, None):
        for following in lines:
            yield last
            last = following
        if is_cut_off(last[1]):
            warn_once(f"{path}, line {last[0]}: the last line is cut off, and was skipped")
        else:
            yield last


def events_in(lines: Lines, path: Path | str, room: float) -> Iterator[tuple[int, Event]]:
    """The events, with the texts that they refer to put back. Those may add up to `room` items."""
    texts: dict[str, bytes] = {}
    events = []
    for number, line in lines:
        if _progress.is_due():
            _progress.show(f"Reading the file: line {number:,}")
        if isinstance(parsed := parse(line, path, number), Text):
            texts.setdefault(parsed.hash, bytes(parsed.body))
        else:
            events.append((number, parsed))
    unpacker = LimitedUnpacker(texts.get, room)
    for number, event in _progress.over(events, len(events), "Checking", "events"):
        try:
            _unpack(event, unpacker)
        except TooLargeError:
            raise BatchTooLargeError(
                f"{path}, line {number}: expands to more than {limits.MAX_EVENT_EXPANSION:,}"
                f" items, or with the lines before it to more than {room:,.0f}"
            ) from None
        except (LookupError, OverflowError, TypeError, ValueError, RecursionError) as error:
            raise StoreError(f"{path}, line {number}: {_fault(error)}") from None
        yield number, event


def _unpack(event: Event, unpacker: LimitedUnpacker) -> None:
    holder = event if isinstance(event, Mark) else event.span
    if holder.attrs:
        holder.attrs = unpacker.unpack(holder.attrs)
        if not isinstance(holder.attrs, dict):
            raise TypeError
    if isinstance(event, Mark):
        event.at = in_utc(event.at)
    else:
        span = event.span
        span.started_at = in_utc(span.started_at)
        if span.usage or span.billing:
            _check_tokens(span)
        span.input, span.output = unpacker.unpack(span.input), unpacker.unpack(span.output)
        if event.run:
            unpacker.check_depth([event.run.tags, event.run.metadata])
    unpacker.end_event()


def _check_tokens(span: Span) -> None:
    passes = span.billing.passes if span.billing else ()
    for usage in span.usage, *(each.usage for each in passes):
        if usage and max(structs.astuple(usage)) > MOST_TOKENS:
            raise ValueError(f"a count of tokens must be at most {MOST_TOKENS:,}")


def _fault(error: Exception) -> str:
    if isinstance(error, MissingTextError):
        return f"no line holds the text {str(error)[:64]}"
    if isinstance(error, TooDeepError | RecursionError):
        return f"nested more than {limits.MAX_DEPTH} deep"
    return str(error) if type(error) in (ValueError, OverflowError) else "refers to a damaged text"

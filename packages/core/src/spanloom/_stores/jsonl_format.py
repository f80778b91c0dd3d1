"""Events as JSON Lines: one line an event, and one for each pooled text before its first use.

A file may begin with records of erasure. A batch, as it is sent to a server, holds every text that
it refers to. No hash is ever looked up in the store, so a sender cannot reach another's text.
"""

import codecs
import functools
import io
import itertools
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec
from msgspec import Raw, Struct, structs

from spanloom import _progress
from spanloom._runs.erasures import ErasedRun, HeldErasures
from spanloom._safety.guard import warn_once
from spanloom._schema.errors import BatchTooLargeError, StoreError
from spanloom._schema.events import (
    SCHEMA_VERSION,
    Event,
    Mark,
    SpanEnd,
    SpanStart,
    by_run,
    in_utc,
    time_of,
)
from spanloom._schema.records import ScoreRecord
from spanloom._schema.scores import ANY_PROJECT
from spanloom._schema.span import MOST_TOKENS, Span
from spanloom._stores import limits
from spanloom._stores.texts import (
    LimitedUnpacker,
    MissingTextError,
    Packer,
    TooDeepError,
    TooLargeError,
    with_values,
)

T = TypeVar("T")
Lines = Iterator[tuple[int, bytes]]
"""Each with its number."""

MEDIA_TYPE = "application/x-ndjson"

FORMAT = 2
"""What each event of a file or a batch says as its `version`.

A reader of format 1 refuses it, where it would drop users and metadata, and misread bills. An
event's own version is older, since it has only gained fields.
"""
_ERASURES_FORMAT = 3
"""What records of erasure say. An older release would ignore them, so it must refuse the file."""

_BATCH = "the batch"
_CARRIAGE_RETURN = ord("\r")
_ERASURES_START = b'{"type":"erasures",'
_RECORDS_A_LINE = 10_000
_LINE_START = b'{"type":"'
_USUAL_LINE_BYTES = 1_000_000


class Text(Struct, tag_field="type", tag="text"):
    """The line of a pooled text."""

    hash: str
    body: Raw


class _ErasureLine(Struct, tag_field="type", tag="erasures", omit_defaults=True):
    """One of the first lines of a file that has had an erasure or an edit."""

    version: int
    edition: str = ""
    """Random, so that a writer sees from the first bytes that the file has been rewritten."""
    salt: bytes = b""
    runs: list[ErasedRun] = []
    users: list[tuple[bytes, int]] = []
    edited: list[str] = []


class _Versioned(Struct):
    """What every format's lines have in common."""

    type: Any = None
    version: int = SCHEMA_VERSION


_decode = msgspec.json.Decoder(SpanStart | SpanEnd | Mark | Text).decode
_encode_lines = msgspec.json.Encoder().encode_lines


def to_lines(events: Iterable[Event], packer: Packer) -> bytes:
    """Write events, after those of their texts that `packer` has not handed out before."""
    packed = [with_values(event, packer.pack) for event in events]
    for event in packed:
        event.version = FORMAT
    texts = [Text(text_id, Raw(body)) for text_id, body in packer.take_new().items()]
    return _encode_lines([*texts, *packed])


def encode_batch(events: Iterable[Event]) -> bytes:
    """Write events as a batch. A start is left out if its end is there too."""
    latest = (event for run in by_run(events).values() for event in run)
    return to_lines(latest, Packer())


def decode_batch(data: bytes, *, trusted: bool = False) -> list[Event]:
    """Read the events of a batch.

    Raises a StoreError that names the line. Unless `trusted`, the limits of a batch apply.
    """
    lines = numbered_lines(io.BytesIO(data))
    if trusted:
        return [event for _, event in _events_in(lines, _BATCH, math.inf)]
    if _has_too_many_lines(data):
        raise BatchTooLargeError(f"{_BATCH} has more than {limits.MAX_BATCH_LINES:,} lines")
    limits.check_items(data, _BATCH)
    events = []
    for number, event in _events_in(lines, _BATCH, limits.MAX_EXPANSION):
        fault = _fault_of_sent(event)
        if fault:
            raise StoreError(f"{_BATCH}, line {number}: {fault}")
        events.append(event)
    return events


def _has_too_many_lines(data: bytes) -> bool:
    # To search for a byte is several times quicker than to count it.
    if _CARRIAGE_RETURN in data and data.count(_CARRIAGE_RETURN) > limits.MAX_BATCH_LINES:
        return True
    return any(itertools.islice(io.BytesIO(data), limits.MAX_BATCH_LINES, None))


def _fault_of_sent(event: Event) -> str | None:
    """Say why a server does not take an event, if it does not."""
    if not 2000 <= time_of(event).year < 2200:
        return "its time is not between the years 2000 and 2200"
    if event.project == ANY_PROJECT and ScoreRecord.matches(event):
        return None
    if not (0 < len(event.project) <= 200 and event.project.isprintable()):
        return "a project's name must be one line of at most 200 characters"
    return None


def read_file(path: Path) -> tuple[list[Event], HeldErasures | None]:
    """Read a file's events, and its records of erasure if it has any."""
    erasures = read_erasures(path)
    room = max(limits.MAX_EXPANSION, path.stat().st_size * limits.EXPANSION_A_BYTE)
    with path.open("rb") as file:
        lines = _without_cut_off_end(numbered_lines(file), path)
        if erasures is not None:
            lines = (each for each in lines if not _is_erasure_line(each[1]))
        return [event for _, event in _events_in(lines, path, room)], erasures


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
    """Read one line. Raises a StoreError that names it and its fault."""
    if len(line) > limits.MAX_CONTAINERS:
        limits.check_items(line, f"{path}, line {number}")
    try:
        parsed = _decode_any_version(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        cause = _why_unreadable(line, error)
        raise StoreError(f"{path}, line {number}: not a Spanloom event: {cause}") from None
    if isinstance(parsed, Text):
        return parsed
    if isinstance(parsed, _Versioned) or parsed.version > FORMAT:
        raise _newer(f"{path}, line {number}", parsed.version)
    parsed.version = SCHEMA_VERSION
    return parsed


def _decode_any_version(line: bytes) -> Event | Text | _Versioned:
    """Decode a line, or only its version if it is of a newer format that is unlike ours."""
    try:
        parsed: Event | Text = _decode(line)
    except msgspec.ValidationError:
        versioned = msgspec.json.decode(line, type=_Versioned)
        if versioned.version <= FORMAT:
            raise
        return versioned
    return parsed


def _why_unreadable(line: bytes, error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if b"\0" in line[:8]:
        return "the file must be saved as UTF-8"
    return str(error)


def _newer(place: str, version: int) -> StoreError:
    return StoreError(f"{place}: written by a newer Spanloom (format {version}); upgrade spanloom")


def numbered_lines(file: BinaryIO) -> Lines:
    """Yield the lines that are not blank. Raises a StoreError at one too long to be ours."""
    number = 0
    for piece in _pieces(file):
        if len(piece) == _USUAL_LINE_BYTES and not piece.endswith(b"\n"):
            piece = _long_line(piece, file, number + 1)
        # `readline` does not end a line at a lone carriage return.
        lines = piece.splitlines() if _CARRIAGE_RETURN in piece else [piece]
        for line in lines:
            number += 1
            content = line.removeprefix(codecs.BOM_UTF8).strip()
            if content:
                yield number, content


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    """Yield a file's lines, and a long one in several pieces."""
    return iter(functools.partial(file.readline, _USUAL_LINE_BYTES), b"")


def _long_line(start: bytes, file: BinaryIO, number: int) -> bytes:
    """Read the rest of a line that begins with `start`, unless it is past the limit."""
    place = f"{getattr(file, 'name', _BATCH)}, line {number}"
    # After the first line, zeros may be what a crash has left.
    if number == 1 and b"\0" in start:
        raise StoreError(f"{place}: holds zero bytes, so it is not JSON in UTF-8")
    pieces = [start]
    size = len(start)
    for piece in _pieces(file):
        pieces.append(piece)
        size += len(piece)
        if size > limits.MAX_LINE_BYTES:
            raise BatchTooLargeError(f"{place} is longer than {limits.MAX_LINE_BYTES // 10**6} MB")
        if piece.endswith(b"\n"):
            break
    return b"".join(pieces)


def _without_cut_off_end(lines: Lines, path: Path) -> Lines:
    """Yield the lines, but for a last one that a crash has cut off."""
    last = next(lines, None)
    if last is None:
        return
    for following in lines:
        yield last
        last = following
    number, line = last
    if is_cut_off(line):
        warn_once(f"{path}, line {number}: the last line is cut off, and was skipped")
    else:
        yield last


def _events_in(lines: Lines, path: Path | str, room: float) -> Iterator[tuple[int, Event]]:
    """Yield each line's number and event, with its texts, which may add up to `room` items."""
    texts: dict[str, bytes] = {}
    events = []
    shows_progress = _progress.is_on()
    for number, line in lines:
        if shows_progress and _progress.is_due():
            _progress.show(f"Reading the file: line {number:,}")
        parsed = parse(line, path, number)
        if isinstance(parsed, Text):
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
    """Put an event's texts back and its time in UTC, and check what its types cannot."""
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
        span.input = unpacker.unpack(span.input)
        span.output = unpacker.unpack(span.output)
        if event.run:
            unpacker.check_depth([event.run.tags, event.run.metadata])
    unpacker.end_event()


def _check_tokens(span: Span) -> None:
    passes = span.billing.passes if span.billing else ()
    for usage in span.usage, *(each.usage for each in passes):
        if usage and max(structs.astuple(usage)) > MOST_TOKENS:
            raise ValueError(f"a count of tokens must be at most {MOST_TOKENS:,}")


def _fault(error: Exception) -> str:
    """Say what an error in unpacking means."""
    if isinstance(error, MissingTextError):
        return f"no line holds the text {str(error)[:64]}"
    if isinstance(error, TooDeepError | RecursionError):
        return f"nested more than {limits.MAX_DEPTH} deep"
    if type(error) in (ValueError, OverflowError):
        return str(error)
    return "refers to a damaged text"


def erasures_to_lines(erasures: HeldErasures) -> bytes:
    """Write the records of erasure with which a file begins. Most files have none."""
    runs = erasures.find_runs(list(erasures.runs))
    version = _ERASURES_FORMAT
    lines = [_ErasureLine(version, runs=some) for some in _by_line(runs)]
    lines += [_ErasureLine(version, users=some) for some in _by_line(erasures.users.items())]
    lines += [_ErasureLine(version, edited=some) for some in _by_line(sorted(erasures.edited))]
    if not lines:
        return b""
    first = _ErasureLine(version, edition=os.urandom(8).hex(), salt=b"".join(erasures.salts))
    return _encode_lines([first, *lines])


def _by_line(records: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(records)
    return iter(lambda: list(itertools.islice(rest, _RECORDS_A_LINE)), [])


def read_erasures(path: Path) -> HeldErasures | None:
    """Read a file's records of erasure, and no further. None if it has none."""
    with path.open("rb") as file:
        leading = itertools.takewhile(lambda each: _is_erasure_line(each[1]), numbered_lines(file))
        lines = list(leading)
    if not lines:
        return None
    erasures = HeldErasures()
    for number, line in lines:
        _add_erasures(erasures, line, f"{path}, line {number}")
    return erasures


def _is_erasure_line(line: bytes) -> bool:
    """Whether a line holds records of erasure, even if a tool has sorted or spaced its keys."""
    if line.startswith(_ERASURES_START):
        return True
    if b'"erasures"' not in line:
        return False
    try:
        return bool(msgspec.json.decode(line, type=_Versioned).type == "erasures")
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return False


def _add_erasures(erasures: HeldErasures, line: bytes, place: str) -> None:
    try:
        parsed = msgspec.json.decode(line, type=_ErasureLine)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise StoreError(f"{place}: the record of erasures is damaged: {error}") from None
    if parsed.version > _ERASURES_FORMAT:
        raise _newer(place, parsed.version)
    if parsed.salt:
        erasures.salts = [parsed.salt]
    for record in parsed.runs:
        erasures.add_run(record)
    for name, erased_at in parsed.users:
        erasures.add_user(name, erased_at)
    erasures.edited.update(parsed.edited)

"""The spans of a file of JSON values: one a line as a collector writes them, or indented."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from spanloom import StoreError
from spanloom.adapter import warn_once
from spanloom_otel._otlp import exports, limits
from spanloom_otel._spans.model import OtelSpan

_CONTENT = re.compile(r"[^\s\ufeff]")
_LONG_LINE = re.compile(r"^.{1000,}", re.MULTILINE)
_CHARACTERS_AT_ONCE = 1_000_000
_decode = json.JSONDecoder().raw_decode


def read(path: Path) -> Iterator[OtelSpan]:
    """Read a file. Raises a StoreError that names the line, if it cannot be read."""
    spans = 0
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line, parsed in _JsonFile(path, file).values():
                for span in _spans_in(parsed, f"{path}, line {line}"):
                    spans += 1
                    yield span
    except UnicodeError:
        raise StoreError(f"{path}: the file must be saved as UTF-8") from None
    if not spans:
        raise StoreError(f"{path} holds no spans in the JSON of OTLP, Tempo or Jaeger")


def _spans_in(parsed: Any, place: str) -> Iterator[OtelSpan]:
    try:
        for request in parsed if isinstance(parsed, list) else [parsed]:
            yield from exports.read(request)
    except StoreError as error:
        raise StoreError(f"{place}: {error}") from None


class _JsonFile:
    """JSON values, one after another. No more of the file is read than the next one needs."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self._path = path
        self._file = file
        self._text = ""
        """The part of the file that is at hand. It ends where a line does."""
        self._start = 0
        """Where in that text the next value begins."""
        self._line = 1
        """The number of the line in which it does."""

    def values(self) -> Iterator[tuple[int, Any]]:
        """Yield each value, after the number of its first line."""
        is_first = True
        while self._skip_space():
            try:
                value, end = _decode(self._text, self._start)
            except json.JSONDecodeError as error:
                if error.pos == len(self._text) and self._read_more():
                    continue
                if not is_first and self._is_cut_off(error):
                    warn_once(f"{self._place()}: the last line is cut off, and was skipped")
                    return
                raise StoreError(f"{self._place(error.pos)}: not valid JSON: {error.msg}") from None
            except (ValueError, RecursionError):
                raise StoreError(f"{self._place()}: a value is too long or too deep") from None
            yield self._line, value
            self._move_to(end)
            is_first = False

    def _skip_space(self) -> bool:
        """Move to the next value. Returns false at the end of the file."""
        while True:
            content = _CONTENT.search(self._text, self._start)
            if content:
                self._move_to(content.start())
                return True
            self._move_to(len(self._text))
            if not self._read_more():
                return False

    def _move_to(self, offset: int) -> None:
        self._line += self._text.count("\n", self._start, offset)
        self._start = offset

    def _read_more(self) -> bool:
        """Double the text, so that a value of many lines is decoded only a few times."""
        size = len(self._text) - self._start
        self._check_size(size)
        wanted = min(size, limits.MAX_FILE_REQUEST - size)
        more = self._file.read(wanted) + self._rest_of_line()
        if more:
            self._text = self._text[self._start :] + more
            self._start = 0
            self._check_lines(size)
        return bool(more)

    def _rest_of_line(self) -> str:
        pieces = []
        size = 0
        while piece := self._file.readline(_CHARACTERS_AT_ONCE):
            if "\0" in piece:
                raise StoreError(f"{self._path} holds zero bytes, so it is not JSON in UTF-8")
            pieces.append(piece)
            size += len(piece)
            self._check_size(size)
            if piece.endswith("\n"):
                break
        return "".join(pieces)

    def _check_size(self, size: int) -> None:
        if size > limits.MAX_FILE_REQUEST:
            most = limits.MAX_FILE_REQUEST // 10**6
            raise StoreError(f"{self._place()}: a request is longer than {most} MB")

    def _check_lines(self, start: int) -> None:
        for line in _LONG_LINE.finditer(self._text, start):
            try:
                limits.check_json(line[0].encode())
            except StoreError as error:
                raise StoreError(f"{self._place(line.start())}: {error}") from None

    def _is_cut_off(self, error: json.JSONDecodeError) -> bool:
        """Tell whether the error is only that a collector is still writing the last line."""
        rest = self._text[self._start :]
        is_at_end = error.pos >= len(self._text) - len("false") or "Unterminated" in error.msg
        return is_at_end and rest.startswith('{"resource') and "\n" not in rest

    def _place(self, offset: int = 0) -> str:
        line = self._line + self._text.count("\n", self._start, offset)
        return f"{self._path}, line {line}"

"""Read and add to files of cases: JSON Lines, and CSV as spreadsheets save it."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from spanloom import SettingError
from spanloom_evals._cases import FIELDS, Case, as_text, checked_cases, digest

_TABLES = (".csv", ".tsv")
_MOST_TITLE_LINES = 20
_SPACE = re.compile(r"\s*")
# A spreadsheet would run a cell that begins like a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*\s*[=+\-@]")

Rows = Iterator[tuple[str, Any]]


class _Header(NamedTuple):
    line: int
    """Counted from 0."""
    delimiter: str
    names: list[str]


def read_cases(path: Path, needs_expected: bool) -> list[Case]:
    """Read a file of cases. Raises a SettingError that names the line of a bad one."""
    return checked_cases(_rows(path, _text_of(path)), needs_expected)


def _rows(path: Path, text: str) -> Rows:
    if text.strip() and path.suffix.lower() in _TABLES:
        return _table_rows(path, text)
    return _json_rows(path, text)


def _text_of(path: Path) -> str:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise SettingError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        advice = 'save it as UTF-8, which a spreadsheet calls "CSV UTF-8"'
        raise SettingError(f"{path}, line {line}: this is not UTF-8 text; {advice}") from None
    return re.sub(r"\r+\n|\r", "\n", text)


def _json_rows(path: Path, text: str) -> Rows:
    """Read one value after another, each of which may span lines or be a list of cases."""
    decoder = json.JSONDecoder()
    line = 1
    start = 0
    end = 0
    while True:
        space = _SPACE.match(text, end)
        assert space
        if space.end() == len(text):
            return
        line += text.count("\n", start, space.end())
        start = space.end()
        place = f"{path}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise SettingError(f"{place}: this is not valid JSON: {error.msg}") from None
        if isinstance(value, list):
            yield from ((f"{place}, item {n}", item) for n, item in enumerate(value, 1))
        else:
            yield place, value


def _find_header(path: Path, text: str) -> _Header:
    """Find the line with the column `input`, under any title, and with it the delimiter."""
    for number, line in enumerate(text.split("\n", _MOST_TITLE_LINES)[:_MOST_TITLE_LINES]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            names = [_column_name(cell) for cell in cells]
            if "input" not in names:
                continue
            for name in filter(None, names):
                if names.count(name) > 1:
                    raise SettingError(f"{path}, line {number + 1}: two columns are named {name}")
            return _Header(number, delimiter, names)
    raise SettingError(f"{path}, line 1: no column is named input; begin with: input,expected")


def _column_name(cell: str) -> str:
    name = cell.strip()
    return name.lower() if name.lower() in FIELDS else name


def _table_rows(path: Path, text: str) -> Rows:
    header = _find_header(path, text)
    lines = io.StringIO(text).readlines()[header.line + 1 :]
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    while True:
        place = f"{path}, line {header.line + reader.line_num + 2}"
        try:
            cells = next(reader, None)
            if cells is None:
                return
            row = _table_row(header, cells)
        except csv.Error as error:
            raise SettingError(f"{place}: {error}; check the row's quotation marks") from None
        except ValueError as error:
            raise SettingError(f"{place}: {error}") from None
        if row:
            yield place, row


def _table_row(header: _Header, cells: list[str]) -> dict[str, Any]:
    """Name the cells that are not empty. A repeated header has none."""
    row: dict[str, Any] = {}
    if [_column_name(cell) for cell in cells] == header.names:
        return row
    if "".join(cells[len(header.names) :]).strip():
        advice = f"put a cell that holds {header.delimiter!r} in quotation marks"
        raise ValueError(f"the row has more cells than the header; {advice}")
    for name, cell in zip(header.names, cells, strict=False):
        if _FORMULA.match(cell):
            cell = cell.removeprefix("'")
        if name and cell.strip():
            row[name] = cell.strip()
    if "metadata" in row:
        try:
            row["metadata"] = json.loads(row["metadata"])
        except ValueError:
            raise ValueError('metadata must be JSON, such as {"topic": "refunds"}') from None
    return row


def add_cases(path: Path, cases: Iterable[Case]) -> list[Case]:
    """Add to a file the cases whose id and input it lacks, and return those."""
    text = _text_of(path) if path.exists() else ""
    new = new_cases(checked_cases(_rows(path, text)), cases)
    if not new:
        return []

    if text and not text.endswith("\n"):
        text += "\n"
    if path.suffix.lower() in _TABLES:
        text = _with_rows(path, text, new)
        # A cell may be too long to read back.
        checked_cases(_rows(path, text))
        # Without the byte order mark, Excel would not take the file for UTF-8.
        _replace(path, text.encode("utf-8-sig"))
    elif text.lstrip().startswith("["):
        raise SettingError(f"{path} is one JSON list; add cases to a file with one on each line")
    else:
        _replace(path, text.encode() + json_lines(new))
    return new


def new_cases(known: list[Case], cases: Iterable[Case]) -> list[Case]:
    """Leave out each case that is a copy of a known one, or of one before it."""
    seen = {key for case in known for key in _keys(case)}
    new = []
    for case in cases:
        if seen.isdisjoint(_keys(case)):
            seen.update(_keys(case))
            new.append(case)
    return new


def json_lines(cases: list[Case]) -> bytes:
    return msgspec.json.Encoder().encode_lines(cases)


def _keys(case: Case) -> list[str]:
    """What two copies of a case have in common, even after one is edited."""
    return [case.id, digest(case.input), as_text(case.metadata.get("run") or case.id)]


def _with_rows(path: Path, text: str, cases: list[Case]) -> str:
    """Give a table more rows, and the columns that they need."""
    if not text.strip():
        text = "id\tinput\n" if path.suffix.lower() == ".tsv" else "id,input\n"
    header = _find_header(path, text)
    missing = [name for name in ("id", "expected", "run") if name not in header.names]
    lines = text.split("\n")
    lines[header.line] = header.delimiter.join([lines[header.line], *missing])

    added = io.StringIO()
    writer = csv.writer(added, delimiter=header.delimiter, lineterminator="\n")
    for case in cases:
        if not isinstance(case.input, str):
            raise SettingError(f"the input of {case.id} is not text; add it to a .jsonl file")
        row = {**case.metadata, "id": case.id, "input": case.input, "expected": case.expected}
        writer.writerow(_cell(row.get(name)) for name in header.names + missing)
    return "\n".join(lines) + added.getvalue()


def _cell(value: Any) -> str:
    text = "" if value is None else as_text(value)
    return f"'{text}" if _FORMULA.match(text) else text


def _replace(path: Path, data: bytes) -> None:
    """Write a file whole or not at all, with the line ends and the mode that it had."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.new")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        if b"\r\n" in path.read_bytes():
            data = data.replace(b"\n", b"\r\n")
        draft.touch(path.stat().st_mode)
        draft.write_bytes(data)
        draft.replace(path)
    except OSError as error:
        raise SettingError(f"cannot write {path}: {error.strerror}") from None

"""A case is an input for a task, with what should come of it. A run can be made into one."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from spanloom import Run, SettingError, Span
from spanloom.reports import Tree

FIELDS = ("id", "input", "expected", "metadata")
JUDGED_RUN = "judged_run"
"""In the metadata of a run that holds the cost of judging another."""

_RUN_ID = re.compile("[0-9a-f]{32}")
_WITHHELD = re.compile(r"\[masked\]|<cut: |<dropped: ")


class Case(Struct, frozen=True, omit_defaults=True):
    """An input for a task, and what should come of it. Experiments are paired by `id`."""

    id: str
    input: Any
    expected: Any = None
    metadata: dict[str, Any] = {}


def as_text(value: Any) -> str:
    """Give text as it is, and any other value as JSON that is the same in every process."""
    if isinstance(value, str):
        return value
    return msgspec.json.encode(value, order="deterministic", enc_hook=_fields_of).decode()


def _fields_of(value: object) -> object:
    return getattr(value, "__dict__", None) or repr(value)


def digest(value: Any) -> str:
    return hashlib.sha256(as_text(value).encode(errors="replace")).hexdigest()[:12]


def checked_cases(rows: Iterable[tuple[str, Any]], needs_expected: bool = False) -> list[Case]:
    """Make a case of each row. A row comes with its place, which an error names."""
    cases = []
    places: dict[str, str] = {}
    repeats: Counter[str] = Counter()
    for place, row in rows:
        try:
            case = _case_in(row, repeats)
        except (TypeError, ValueError) as error:
            raise SettingError(f"{place}: {error}") from None
        if needs_expected and case.expected is None:
            raise SettingError(f"{place}: the case has no expected answer, which a scorer needs")
        if case.id in places:
            raise SettingError(f"{place}: the id {case.id} is also that of {places[case.id]}")
        places[case.id] = place
        cases.append(case)
    return cases


def _case_in(row: Any, repeats: Counter[str]) -> Case:
    """Read one row. Any other key is metadata, and a case without an id is named by its input."""
    if isinstance(row, Case):
        row = msgspec.structs.asdict(row)
    if not isinstance(row, Mapping):
        raise TypeError(f'a case is an object such as {{"input": "Hi"}}, not {type(row).__name__}')
    if row.get("input") is None:
        raise ValueError("the case has no input")
    metadata = row.get("metadata") or {}
    if not isinstance(metadata, Mapping):
        raise TypeError('metadata must be an object, such as {"topic": "refunds"}')
    others = {key: value for key, value in row.items() if key not in FIELDS}

    given = row.get("id")
    if not isinstance(given, str | int | None):
        raise TypeError("an id must be text or a whole number")
    case_id = "" if given is None else str(given).strip()
    if not case_id:
        case_id = f"case-{digest(row['input'])}"
        repeats[case_id] += 1
        if repeats[case_id] > 1:
            case_id += f"-{repeats[case_id]}"
    case = Case(case_id, row["input"], row.get("expected"), {**others, **metadata})
    # This raises for a value that cannot be written, such as half of an emoji.
    as_text(case)
    return case


def case_from_run(run: Run, *, expected: Any = None, keep_answer: bool = False) -> Case:
    """Make a case that asks what a run was asked, and names that run in its metadata.

    With `keep_answer`, the run's answer is the expected one. Raises SettingError if the run
    lacks what is needed.
    """
    given = input_of(run)
    if given is None:
        raise SettingError(f"run {run.id[:8]} has no recorded input")
    if keep_answer:
        if run.answer is None:
            raise SettingError(f"run {run.id[:8]} has no answer to keep")
        expected = run.answer
    return Case(f"run-{run.id[:8]}", given, expected, {"run": run.id})


def cases_from_runs(
    runs: Iterable[Run], *, expected: Any = None, keep_answer: bool = False
) -> tuple[list[Case], list[SettingError]]:
    """Make a case of each run but those of judges, and say why any could not be made."""
    cases = []
    refusals = []
    for run in runs:
        if JUDGED_RUN in run.metadata:
            continue
        try:
            cases.append(case_from_run(run, expected=expected, keep_answer=keep_answer))
        except SettingError as error:
            refusals.append(error)
    return cases, refusals


def names_a_run(case: Case) -> bool:
    """Tell whether a case has the id of the run that it was made from."""
    return bool(_RUN_ID.fullmatch(as_text(case.metadata.get("run"))))


def is_withheld(case: Case) -> bool:
    """Tell whether part of a case's input was masked or cut when its run was recorded."""
    return bool(_WITHHELD.search(as_text(case.input)))


def input_of(run: Run) -> Any:
    """Give what a run was asked, in the form that a task would take. None if it is not recorded."""
    tree = Tree(run.spans)
    span = tree.root
    # A block of the app's own may have no input, and then its first step speaks for it.
    while span.input is None and tree.children(span):
        span = tree.children(span)[0]
    if span.input is None:
        return run.question
    return _as_given(span)


def _as_given(span: Span) -> Any:
    value = span.input
    is_function = span.actor == "app" and span.kind != "run"
    if isinstance(value, dict) and len(value) == 1 and (is_function or "messages" in value):
        [value] = value.values()
    value = _plain(value)
    match value:
        case [{"role": "user", "content": str(question)}] if span.kind != "run":
            return question
    return value


def _plain(value: Any) -> Any:
    """Turn recorded messages into those that a chat API takes.

    Instructions are left out, since they are what an experiment changes, and so is the traffic
    with tools.
    """
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if not (isinstance(value, list) and all(map(_is_message, value))):
        return value
    messages = []
    for message in value:
        texts = [part["content"] for part in message["parts"] if part.get("type") == "text"]
        if texts and message["role"] in ("user", "assistant"):
            messages.append({"role": message["role"], "content": "\n".join(texts)})
    return messages


def _is_message(value: Any) -> bool:
    if not (isinstance(value, dict) and "role" in value and isinstance(value.get("parts"), list)):
        return False
    return all(isinstance(part, dict) for part in value["parts"])

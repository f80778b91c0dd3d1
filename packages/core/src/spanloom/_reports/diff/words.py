"""The words that differ between two recorded values."""

import difflib
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from spanloom._reports.likeness import Prefixes, common_start
from spanloom._reports.previews import MessageTexts, messages_in
from spanloom._schema.values import is_message
from spanloom._values.limits import cut

_WORD = re.compile(r"\w+|\s+|\S")
_CONTEXT = 60
_LONGEST_CHANGE = 2000
# Matching takes the square of this. A longer passage is shown as replaced.
_MOST_WORDS = 4000


class Piece(Struct, frozen=True):
    change: Literal["same", "removed", "added"]
    text: str


class _Stretch(NamedTuple):
    is_same: bool
    old: list[str]
    new: list[str]


class Comparer:
    """Finds changed passages. A conversation repeats its history, so each is given only once."""

    def __init__(self) -> None:
        self._given: set[tuple[str, str]] = set()
        """Pairs of an old and a new passage. One that only one run has is paired with ""."""
        self._texts = MessageTexts()
        self._compared: Prefixes[list[Any]] = Prefixes()
        self._passed: Prefixes[list[Any]] = Prefixes()

    def changes(self, old: Any, new: Any) -> Iterator[list[Piece]]:
        """Give each passage that differs between two values, unless it was given before."""
        old, new = _latest(old, new, self._compared)
        for is_same, gone, added in _stretches(self._passages(old), self._passages(new)):
            if is_same:
                continue
            if len(gone) != len(added):
                gone = [passage for passage in gone if (passage, "") not in self._given]
                added = [passage for passage in added if ("", passage) not in self._given]
            for was, now in itertools.zip_longest(gone, added, fillvalue=""):
                if was != now and (was, now) not in self._given:
                    self._given |= {(was, now), (was, ""), ("", now)}
                    yield _word_diff(was, now)

    def pass_over(self, value: Any, is_new: bool) -> None:
        """Count as given what a step of one run alone has said, since it is no news elsewhere."""
        latest, _ = _latest(value, value, self._passed)
        for passage in self._passages(latest):
            self._given.add(("", passage) if is_new else (passage, ""))

    def _passages(self, value: Any, label: str = "") -> list[str]:
        """Part a value into texts: one for each message, and one for each other field."""
        messages = messages_in(value)
        if isinstance(value, dict) and messages != [value]:
            passages = []
            for key in sorted(value):
                passages += self._passages(value[key], f"{label}{key}: ")
            return passages
        # A node's commands hold its messages.
        if isinstance(value, list) and len(value) == 1 and messages != value:
            return self._passages(value[0], label)
        if messages:
            return list(map(self._texts.of, messages))
        if value is None:
            return []
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return [label + text]


def _latest(old: Any, new: Any, seen: Prefixes[list[Any]]) -> tuple[Any, Any]:
    """Drop from both values the messages that were compared before, but for the last of them."""
    if _is_state(old) and _is_state(new):
        old = dict(old)
        new = dict(new)
        for key in old.keys() & new.keys():
            old[key], new[key] = _latest(old[key], new[key], seen)
        return old, new
    if not (_is_conversation(old) and _is_conversation(new)):
        return old, new
    length, counterpart = seen.longest(old)
    seen.add(old, new)
    if counterpart is None or new[: len(counterpart)] != counterpart:
        return old, new
    return old[length - 1 :], new[len(counterpart) - 1 :]


def _is_state(value: Any) -> bool:
    return type(value) is dict and not is_message(value)


def _is_conversation(value: Any) -> bool:
    return type(value) is list and bool(value) and is_message(value[-1])


def _stretches(old: list[str], new: list[str]) -> list[_Stretch]:
    """Part two lists into stretches that are the same in both, and stretches that differ."""
    start = common_start(old, new)
    end = common_start(old[start:][::-1], new[start:][::-1])
    head = old[:start]
    tail = old[len(old) - end :]
    was = old[start : len(old) - end]
    now = new[start : len(new) - end]

    found = [_Stretch(True, head, head)]
    if len(was) + len(now) <= _MOST_WORDS:
        for tag, a, b, c, d in difflib.SequenceMatcher(None, was, now).get_opcodes():
            found.append(_Stretch(tag == "equal", was[a:b], now[c:d]))
    else:
        found.append(_Stretch(False, was, now))
    found.append(_Stretch(True, tail, tail))
    return [stretch for stretch in found if stretch.old or stretch.new]


def _word_diff(old: str, new: str) -> list[Piece]:
    """Compare two texts word by word. Long stretches without a change are cut short."""
    joined: list[_Stretch] = []
    for stretch in _stretches(_WORD.findall(old), _WORD.findall(new)):
        # Changed words with only a space between them read better as one change.
        if not stretch.is_same and len(joined) > 1 and "".join(joined[-1].old).isspace():
            space = joined.pop().old
            joined[-1].old.extend(space + stretch.old)
            joined[-1].new.extend(space + stretch.new)
        else:
            joined.append(stretch)
    pieces = []
    for stretch in joined:
        was = "".join(stretch.old)
        if not stretch.is_same:
            pieces.append(Piece("removed", cut(was, _LONGEST_CHANGE)))
            pieces.append(Piece("added", cut("".join(stretch.new), _LONGEST_CHANGE)))
        elif len(was) > 3 * _CONTEXT:
            pieces.append(Piece("same", f"{was[:_CONTEXT]} … {was[-_CONTEXT:]}"))
        else:
            pieces.append(Piece("same", was))
    return [piece for piece in pieces if piece.text]

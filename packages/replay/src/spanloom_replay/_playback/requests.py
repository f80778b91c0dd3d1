"""When a request counts as the recorded one, and how to show where it differs."""

import difflib
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from spanloom.traffic import Exchange
from spanloom_replay._playback.message_pool import MessagePool
from spanloom_replay._recordings.calls import masked

# Frameworks set these by the base URL, or anew for each run. They do not change what is said.
_INCIDENTAL = ("prompt_cache_key", "store", "stream_options")
_STRUCTURE = ("role", "type", "name", "model", "id", "call_id", "tool_call_id", "tool_use_id")
_MASK = "[masked]"
_BASE = re.compile(r".*/v\d\w*(?=/)")

_MOST_LINES = 40
_LONGEST_LINE = 200
_BEFORE_A_CHANGE = 60
_CONTEXT_LINES = 2


class Request(NamedTuple):
    """What is compared of a request. That is not its host or base URL, which a test may lack."""

    method: str
    route: str
    query: str
    body: Any

    @property
    def line(self) -> str:
        return f"{self.method} {self.route}{self.query and '?' + self.query}"

    def goes_where(self, other: "Request") -> bool:
        shorter, longer = sorted((self.route, other.route), key=len)
        return (self.method, self.query) == (other.method, other.query) and longer.endswith(shorter)

    def equals(self, recorded: "Request") -> bool:
        return self.goes_where(recorded) and _as_kept(self.body, recorded.body) == recorded.body

    def fits(self, recorded: "Request") -> bool:
        """Whether it is equal, but for what the recording has masked."""
        return self.goes_where(recorded) and fits(_as_kept(self.body, recorded.body), recorded.body)

    def differs_only_in_text(self, recorded: "Request") -> bool:
        body = _as_kept(self.body, recorded.body)
        return self.goes_where(recorded) and _shape(body) == _shape(recorded.body)


def request_of(exchange: Exchange, pool: MessagePool) -> Request:
    """Return what is compared of an exchange's request."""
    url = urlsplit(exchange.address)
    body = pool.stored_request(exchange)
    if isinstance(body, dict):
        body = {key: value for key, value in body.items() if key not in _INCIDENTAL}
    query = "&".join(f"{name}={value}" for name, value in sorted(parse_qsl(url.query)))
    return Request(exchange.method, masked(_BASE.sub("", unquote(url.path))), masked(query), body)


def fits(value: Any, recorded: Any) -> bool:
    """Whether they are equal, if each mask in the recording stands for one word or none.

    The replay's environment may hold a placeholder where the recording's held a key, or nothing.
    """
    if value == recorded:
        return True
    if isinstance(value, dict) and isinstance(recorded, dict):
        return value.keys() == recorded.keys() and all(fits(value[k], recorded[k]) for k in value)
    if isinstance(value, list) and isinstance(recorded, list):
        return len(value) == len(recorded) and all(map(fits, value, recorded))
    if not (isinstance(recorded, str) and _MASK in recorded and isinstance(value, str | None)):
        return False
    first, *between, last = map(re.escape, recorded.split(_MASK))
    # Atomic groups keep a text of many masks from being tried in every way.
    middle = "".join(rf"(?>\S*?{piece})" for piece in between)
    return re.fullmatch(rf"{first}{middle}\S*{last}", value or "") is not None


def _as_kept(body: Any, recorded: Any) -> Any:
    """Return a form as `autolog()` keeps it: without its files, and each field's last value."""
    if not (isinstance(body, dict) and isinstance(recorded, dict)):
        return body
    files = [key for key in body if recorded.get(key, "") is None and "<file of" in str(body[key])]
    if not files:
        return body
    repeated = [k for k, v in body.items() if type(v) is list and type(recorded.get(k)) is str]
    return body | {key: body[key][-1] for key in repeated} | dict.fromkeys(files)


def _shape(value: Any, key: str = "") -> Any:
    """Return a value without its free text."""
    if isinstance(value, dict):
        return {name: _shape(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_shape, value))
    return "" if isinstance(value, str) and key not in _STRUCTURE else value


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _words(item)
    else:
        yield from str(value).split()


def added_bytes(old: Request, new: Request) -> int:
    """Count the bytes of the words that only `new` has."""
    added = Counter(_words(new.body)) - Counter(_words(old.body))
    return sum((len(word.encode()) + 1) * count for word, count in added.items())


def diff(old: Any, new: Any, old_heading: str = "", new_heading: str = "") -> str:
    """Show where two values differ, in a few lines however long they are."""
    before, after = _lines(old, old_heading), _lines(new, new_heading)
    # A long conversation differs late, and difflib is slow on what they share.
    start = max(_shared(before, after) - _CONTEXT_LINES, 0)
    lines = list(itertools.islice(_changes(before[start:], after[start:]), _MOST_LINES + 1))
    more = ["(and more)"] if len(lines) > _MOST_LINES else []
    return "\n".join(["--- recorded", "+++ now", *lines[:_MOST_LINES], *more])


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """Return the length of their common beginning."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(one), len(other)))


def _lines(value: Any, heading: str) -> list[str]:
    """Write a value as lines, in which the order of keys and the spacing do not count."""
    text = json.dumps(value, indent=1, sort_keys=True, ensure_ascii=False)
    return [*filter(None, [heading]), *text.replace("\\n", "\\n\n").split("\n")]


def _changes(old: list[str], new: list[str]) -> Iterator[str]:
    groups = difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES)
    for number, group in enumerate(groups):
        if number:
            yield "…"
        for tag, old_start, old_end, new_start, new_end in group:
            gone, added = old[old_start:old_end], new[new_start:new_end]
            if tag == "equal":
                yield from (f" {_excerpt(line, '')}" for line in gone)
                continue
            for sign, lines, others in ("-", gone, added), ("+", added, gone):
                for line, other in zip(lines, others + [""] * len(lines), strict=False):
                    yield sign + _excerpt(line, other)


def _excerpt(line: str, other: str) -> str:
    """Shorten a long line to the parts where it begins and ceases to differ from the other."""
    if len(line) <= _LONGEST_LINE:
        return line
    first = _shared(line, other)
    last = max(len(line) - _shared(line[::-1], other[::-1]), first)
    start = max(first - _BEFORE_A_CHANGE, 0)
    end = last + _BEFORE_A_CHANGE
    shown = line[start:end]
    if len(shown) > _LONGEST_LINE:
        half = _LONGEST_LINE // 2
        shown = f"{shown[:half]} … {shown[-half:]}"
    return "…" * (start > 0) + shown + "…" * (end < len(line))

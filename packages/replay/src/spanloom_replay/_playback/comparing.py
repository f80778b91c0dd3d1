"""When a request counts as the recorded one."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from spanloom.traffic import Exchange
from spanloom_replay._recordings.calls import masked
from spanloom_replay._recordings.messages import MessagePool

# Frameworks set these by the base URL, or anew for each run. They do not change what is said.
_INCIDENTAL = ("prompt_cache_key", "store", "stream_options")
_STRUCTURE = ("role", "type", "name", "model", "id", "call_id", "tool_call_id", "tool_use_id")
_MASK = "[masked]"
_BASE = re.compile(r".*/v\d\w*(?=/)")


class Request(NamedTuple):
    """Without the host and the base URL's path, which a test need not have."""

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
    url, body = urlsplit(exchange.address), pool.stored_request(exchange)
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
    """`autolog()` never reads a form's files, and knows the last value of a repeated field."""
    if not (isinstance(body, dict) and isinstance(recorded, dict)):
        return body
    files = [key for key in body if recorded.get(key, "") is None and "<file of" in str(body[key])]
    if not files:
        return body
    repeated = [k for k, v in body.items() if type(v) is list and type(recorded.get(k)) is str]
    return body | {key: body[key][-1] for key in repeated} | dict.fromkeys(files)


def _shape(value: Any, key: str = "") -> Any:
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
    """Of the words that only `new` has."""
    added = Counter(_words(new.body)) - Counter(_words(old.body))
    return sum((len(word.encode()) + 1) * count for word, count in added.items())

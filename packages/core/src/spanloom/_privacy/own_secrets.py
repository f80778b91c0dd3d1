"""The secrets that this process knows by value, which are masked wherever they appear."""

import functools
import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus, unquote

from spanloom._privacy import secret_names
from spanloom._privacy.search import find_secrets
from spanloom._privacy.secret_values import is_filled, is_location, is_random, is_unusual
from spanloom._values import environment

Spellings = tuple[str, ...]
"""Each secret, in each way that a text may write it."""

_SHORTEST_SECRET = 8
_SHORTEST_PHRASE = 16

_added: set[str] = set()
_known: tuple[object, int, Spellings] = None, 0, ()
"""The environment and the number of added secrets, and the spellings that they gave."""


def own_spellings() -> Spellings:
    """It is the same object until the secrets change."""
    global _known
    latest, added = environment.latest, len(_added)
    known_latest, known_added, spellings = _known
    if known_latest is not latest or known_added != added:
        found = {spelling for secret in _secrets() for spelling in _spellings(secret)}
        if found != set(spellings):
            spellings = tuple(found)
        _known = latest, added, spellings
    return spellings


def secrets_in(text: str) -> list[str]:
    """This process's own secrets that `text` holds, for another process that will mask it."""
    environment.note()
    return [secret for secret in _secrets() if any(each in text for each in _spellings(secret))]


def add_secrets(secrets: Iterable[str]) -> None:
    """Mask these from now on, wherever they appear. Short and ordinary values are ignored."""
    _added.update(filter(_is_distinctive, secrets))


def _secrets() -> set[str]:
    found = _added.copy()
    for name, values in environment.history.copy().items():
        for value in values:
            found.update(_secrets_of(name, value))
    return found


@functools.lru_cache(maxsize=8192)
def _secrets_of(name: str, value: str) -> tuple[str, ...]:
    """A variable's value if its name calls it secret, and any credentials within that value."""
    value = value.strip().strip("\"'")
    found = [value[start:end] for start, end in find_secrets(value)]
    found += [unquote(each) for each in found]
    if (test := secret_names.test_for(name)) and not is_location(value):
        # It may be a list of keys, or a scheme and a token.
        found += filter(is_random, re.split(r"[\s,;:]+", value))
        if test(value):
            found.append(value)
    return tuple(filter(_is_distinctive, found))


def _is_distinctive(value: str) -> bool:
    """Whether ordinary text is unlikely to hold it, as it does hold `postgres` or `4096`."""
    if len(value) < _SHORTEST_SECRET or not is_filled(value) or is_location(value):
        return False
    return len(value) >= _SHORTEST_PHRASE or is_unusual(value) or not value.isascii()


@functools.lru_cache(maxsize=8192)
def _spellings(secret: str) -> set[str]:
    """The secret as it is, and as JSON, a repr or a URL would write it."""
    # The masker has replaced a text's lone surrogates by now.
    secret = secret.encode(errors="replace").decode()
    in_json = json.dumps(secret)[1:-1]
    return {
        secret,
        in_json,
        in_json.replace("/", "\\/"),
        json.dumps(in_json)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        repr(secret)[1:-1],
        repr(secret.encode())[2:-1],
        quote(secret),
        quote(secret, safe=""),
        quote_plus(secret),
    }

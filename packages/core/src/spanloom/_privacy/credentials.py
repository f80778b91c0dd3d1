"""Mask the credentials in a text: the process's own secrets, and whatever looks like one."""

import functools
import json
import logging
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus, unquote

from msgspec import Struct

from spanloom._privacy import key_shapes, logins, named_values, secret_names
from spanloom._privacy.scan import Place, long_words, offsets_of
from spanloom._privacy.secret_values import is_filled, is_location, is_random, is_unusual
from spanloom._safety.guard import logger
from spanloom._schema.values import MASK
from spanloom._values import environment

_MOST_PASSES = 4
_SHORTEST_SECRET = 8
_SHORTEST_PHRASE = 16


class Spellings(Struct, frozen=True):
    """The process's own secrets, in each way that a text may write them."""

    all: frozenset[str] = frozenset()
    without_long_word: tuple[str, ...] = ()
    """Only these can be in a text that has no long word, as most have not."""


NO_SECRETS = Spellings()

_added: set[str] = set()
_known: tuple[object, int, Spellings] = None, 0, NO_SECRETS
"""The environment and the number of added secrets, and the spellings that they gave."""


def mask_credentials(text: str) -> str:
    """Return the text with a mask in place of each credential."""
    environment.note()
    return mask_text(text, own_spellings())


def mask_text(text: str, own: Spellings, passes: int = _MOST_PASSES) -> str:
    """As `mask_credentials`, for a caller that has looked up the process's secrets."""
    places = _find_secrets(text, own)
    if not places:
        return text
    masked = masked_at(text, places)
    if masked == text or passes == 1:
        return masked
    # A mask changes the neighbours of what is left, and masking again must find nothing new.
    return mask_text(masked, own, passes - 1)


def masked_at(text: str, places: Iterable[Place]) -> str:
    """Return the text with one mask for each place, or for each group of places that overlap."""
    pieces: list[str] = []
    done = 0
    for start, end in sorted(places):
        if start >= done:
            pieces += text[done:start], MASK
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _find_secrets(text: str, own: Spellings) -> list[Place]:
    """Find every kind of secret. The places are in no order, and may overlap.

    Each search is made only if the text has what it needs. One character is far quicker to look
    for than several, so that test comes first.
    """
    words = long_words(text)
    places = key_shapes.find_keys(text, words) if words else []
    for secret in own.all if words else own.without_long_word:
        if secret in text:
            places += [(at, at + len(secret)) for at in offsets_of(secret, text)]
    if "earer" in text:
        places += key_shapes.find_bearer_tokens(text)
    if "_" in text and "whsec_" in text:
        places += key_shapes.find_webhook_secrets(text)

    has_colon = ":" in text
    has_quote = "'" in text or '"' in text
    has_flag = "-" in text and (
        " -" in text or "--" in text or (has_quote and ("'-" in text or '"-' in text))
    )
    if has_flag:
        places += key_shapes.find_private_keys(text)
        places += logins.find_in_commands(text)
    if has_colon and "@" in text:
        places += logins.find_in_addresses(text)
    if "/" in text and ("hook" in text or "/bot" in text):
        places += logins.find_in_paths(text)
    # These are the ends of `PASSWORD` and `IDENTIFIED`, in either case.
    if (has_quote and ("word " in text or "fied " in text)) or ("D" in text and "D " in text):
        places += logins.find_in_sql(text)

    has_sign = has_colon or "=" in text or ">" in text or "%" in text
    has_pair = has_quote and ("'," in text or '",' in text)
    if has_sign or has_flag or has_pair or (words and words[-1][0] > 0):
        places += named_values.find_named_values(text)
    return places


def own_spellings() -> Spellings:
    """Return the spellings of the process's secrets. It is the same object until they change."""
    global _known
    latest = environment.latest
    added = len(_added)
    known_latest, known_added, spellings = _known
    if known_latest is latest and known_added == added:
        return spellings
    found = frozenset(spelling for secret in _own_secrets() for spelling in _spell(secret))
    if found != spellings.all:
        spellings = Spellings(found, tuple(each for each in found if not long_words(each)))
    _known = latest, added, spellings
    return spellings


def secrets_in(text: str) -> list[str]:
    """Find this process's own secrets in `text`, for another process that will mask it."""
    environment.note()
    return [secret for secret in _own_secrets() if any(each in text for each in _spell(secret))]


def add_secrets(secrets: Iterable[str]) -> None:
    """Mask these values from now on, wherever they appear. Short and ordinary ones are ignored."""
    _added.update(filter(_is_distinctive, secrets))


def _own_secrets() -> set[str]:
    found = _added.copy()
    for name, values in environment.history.copy().items():
        for value in values:
            found.update(_secrets_of_variable(name, value))
    return found


@functools.lru_cache(maxsize=8192)
def _secrets_of_variable(name: str, value: str) -> tuple[str, ...]:
    """Return the value if its name calls it secret, and any credentials within that value."""
    value = value.strip().strip("\"'")
    found = [value[start:end] for start, end in _find_secrets(value, NO_SECRETS)]
    found += [unquote(each) for each in found]
    test = secret_names.test_for(name)
    if test and not is_location(value):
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
def _spell(secret: str) -> set[str]:
    """Return the secret as it is, and as JSON, a repr or a URL would write it."""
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


def _mask_log_record(record: logging.LogRecord) -> bool:
    """Mask one of our warnings. They quote names and errors, which may hold a credential."""
    record.msg = mask_credentials(record.getMessage())
    record.args = ()
    if record.exc_info:
        record.exc_text = mask_credentials(logging.Formatter().formatException(record.exc_info))
    return True


logger.addFilter(_mask_log_record)

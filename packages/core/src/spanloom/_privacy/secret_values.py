"""Tests of whether a value could be a secret, from the most eager to the most careful."""

import re
from collections.abc import Callable

from spanloom._privacy.scan import lazy_pattern

ValueTest = Callable[[str], bool]

HEAD = 200
"""The tests read no more of a value than this."""

_SLOT = (
    r"\[(?:masked|redacted|scrubbed)\]|\$?\{\{.*+|\$[{(].*+|\$[A-Z_]+|\$\d"
    r"|%[A-Z_]+%|%(?:\(\w+\))?[sr]"
    r"|\{(?:[A-Za-z_][A-Za-z_. ]*+|\d?)(?:\}|[(\[!].*+)|<[A-Za-z][A-Za-z_ ,./:-]*+>?"
)
_PLACEHOLDER = lazy_pattern(
    # It may follow a scheme, such as `Bearer`.
    rf"(?:[A-Z][A-Za-z]++ )?(?:(?:(?:{_SLOT})[:.]{{0,2}}+){{1,3}}|[\W_]{{0,3}})"
    r"|(?:Bearer )?[\w-]{0,8}(?:\.\.\.|\*{3,}+)|os\.environ/\w+"
)
_WORDS = lazy_pattern(r"(?:[A-Z]?[a-z]++|[A-Z]++|[_.,:/ -])*+[!?]?|[\d.,:/ -]++")
_LOCATION = lazy_pattern(
    r"(?:[~.]{0,2}/|[A-Za-z]:[\\/])[\w./\\ @-]*+\Z|[a-z][a-z0-9+]*+://|arn:"
    r"|[\w./-]++(?:(?<=\.(?:pem|key|crt|p12|txt|csv|pdf|png|jpg))|(?<=\.(?:json|yaml)))\Z"
)
_BASE64 = lazy_pattern(r"[A-Za-z0-9+/]{32,}={0,2}")
_TOKEN = lazy_pattern(r"(?=.{16})(?:[\w+/%.~|!$*-]*+[:=]){0,3}[\w+/%.~|!$*-]*+", re.ASCII)
_LONG_WORD = lazy_pattern(r"(?<![^\W_])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{20}")
# Where the kind of character changes as it does not in `camelCase`.
_JUMP = lazy_pattern(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)|[a-z](?=[A-Z](?![a-z]{2}))")
_FEWEST_JUMPS = 4


def is_filled(value: str) -> bool:
    """Whether it is anything but a placeholder, such as `${TOKEN}`, `<your key>` or `***`."""
    return _PLACEHOLDER.fullmatch(value[:HEAD]) is None


def is_location(value: str) -> bool:
    """Whether it is a path or a URL, which only says where a secret is."""
    head = value[:HEAD]
    if not _LOCATION.match(head):
        return False
    # Base64 may begin with a slash.
    return not (_BASE64.fullmatch(head) and _jumps_often(head, every=5))


def is_unusual(value: str) -> bool:
    """Whether it could be a password: not words, a number or a location."""
    head = value[:HEAD]
    if len(head) < 6 or not is_filled(head) or is_location(head):
        return False
    if is_random(head):
        return True
    if not head.isascii() or head.count(" ") > 1:
        return False
    return not _WORDS.fullmatch(head) or len(_JUMP.findall(head)) > 1


def is_opaque(value: str) -> bool:
    """Whether it could be a token: random, or long with both letters and digits."""
    if is_random(value):
        return True
    return len(value) >= 20 and _TOKEN.fullmatch(value[:HEAD]) is not None and is_unusual(value)


def is_random(value: str) -> bool:
    """Whether it looks made by a machine. So do hashes and UUIDs."""
    head = value[:HEAD]
    if not _TOKEN.fullmatch(head) or is_location(head):
        return False
    return _LONG_WORD.search(head) is not None or _jumps_often(head, every=10)


def is_random_and_no_hash(value: str) -> bool:
    """Whether it is long and random, in both cases of letters as no hash or UUID is."""
    head = value[:HEAD]
    if len(head) < 32 or head.islower() or head.isupper():
        return False
    return is_random(head) and _jumps_often(head, every=6)


def _jumps_often(text: str, every: int) -> bool:
    return len(_JUMP.findall(text)) >= max(_FEWEST_JUMPS, len(text) // every)

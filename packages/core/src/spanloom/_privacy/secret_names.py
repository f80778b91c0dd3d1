"""What the name of a field, variable, header or flag says about its value."""

import functools

from spanloom._privacy.scan import lazy_pattern
from spanloom._privacy.secret_values import (
    ValueTest,
    is_filled,
    is_opaque,
    is_random,
    is_random_and_no_hash,
    is_unusual,
)

LONGEST_NAME = 100

_WORD_BREAK = lazy_pattern(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+")

# The patterns below are searched in a name's words, in lower case and joined by underscores.
_CERTAIN = (
    r"(?:api|(?<![a-z])(?:access|secret|private|auth|signing|encryption|subscription|account"
    r"|master))_?key"
    r"|(?<![a-z])(?:access|refresh|id|auth|authorization|api|session|security|bearer|bot|private"
    r"|oauth|github|gh|gitlab|hf|slack|npm)_?token"
    r"|(?<![a-z])(?:db|database|pg|postgres|mysql|mongo|redis|smtp|mail|email|ftp|ssh|proxy|admin"
    r"|root|user|store|key)_?(?:pass|pwd?)"
    r"|secret|password|passwd|pass_?phrase|(?<![a-z])(?:authorization|cookie)"
)
_ENDS_AS_SECRET = lazy_pattern(rf"(?:{_CERTAIN})$")
_HOLDS_SECRET = lazy_pattern(rf"(?:{_CERTAIN})s?(?:_|\d|$)")
_ENDS_AS_PASSWORD = lazy_pattern(r"(?:^|_)(?:pass|pwd?|credentials?|creds|auth)$")
_ENDS_AS_TOKEN = lazy_pattern(r"(?:token|jwt)(?:_?\d+)?$")
_ENDS_AS_KEY = lazy_pattern(r"(?:key|_keys|_pat)(?:_?\d+)?$")
_HOLDS_KEY = lazy_pattern(r"(?:^|_)(?:key|token)s?(?:_|$)")
_ORDINARY = lazy_pattern(
    # Keys that find data, tokens that keep a place or stand for text, and passes over something.
    r"(?:^|_)(?:sort|cache|primary|foreign|partition|range|row|shard|routing|object|s3|blob|file"
    r"|storage_object|idempotency|dedup|dedupe|unique|lookup|index|group|lock|thread|message|item"
    r"|record|doc|document|entity|node|task|job|run|start|next|last|evaluated|public|pub"
    r"|publishable|site|host)_?keys?$"
    r"|(?:^|_)(?:page|paging|pagination|next|prev|previous|continuation|cursor|sync|resume"
    r"|resumption|start|starting|idempotency|request|progress|cancellation|eos|bos|pad|unk|sep"
    r"|mask|stop|first|last)_?token$"
    r"|(?:^|_)(?:first|second|third|last|final|next|single|multi|one|two|forward|backward|render"
    r"|compiler|boarding|season|day)_pass$"
)
_ABOUT_A_SECRET = lazy_pattern(
    r"_(?:ids?|uuid|name|arn|ref|version|file|path|dir|url|uri|hash|sha\d*|digest|fingerprint)$"
)


@functools.lru_cache(maxsize=4096)
def _test_for(name: str) -> ValueTest | None:
    words = _WORD_BREAK.sub("_", name).strip("_").lower()
    if _ENDS_AS_SECRET.search(words):
        return is_filled
    if _ORDINARY.search(words) or _ABOUT_A_SECRET.search(words):
        return None
    if _ENDS_AS_PASSWORD.search(words):
        return is_unusual
    if _ENDS_AS_TOKEN.search(words):
        return is_opaque
    # Alone and in lower case, `key` is mostly that of a mapping.
    is_key = _ENDS_AS_KEY.search(words) and (words != "key" or name == "KEY")
    if is_key or _HOLDS_SECRET.search(words):
        return is_random
    return is_random_and_no_hash if _HOLDS_KEY.search(words) else None


def test_for(name: str) -> ValueTest | None:
    """Return the test that a value of this name must pass to be masked, or None for none.

    The surer the name, the more eager the test: any `password` is a secret, but only a random
    `azure_key`, and no `sort_key`.
    """
    return _test_for(name) if len(name) <= LONGEST_NAME else None


def test_for_flag(flag: str) -> ValueTest | None:
    """As `test_for`. On a command line, `--token` and `--key` are seldom anything else."""
    test = test_for(flag)
    if test is is_opaque:
        return is_unusual
    return is_random if test is is_random_and_no_hash else test


def test_for_pair(name: str) -> ValueTest | None:
    """As `test_for`, for the second of two strings. They may be two names: `["token", "user"]`."""
    test = test_for(name)
    return _is_no_name if test is is_filled else test


def _is_no_name(value: str) -> bool:
    return is_unusual(value) or "=" in value or value.startswith(("Bearer ", "Basic "))

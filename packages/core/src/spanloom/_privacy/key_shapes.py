"""Find keys and tokens by their own shape, wherever they stand."""

import re

from spanloom._privacy.scan import Place, after_escape, lazy_pattern
from spanloom._privacy.secret_values import is_random, is_random_and_no_hash

_ID_PREFIXES = (
    "req|call|msg|resp|chatcmpl|toolu|run|id|sha[0-9]+|hash|response|message|cmpl|tool|rs|request"
    "|trace|span|thread|session|conv|user|usr|cus|chat|org|file|doc|batch|job|task|order|item|evt|event|cntr"
    "|container|video|page|cursor|cache|cs|pk"
)
# A hash or UUID, an id, or a name that is made of words.
_PLAIN = lazy_pattern(
    rf"[0-9a-f]{{8}}[0-9a-f-]++|(?:{_ID_PREFIXES})[_-][A-Za-z0-9]++"
    r"|(?:[a-z]{0,19}+[_-])*+[a-z]{0,19}+|(?:[A-Z]{0,19}+[_-])*+[A-Z]{0,19}+"
)
# A key may end a longer name, as in `backup-sk-...`.
_LEAD = r"(?:[A-Za-z0-9]{1,16}+[_-]){0,6}?"

# These prefixes need only a body that is not made of words.
_KEY_PREFIX = lazy_pattern(
    _LEAD + r"(?P<key>(?:"
    # "Secret key", alone or after a maker's initials, but not `task` or `disk`.
    r"(?!tsk)[b-df-hj-np-tv-z0-9]{0,4}sk[_-]"
    r"|(?:ek|rk_live|rk_test|whsec|sb_secret|sbp|hf|fw|r8|e2b|jina|lsv2|tgp_v1|wandb_v1|pylf_v\d"
    r"|gh[pousr]|github_pat|npm|do[opr]_v1|shp(?:at|ca|pa|ss)|sntry[su]|glsa|pscale_[a-z]+)_"
    r"|(?:xai|pplx|tvly|nvapi|pa|fc|llx|gl(?:pat|dt|rt|ptt|oas)|xox[a-z]|xapp|pypi|pul|xkeysib"
    r"|GOCSPX|PMAK|NRAK|HRKU|AGE-SECRET-KEY)-"
    r")(?P<body>[\w-]{16,}+))",
    re.ASCII,
)
_UNMISTAKABLE = lazy_pattern(
    r"(?:sk-(?:proj|ant|or|svcacct|admin|lf|loom)-|glpat-|GOCSPX-|xox.-)[\w-]{20}|[rs]k_live_"
)
_UNBROKEN = lazy_pattern(r"[A-Za-z0-9]{30}")

_OWN_SHAPE = lazy_pattern(
    _LEAD + r"(?P<key>"
    r"eyJ[\w-]{8,}+\.[\w-]{8,}+(?:\.[\w-]++){0,3}"  # A JSON Web Token.
    r"|AIza[\w-]{30,}+"  # Google.
    r"|(?:AKIA|ASIA(?=[A-Z]*\d))[A-Z0-9]{16}\b"  # AWS.
    r"|(?:ABSK|bedrock-api-key-|glc_|fm2_)(?=[A-Za-z0-9+/]{0,40}\d)[A-Za-z0-9+/]{24,}+=*"
    r"|dapi[0-9a-f]{32}\b"  # Databricks.
    r"|ATATT3[\w=-]{100,}+"  # Atlassian.
    r"|[A-Za-z0-9]{52}JQQJ9[A-Za-z0-9]{19,}+"  # Azure's services.
    r")",
    re.ASCII,
)
# Google, SendGrid, Vault, Doppler, OpenShift and Microsoft Entra.
_PUNCTUATED_PREFIX = lazy_pattern(
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
    r"(?:(?:ya29(?:\.[a-z])?|AQ|SG|hv[sb]|dp\.[a-z]{2})\.|sha256~|[\w.~]{3}\dQ~)\Z",
    re.ASCII,
)
_PUNCTUATED_BODY = lazy_pattern(r"[\w-]++(?:[.~][\w-]++)*+", re.ASCII)
_TELEGRAM_TOKEN = lazy_pattern(r"(?<=\d{7}:)AA[\w-]{30,36}(?![\w-])", re.ASCII)

# Any other prefix needs a body that is longer than ids are, or must call itself a key.
_ANY_PREFIX = lazy_pattern(
    r"(?P<prefix>(?:[a-z][a-z0-9]{1,11}[_-]){1,3})(?P<body>[A-Za-z0-9]{32,200})(?:_[0-9a-f]{8})?"
)
_SHORTEST_UNKNOWN_BODY = 36
_SAYS_KEY = lazy_pattern(r"(?:[a-z0-9]+[_-])?(?:api|pat|secret|live)[_-]|key-")
_SAYS_ID = lazy_pattern(rf"(?:^|[_-])(?:{_ID_PREFIXES})[_-]")

_PRIVATE_KEY = lazy_pattern(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    # Python 3.11.2 gets a possessive group wrong if it holds a lookahead.
    r"[\w\s+/=\\:,.]*+(?:-(?!-)[\w\s+/=\\:,.]*+)*(?:-----END[A-Z ]*-----)?",
    re.ASCII,
)
_WEBHOOK_SECRET = lazy_pattern(r"whsec_[A-Za-z0-9+/]{24,}+=*")
_BEARER = lazy_pattern(
    r"earer(?<=[Bb]earer)(?:\s++|%20)"
    r"(?P<key>(?=[\w.~+/-]{0,31}\d|[\w.~+/-]{32})[\w.~+/-]{12,}+=*)",
    re.ASCII,
)


def find_keys(text: str, long_words: list[Place]) -> list[Place]:
    """Find the keys that are, begin in or end with one of the text's long words."""
    places = []
    done = 0
    for start, end in long_words:
        if start < done or _PLAIN.fullmatch(text, start, end):
            continue
        place = _key_in(text, after_escape(text, start), end)
        if place:
            places.append(place)
            done = place[1]
    return places


def find_private_keys(text: str) -> list[Place]:
    """Find the private keys in PEM form."""
    if "PRIVATE KEY" not in text:
        return []
    return [found.span() for found in _PRIVATE_KEY.finditer(text)]


def find_webhook_secrets(text: str) -> list[Place]:
    """Find the `whsec_` secrets. They are in base64, so they need not begin with a long word."""
    return [found.span() for found in _WEBHOOK_SECRET.finditer(text)]


def find_bearer_tokens(text: str) -> list[Place]:
    """Find the tokens that follow the word `Bearer`."""
    return [found.span("key") for found in _BEARER.finditer(text)]


def _key_in(text: str, start: int, end: int) -> Place | None:
    """Return the place of the key at the word between `start` and `end`, if there is one."""
    found = _OWN_SHAPE.match(text, start)
    if found:
        return found.span("key")
    if text.endswith((".", "~", ":"), 0, start):
        place = _punctuated_key(text, start, end)
        if place:
            return place
    found = _KEY_PREFIX.match(text, start, end)
    if found:
        body = found["body"]
        if is_random(body) or _UNBROKEN.search(body) or _UNMISTAKABLE.match(found["key"]):
            return found.span("key")
    found = _ANY_PREFIX.fullmatch(text, start, end)
    if found and _is_key(found["prefix"], found["body"]):
        return start, end
    return None


def _punctuated_key(text: str, start: int, end: int) -> Place | None:
    if _TELEGRAM_TOKEN.match(text, start):
        return start, end
    prefix = _PUNCTUATED_PREFIX.search(text, max(start - 7, 0), start)
    if prefix is None or not (end - start >= 30 or is_random(text[start:end])):
        return None
    body = _PUNCTUATED_BODY.match(text, start)
    return prefix.start(), body.end() if body else end


def _is_key(prefix: str, body: str) -> bool:
    if _SAYS_ID.search(prefix):
        return False
    if _SAYS_KEY.fullmatch(prefix):
        return is_random(body)
    return len(body) >= _SHORTEST_UNKNOWN_BODY and is_random_and_no_hash(body)

"""Recognise credentials by their shape, or by the name that they are given."""

import functools
import re

from spanloom._schema.markers import MASK

# A key may follow an escaped line break in JSON text, where `\b` sees no boundary.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"


def _shape(prefix: str, rest: str) -> tuple[str, str]:
    """Not compiled yet: most never are, and all together would slow the app's start."""
    return prefix, _START + re.escape(prefix) + rest


# A search for the prefix costs far less than the pattern, and nearly always rules it out.
_SHAPES = [
    # OpenAI, Anthropic, OpenRouter, Langfuse, ours. A digit or capital tells a key from a slug.
    _shape("ek_", r"(?=\w{0,40}[0-9])[0-9A-Za-z]{24,}"),
    _shape("sk-", r"(?:(?:proj|ant|or|svcacct|admin|lf|loom)-|(?=[\w-]{0,40}[0-9A-Z]))[\w-]{20,}"),
    _shape("xai-", r"[A-Za-z0-9]{40,}"),
    _shape("pplx-", r"[A-Za-z0-9]{40,}"),
    _shape("tvly-", r"(?:[a-z]+-)?[A-Za-z0-9]{24,}"),
    _shape("gsk_", r"[A-Za-z0-9]{40,}"),
    _shape("hf_", r"[A-Za-z0-9]{30,}"),
    _shape("lsv2_", r"[a-z]{2}_\w{30,}"),
    _shape("AIza", r"[\w-]{30,}"),
    _shape("ya29.", r"[\w.-]{30,}"),
    _shape("AKIA", r"[A-Z0-9]{16}\b"),
    _shape("ASIA", r"(?=[A-Z]*\d)[A-Z0-9]{16}\b"),
    *(_shape(f"gh{kind}_", r"[A-Za-z0-9]{30,}") for kind in "pousr"),
    _shape("github_pat_", r"\w{30,}"),
    _shape("glpat-", r"[\w-]{20,}"),
    _shape("npm_", r"[A-Za-z0-9]{36}"),
    _shape("pypi-", r"AgE[\w-]{40,}"),
    *(_shape(f"xox{kind}-", r"[A-Za-z0-9-]{10,}") for kind in "bpa"),
    *(_shape(f"{kind}_", r"[A-Za-z0-9]{16,}") for kind in ("sk_live", "sk_test", "rk_live")),
    _shape("whsec_", r"[A-Za-z0-9+/=]{24,}"),
    _shape("SG.", r"[\w-]{20,30}\.[\w-]{40,}"),
    _shape("eyJ", r"[\w-]{8,2000}+\.eyJ[\w-]{8,8000}+\.[\w-]*"),
    _shape(
        "-----BEGIN ",
        r"[A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        # Python 3.11.2 gets a possessive group wrong if it holds a lookahead.
        r"[\w\s+/=\\:,.]*+(?:-(?!-)[\w\s+/=\\:,.]*+)*(?:-----END[A-Z ]*-----)?",
    ),
]

# Most prefixes hold one of these characters, and plain prose holds few of them.
_SHAPES_BY_GATE: dict[str, list[tuple[str, str]]] = {}
for _prefix, _pattern in _SHAPES:
    _gate = next(character for character in "_-.JIK" if character in _prefix)
    _SHAPES_BY_GATE.setdefault(_gate, []).append((_prefix, _pattern))

_URL_PASSWORD = re.compile(r"(://[^\s/:@\"']{0,200}:)[^\s/\"'?#]{1,500}(?=@[\w\[])")
_BEARER = re.compile(r"([Bb]earer\s+)(?=[\w.~+/-]*\d|[\w.~+/-]{32})[\w.~+/-]{12,}=*", re.ASCII)
_NAME_HINTS = ("key", "token", "secret", "passw", "passphrase", "pwd", "authoriz", "cookie", "sig=")
_QUOTE = r"\\{0,7}[\"']"
_NAMED = re.compile(
    rf"(?<![\w-])(?P<name>[\w-]{{3,60}}+)(?P<closed>{_QUOTE})?"
    r"(?P<sign>[ \t]{0,4}[:=][ \t]{0,4})",
    re.ASCII,
)
_QUOTED_VALUE = re.compile(rf"(?P<quote>{_QUOTE})(?P<value>(?:\\.|[^\\\n]){{1,4000}}?)(?P=quote)")
_BARE_VALUE = re.compile(r"(?P<scheme>(?i:basic|bearer|token|digest) +)?(?P<value>[^\s\"'&,;\\]+)")
_REST_OF_LINE = re.compile(r"(?P<scheme>)(?P<value>[^\r\n\"'\\=]+=[^\r\n\"'\\]+)")
_CODE = re.compile(r"[$<{%\[]|[\w.]+[(\[]|(?:None|null|true|false|True|False|str)\b|[A-Za-z_]+\.\w")

_SECRET_NAME = re.compile(
    r"(?:^|_)(?:"
    r"(?:api|access|secret|private|auth|signing|encryption|subscription|account|master)_?key"
    r"|(?:access|refresh|id|auth|authorization|api|session|security|bearer|bot|private|oauth"
    r"|github|gh|gitlab|hf|slack|npm)_?token"
    r"|(?:client)?secret|(?:pg)?password|passwd|passphrase|authorization|cookie"
    r")$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")
# These name a secret only when the value looks like one: a token is also a piece of text.
_AMBIGUOUS_NAMES = frozenset({"token", "key", "sig", "pwd"})
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=%.~-]{20,}", re.ASCII)


@functools.lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(_WORD_BREAK.sub("_", name).lower()) is not None


def may_name_secret(name: str) -> bool:
    return name == "token" or (len(name) <= 100 and _is_secret_name(name))


def is_secret_field(name: str, value: object) -> bool:
    """Whether a field's name says that its value, a string or a number, is a credential."""
    if name == "token":
        return isinstance(value, str) and _OPAQUE.fullmatch(value) is not None
    return may_name_secret(name) and value != ""


def mask_credentials(text: str) -> str:
    for gate, shapes in _SHAPES_BY_GATE.items():
        if gate in text:
            for prefix, pattern in shapes:
                if prefix in text:
                    text = re.sub(pattern, MASK, text, flags=re.ASCII)
    if "earer" in text:
        text = _BEARER.sub(rf"\1{MASK}", text)
    if ":" in text or "=" in text:
        if "@" in text:
            text = _URL_PASSWORD.sub(rf"\1{MASK}", text)
        lowered = text.lower()
        if any(hint in lowered for hint in _NAME_HINTS):
            text = _mask_named_values(text)
    return text


def _mask_named_values(text: str) -> str:
    """Mask the values in `name=value` and `"name": "value"`, as in headers, JSON and reprs."""
    pieces, done = [], 0
    for named in _NAMED.finditer(text):
        if named.start() >= done and (secret := _secret_after(named)):
            pieces += [text[done : secret.start("value")], MASK]
            done = secret.end("value")
    return "".join(pieces) + text[done:]


def _secret_after(named: re.Match[str]) -> re.Match[str] | None:
    name, text, at = named["name"], named.string, named.end()
    if text[named.start() - 1 : named.start()] == "\\" and name[0] in "nrt":
        name = name[1:]
    lowered = name.lower()
    if lowered in _AMBIGUOUS_NAMES:
        found = _QUOTED_VALUE.match(text, at) or _BARE_VALUE.match(text, at)
        in_query = text[named.start() - 1 : named.start()] in ("?", "&")
        likely = in_query or lowered in ("token", "pwd")
        return found if found and likely and _OPAQUE.fullmatch(found["value"]) else None
    if not _is_secret_name(name):
        return None
    if quoted := _QUOTED_VALUE.match(text, at):
        return None if text.startswith(quoted["quote"] * 2, at) else quoted
    bare = (_REST_OF_LINE if lowered.endswith("cookie") else _BARE_VALUE).match(text, at)
    if not bare or _CODE.match(value := bare["value"]) or value[0] == "=":
        return None
    # After a colon and a space, a plain word is prose: "the secret: practice".
    is_word = value.rstrip(".!?:)").isalpha() and (value.islower() or value.istitle())
    return None if is_word and named["sign"] != "=" and not bare["scheme"] else bare

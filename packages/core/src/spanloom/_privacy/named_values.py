"""Find the values that a name in the text calls secret: in settings, headers, reprs and flags."""

import re
from collections.abc import Iterator

from msgspec import Struct

from spanloom._privacy import secret_names
from spanloom._privacy.scan import Place, lazy_pattern, lowered, offsets_of, start_of_word
from spanloom._privacy.secret_values import (
    HEAD,
    ValueTest,
    is_filled,
    is_random,
    is_random_and_no_hash,
)
from spanloom._schema.values import MASK

# Each name that is worth a look holds one of these.
_HINTS = ("key", "token", "secret", "pass", "pw", "auth", "cookie", "cred")
# These count only before an equals sign, which a URL may have encoded.
_HINTS_OF_PARAMETERS = ("_pat=", "sig", "code=", "hmac", "sess", "sid=", "jwt")

_SIGNATURE = lazy_pattern(r"(?i:sig|[\w-]*(?:signature|hmac))")
_SECRET_IN_A_QUERY = lazy_pattern(r"key|code|(?i:[a-z]*sess(?:ion)?_?id|session|sid)")

_QUOTE = r"\\{0,7}[\"']"
_BREAK = r"(?:\s|\\[nrt])"
# From a hint to the end of its name, and on to where the value starts.
_LINK = lazy_pattern(
    r"[\w-]{2,40}+(?P<name_end>)(?:"
    # `"name": "api_key", "value": `, and the same in YAML, XML and a repr.
    rf"(?P<entry>(?:{_QUOTE})?,?{_BREAK}{{0,40}}+(?:{_QUOTE})?[Vv]alue(?:{_QUOTE})? ?[:=] ?)"
    # `name = `, `"name": `, `env["name"] = `, `name: str = ` and `**name:** `.
    rf"|(?:{_QUOTE}\]?|\*\*|`)?(?:: ?[A-Za-z][\w.\[\] |]{{1,30}}?(?= = ))?"
    r"(?P<sign>[ \t]{0,40}+(?:=>|:=|=(?!=)|:(?!:)(?:\*\*(?= ))?|%3[Dd])[ \t]{0,40}+)"
    rf"|(?P<comma>{_QUOTE},{_BREAK}{{0,40}}+)"
    r"|(?P<tag>(?: [\w:]{1,20}=\"[^\"<>]{0,200}\"){0,3}>(?:<!\[CDATA\[)?)"
    r"|(?P<space> {1,4}+(?![ -]))"
    r")",
    re.ASCII,
)
_QUOTED = lazy_pattern(
    rf"[bfru]?(?P<quote>\"\"\"|'''|`|{_QUOTE})(?P<value>(?:\\.|[^\\\n]){{0,4000}}?)(?P=quote)"
)
# `"value": "...", "name": "api_key"`, and the same in YAML, XML and a repr.
_VALUE_THEN_NAME = lazy_pattern(
    rf"alue(?<=[Vv]alue)(?:{_QUOTE})? ?[:=] ?"
    rf"(?:(?P<quote>{_QUOTE})(?P<quoted>(?:\\.|[^\\\n\"']){{1,4000}}?)(?P=quote)"
    r"|(?P<bare>[^\s\"'\\,]{1,4000}+))"
    rf",?{_BREAK}{{0,40}}+(?:{_QUOTE})?(?:[Nn]ame|[Kk]ey|header)(?:{_QUOTE})? ?[:=] ?"
    rf"(?:{_QUOTE})?(?P<name>[\w.-]{{2,100}}+)"
    # A value that follows the name is the name's own.
    rf"(?!(?:{_QUOTE})?,?[ \t]{{0,40}}+(?:{_QUOTE})?[Vv]alue)"
)
_AFTER_STRING = lazy_pattern(r"[,)\]]| [+%] ")
_SCHEME = lazy_pattern(
    r"(?i:basic|bearer|token|digest|api-?key|key|bot|oauth|negotiate|ntlm|ssws|sharedkey|dpop"
    r"|aws4-hmac-sha256)(?: ++|%20)(?=[^\s=])"
    r"|[A-Z][A-Za-z-]{1,15} (?=\[masked\]|(?=[\w+/.-]{0,30}\d)[\w+/.-]{20})"
)
# A password may hold a separator, so one ends it only before a space or the next name.
_END_OF_BARE = lazy_pattern(
    r"[\s\"'`\\]|</|%26|&amp;|[&,;](?:[\w .-]{1,40}+[=:]|[\s\"'\\]|\Z)|[?#]\w{1,40}+="
    r"|\}?\)[)\]}]{0,4}+[,;:.]?(?:[\s\"'`\\]|\Z)"
)
# Matching these is ten times quicker than searching them for an end.
_WITHIN_BARE = lazy_pattern(r"[\w=:/+.(-]++", re.ASCII)
_COOKIES = lazy_pattern(r"[^\s\"'\\=(\[]{1,200}=[^\r\n\"'\\]+")
_ELEMENT_TEXT = lazy_pattern(r"\s{0,40}+(?P<value>[^<>\s][^<>\r\n]{0,4000}?)(?:\]\]>)?\s{0,40}+</")
_BLOCK = lazy_pattern(r"[|>][+-]?\r?\n(?P<indent> ++)(?P<value>\S.*+(?:\n(?P=indent)\S.*+)*+)")

# Whatever the syntax: a Dockerfile, SQL, a table, a list, a sentence.
_GAP = r"(?:[\s\"'`:=|\[(\uff1a-]|\\[nrt]?+){1,40}+"
_RANDOM = r"(?P<value>[\w+/.~-]{20,}+=*)"
_NEARBY = lazy_pattern(
    rf"[\w-]{{2,40}}+(?P<name_end>){_GAP}"
    rf"(?:(?:is|SecretStr|Basic|Bearer|[!&]\w{{1,20}}+){_GAP})?{_RANDOM}",
    re.ASCII,
)
_NEXT_IN_LIST = lazy_pattern(
    rf"(?:{_QUOTE},{_BREAK}{{0,40}}+{_QUOTE}|{_BREAK}{{1,40}}+- ){_RANDOM}", re.ASCII
)

_EXPRESSION = lazy_pattern(
    r"[(\[*&]*[A-Za-z_][\w.]*[(\[]|[(\[*&]*[A-Za-z_]+\d?(?:\.[A-Za-z_]\w*)+\W*\Z|[(\[{][\w.]*\Z"
)
_KEYWORD = lazy_pattern(
    r"(?:None|null|nil|undefined|[Tt]rue|[Ff]alse|str|string|bytes|int|bool|[Aa]ny|await|new|not"
    r"|lambda|yes|no|required|optional)(?!\w)\W*\Z"
)
_IDENTIFIER = lazy_pattern(r"[A-Za-z_]+(?=[.!?:\]}]*\Z)")
_VARIABLE = lazy_pattern(
    r"\w*_\w*|(?:[A-Z]?[a-z]+)(?:[A-Z][a-z]+)+|(?i:key|token|secret|passw(?:or)?d|pwd|cookie|value)"
    r"|\w+(?:Key|Token|Credentials)\w*"
)
_STARTS_LINE = lazy_pattern(r"(?:\A|\n|\\n)[ \t]*(?:- |export )?(?:[a-z]+\.(?<!self\.))*\Z")
_ENDS_LINE = lazy_pattern(r"[ \t]*(?:\Z|[\r\n#]|\\[nr])")
_ENDS_ARGUMENT = lazy_pattern(r"\Z|[\r\n\"';]|\\n| +[-|&>\\]")
_OPENS_PAIR = lazy_pattern(rf"(?P<listed>(?:\[|[)\]],)\s*)?[(\[]\s*b?{_QUOTE}\Z")
_CLOSES_PAIR = lazy_pattern(r"\s{0,40}[)\]]")


class _Name(Struct):
    """A name in a text, and the link that leads from it to a value."""

    text: str
    start: int
    word: str
    link: re.Match[str]

    def follows(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.search(self.text, max(self.start - 40, 0), self.start)


def find_named_values(text: str) -> list[Place]:
    """Find the values that a name beside them calls secret."""
    lower = lowered(text)
    places: list[Place] = []
    has_name = False
    for hint in _HINTS:
        if hint in lower:
            has_name = True
            places += _after_names_at(offsets_of(hint, lower), text)
    if has_name and "alue" in text:
        places += _before_names(text)
    if "=" in text or "%" in text:
        for hint in _HINTS_OF_PARAMETERS:
            if hint in lower:
                places += _after_names_at(offsets_of(hint, lower), text)
    return places


def _before_names(text: str) -> Iterator[Place]:
    for found in _VALUE_THEN_NAME.finditer(text):
        test = secret_names.test_for(found["name"])
        group = "quoted" if found["quote"] else "bare"
        if test and test(found[group]):
            yield found.span(group)


def _after_names_at(offsets: Iterator[int], text: str) -> Iterator[Place]:
    done = 0
    for at in offsets:
        if at >= done:
            for place in _linked_value(text, at) + _random_values_nearby(text, at):
                done = max(done, place[1])
                yield place


def _name_before(link: re.Match[str]) -> _Name:
    text = link.string
    end = link.start("name_end")
    start = start_of_word(text, end, secret_names.LONGEST_NAME)
    return _Name(text, start, text[start:end], link)


def _linked_value(text: str, at: int) -> list[Place]:
    """Find the secret that is given to the name at `at`, if there is one."""
    link = _LINK.match(text, at)
    if not link:
        return []
    name = _name_before(link)
    test = _test_for(name)
    place = test and _secret_after(name, test)
    return [place] if place else []


def _random_values_nearby(text: str, at: int) -> list[Place]:
    """Find the random words that follow the name at `at` closely."""
    found = _NEARBY.match(text, at)
    if not found:
        return []
    name = _name_before(found)
    is_spelled_out = text.endswith(("API ", "api "), 0, name.start)
    test = secret_names.test_for(f"api {name.word}" if is_spelled_out else name.word)
    if test is None:
        return []
    test = is_random if test is is_filled else is_random_and_no_hash
    places = []
    while found and test(found["value"]):
        places.append(found.span("value"))
        found = _NEXT_IN_LIST.match(text, found.end())
    return places


def _test_for(name: _Name) -> ValueTest | None:
    if name.word.startswith("-"):
        return secret_names.test_for_flag(name.word)
    is_test_result = name.word == "PASS" and name.link[0].startswith("PASS:")
    if name.link["space"] or is_test_result:
        return None
    return is_random if _is_secret_parameter(name) else secret_names.test_for(name.word)


def _is_secret_parameter(name: _Name) -> bool:
    """Whether it is one of the names that mean a secret only in a URL's query."""
    if name.link["sign"] not in ("=", "%3D", "%3d"):
        return False
    if _SECRET_IN_A_QUERY.fullmatch(name.word):
        return name.text.endswith(("?", "&", "#", ";", "26", "3F"), 0, name.start)
    # In quotes, it is more likely the signature of a model's reasoning.
    is_quoted = name.text.startswith(("'", '"', "\\", "b'"), name.link.end())
    return not is_quoted and _SIGNATURE.fullmatch(name.word) is not None


def _secret_after(name: _Name, test: ValueTest) -> Place | None:
    text = name.text
    at = name.link.end()
    if name.link["tag"]:
        is_opening = text.endswith(("<", ":"), 0, name.start)
        return _if_secret(_ELEMENT_TEXT.match(text, at), test) if is_opening else None
    quoted = _QUOTED.match(text, at)
    if name.link["comma"]:
        return _after_comma(name, quoted, test) if quoted else None
    if quoted:
        # In `input("Password: ")`, the quote ends a string.
        return None if _AFTER_STRING.match(quoted["value"]) else _if_secret(quoted, test)
    block = _BLOCK.match(text, at)
    if block:
        return _if_secret(block, test)
    cookies = name.word.lower().endswith("cookie") and _COOKIES.match(text, at)
    if cookies:
        return cookies.span()
    return _bare_value(name, test)


def _if_secret(found: re.Match[str] | None, test: ValueTest) -> Place | None:
    return found.span("value") if found and test(found["value"]) else None


def _after_comma(name: _Name, quoted: re.Match[str], test: ValueTest) -> Place | None:
    """Find the value in `('name', 'value')`, or in the repr of a command's arguments."""
    if name.word.startswith("-"):
        return None if quoted["value"].startswith("-") else _if_secret(quoted, test)
    opening = name.follows(_OPENS_PAIR)
    if not (opening and _CLOSES_PAIR.match(name.text, quoted.end())):
        return None
    is_header = opening["listed"] and "-" in name.word
    return _if_secret(quoted, test if is_header else secret_names.test_for_pair(name.word) or test)


def _bare_value(name: _Name, test: ValueTest) -> Place | None:
    """Find a value without quotes, unless it is code or prose."""
    text = name.text
    start = name.link.end()
    scheme = _SCHEME.match(text, start)
    if scheme:
        start = scheme.end()
    # Only a secret is followed to its end, so that no text is read again and again.
    end = _end_of_bare(text, start, start + HEAD)
    value = text[start:end]
    if not test(value) or value.startswith(MASK) or value == name.word:
        return None
    if not is_random(value):
        is_in_shell = name.word.isupper() and name.link["sign"] == "="
        if _KEYWORD.match(value) or (_EXPRESSION.match(value) and not is_in_shell):
            return None
        word = _IDENTIFIER.match(value)
        # A sentence may begin as a scheme does: `access_token: token to send`.
        has_scheme = scheme is not None and not scheme[0].startswith(("token", "key"))
        if word and not _is_literal(name, word[0], end, has_scheme):
            return None
    return start, _end_of_bare(text, start, len(text))


def _end_of_bare(text: str, start: int, limit: int) -> int:
    within = _WITHIN_BARE.match(text, start, limit)
    found = _END_OF_BARE.search(text, within.end() if within else start, limit)
    return found.start() if found else min(limit, len(text))


def _is_literal(name: _Name, word: str, end: int, has_scheme: bool) -> bool:
    """Whether the word after a secret's name is its value, and not a variable or a sentence."""
    text = name.text
    link = name.link
    is_variable = _VARIABLE.fullmatch(word) is not None
    if link["space"]:
        # A usage line says `--password PASSWORD`, and a manual `--password or --token`.
        is_prose = word.isupper() or len(word) <= 4
        return not is_prose and _ENDS_ARGUMENT.match(text, end) is not None
    if link["sign"] == "=":
        return not (is_variable and text.startswith((",", ")", " or ", " if "), end))
    if has_scheme:
        return not is_variable
    is_code = "=" in link[0] and text.endswith("    ", 0, name.start)
    is_setting = link["entry"] or (name.follows(_STARTS_LINE) and not is_code)
    if is_setting and _ENDS_LINE.match(text, end):
        is_environment = name.word.isupper() and ":" in link[0] and word.islower()
        return is_environment or not is_variable
    return not (is_variable or word.islower() or word.istitle() or word.isupper())

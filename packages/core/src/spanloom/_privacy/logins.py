"""Find the secrets that only their place gives away: in an address, a command or SQL."""

import re
from collections.abc import Iterator

from spanloom._privacy.scan import Place, lazy_pattern, lowered, offsets_of
from spanloom._privacy.secret_values import is_filled, is_random

# JSON may escape the slashes.
_USER_IN_URL = lazy_pattern(
    r":\\?/\\?/(?P<login>[^\s/:@\"']{0,200}+(?::[^\s/\"'?#]{0,500}"
    # People also leave a password's `/`, `?` and `#` unescaped. It cannot be a port, though.
    r"|:(?=[A-Za-z]|\d++[A-Za-z])[^\s\"'@]{1,100}+)?)(?=@[\w\[{$])"
)
# Without a scheme, as in Go's `app:password@tcp(db)/shop`, the host shows that it is a login.
_HOST_OF_LOGIN = lazy_pattern(r"@(?:(?:tcp[46]?|unix)\(|/\w|[\w.-]{1,253}+:\d{2,5}\b)")
_BARE_LOGIN = lazy_pattern(
    r"(?:(?<![^\s\"'`=(,])|(?<=\\n))(?!(?:mailto|sips?|from|to|jdbc):)"
    r"(?P<login>[A-Za-z_][\w.-]{0,63}+:(?!\\?/\\?/)[^\s\"']++)\Z"
)
_LONGEST_LOGIN = 200
_ORACLE_LOGIN = lazy_pattern(r"jdbc:oracle:\w++:\w++/(?P<password>[^\s@]{1,200}+)@")
_WEBHOOK = lazy_pattern(
    r"(?:(?<=[/.])(?:web)?hooks?\.[\w.-]{1,100}+|(?<=/)(?:web)?hooks?)(?P<path>\\?/[\w@:/\\-]++)",
    re.ASCII,
)
_TELEGRAM_BOT = lazy_pattern(r"/bot\d{1,20}(?::|%3A)(?P<token>[\w-]{20,}+)", re.ASCII)
_SEGMENT = lazy_pattern(r"[\w-]{20,}+", re.ASCII)

_FLAGS_BY_PROGRAM = {
    "curl": ("-u", "--user", "-U", "--proxy-user"),
    "sshpass": ("-p",),
    "login": ("-p",),
    "mongo": ("-p",),
    "mysql": ("-p",),
    "redis-cli": ("-a",),
    "sqlcmd": ("-P",),
}
PASSWORD_FLAGS = tuple(flag for flags in _FLAGS_BY_PROGRAM.values() for flag in flags)
_PROGRAMS = {
    program + ending: program
    for program in _FLAGS_BY_PROGRAM
    for ending in ("", "sh", "dump", "admin", ".exe")
}
_COMMAND = lazy_pattern(
    r"(?P<program>[a-z.-]{4,12}+)(?: |\\?['\"],)"
    r"(?P<arguments>(?:\\\r?\n|(?!&&| \| |; )[^\n]){0,4000})"
)
_ARGUMENT = lazy_pattern(r"'([^']*)'|\"([^\"]*?)\\?\"|([^\s'\",\\][^\s'\"`\\]*)")
_FLAG = lazy_pattern(r"(?P<flag>--[\w-]+|-\w)=?")

_SQL_HINTS = ("identified ", "password ")
_SQL_PASSWORD = lazy_pattern(
    r"(?i:identified (?:with \w++ )?by (?:password )?|password (?:for \S{1,200}+ = )?)"
    r"(?:\\{0,7}(?P<quote>['\"])(?P<quoted>(?:''|[^\n]){1,500}?)\\{0,7}(?P=quote)(?!')"
    # Oracle needs no quotes.
    r"|(?<=IDENTIFIED BY )(?!RANDOM )(?P<bare>[\w$#]++))"
)
_SQL_ACCOUNT = lazy_pattern(
    r"(?i:(?:create|alter) (?:user|role|login|database)\s[^;]*|grant [^;]* to [^;]*|set )\Z"
)
_LONGEST_STATEMENT = 200


def find_in_addresses(text: str) -> list[Place]:
    """Find the logins that stand before a host, in a URL or in a driver's connection string."""
    places: list[Place] = []
    for found in _USER_IN_URL.finditer(text):
        places += _in_login(found["login"], found.start("login"))
    for host in _HOST_OF_LOGIN.finditer(text):
        bare = _BARE_LOGIN.search(text, max(host.start() - _LONGEST_LOGIN, 0), host.start())
        if bare and "://" not in bare["login"]:
            places += _in_login(bare["login"], bare.start("login"))
    if "jdbc:" in text:
        found_logins = _ORACLE_LOGIN.finditer(text)
        places += [each.span("password") for each in found_logins if is_filled(each["password"])]
    return places


def find_in_paths(text: str) -> list[Place]:
    """Find the secrets in the addresses of webhooks and bots."""
    tokens = [found.span("token") for found in _TELEGRAM_BOT.finditer(text)]
    return [*_in_webhooks(text), *tokens]


def find_in_sql(text: str) -> list[Place]:
    """Find the passwords in statements that make or change an account."""
    places: list[Place] = []
    lower = lowered(text)
    for hint in _SQL_HINTS:
        if hint in lower:
            places += _in_statements(text, offsets_of(hint, lower))
    return places


def _in_statements(text: str, offsets: Iterator[int]) -> Iterator[Place]:
    for at in offsets:
        found = _SQL_PASSWORD.match(text, at)
        # Prose has these words too: "a file is identified by 'name'".
        if found and _SQL_ACCOUNT.search(text, max(at - _LONGEST_STATEMENT, 0), at):
            group = "quoted" if found["quote"] else "bare"
            if is_filled(found[group]):
                yield found.span(group)


def _in_login(login: str, start: int) -> Iterator[Place]:
    """Yield the password of `user:password`, and the user if that is a token."""
    user, _, password = login.partition(":")
    if is_random(user):
        yield start, start + len(user)
    if is_filled(password):
        yield start + len(user) + 1, start + len(login)


def _in_webhooks(text: str) -> Iterator[Place]:
    """Yield the random parts of a webhook's address. Whoever knows them can post to it."""
    done = 0
    for at in offsets_of("hook", text):
        start = at - 3 if text.endswith("web", 0, at) else at
        found = at >= done and _WEBHOOK.match(text, start)
        if not found:
            continue
        done = found.end()
        if "http" in text[max(start - 100, 0) : start].rpartition(" ")[2]:
            segments = _SEGMENT.finditer(text, *found.span("path"))
            yield from (each.span() for each in segments if not _is_words(each[0]))


def _is_words(segment: str) -> bool:
    is_mixed = segment.isalnum() and not segment.islower()
    return not (is_mixed or is_random(segment))


def find_in_commands(text: str) -> list[Place]:
    """Find the passwords in command lines, and in the reprs of their arguments."""
    places: list[Place] = []
    for program in _FLAGS_BY_PROGRAM:
        if program in text:
            places += _in_commands_of(program, text)
    return places


def _in_commands_of(program: str, text: str) -> Iterator[Place]:
    done = 0
    for at in offsets_of(program, text):
        command = at >= done and _COMMAND.match(text, at)
        if command:
            done = command.end()
            if "-" in command["arguments"]:
                yield from _in_command(command)


def _in_command(command: re.Match[str]) -> Iterator[Place]:
    found = list(_ARGUMENT.finditer(command.string, *command.span("arguments")))
    # One group matches: the argument without its quotes.
    places = [command.span("program"), *(each.span(each.lastindex or 0) for each in found)]
    words = [command.string[start:end] for start, end in places]
    for number, (start, end) in find_in_arguments(words):
        yield places[number][0] + start, places[number][0] + end


def find_in_arguments(words: list[str]) -> Iterator[tuple[int, Place]]:
    """Yield the number of each argument that holds a password, and where in it that is."""
    program = ""
    for number, word in enumerate(words):
        program = _PROGRAMS.get(word.rpartition("/")[2], program)
        flag = _FLAG.match(word) if program else None
        if not flag or flag["flag"] not in _FLAGS_BY_PROGRAM[program]:
            continue
        if flag.end() < len(word):
            yield from _in_argument(program, words, number, flag.end())
        elif program != "mysql" and number + 1 < len(words):
            # After a bare `-p`, mysql asks for the password.
            yield from _in_argument(program, words, number + 1, 0)
        if program != "curl":
            # What follows may be another program, with a `-p` of its own.
            program = ""


def _in_argument(
    program: str, words: list[str], number: int, start: int
) -> Iterator[tuple[int, Place]]:
    value = words[number][start:]
    if program == "curl":
        yield from ((number, place) for place in _in_login(value, start))
    elif is_filled(value) and not value.startswith("-"):
        yield number, (start, start + len(value))

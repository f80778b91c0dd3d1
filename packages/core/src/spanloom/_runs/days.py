"""Time zones, their days, and times as people write them."""

import bisect
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from spanloom._schema.errors import SettingError

LOCAL = "local"

Offsets = Callable[[int], int]
"""How many seconds a zone is ahead of UTC, at a second since 1970."""

_FIXED = re.compile(r"(?:UTC)?([+-])([01]?\d|2[0-3])(?::?([0-5]\d))?")
_CHANGES = re.compile(r"(?:\d{1,10}=-?\d{1,5},)+")
_AGE = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SECONDS_A_DAY = 86_400
_LONGEST_AGE_DAYS = 36_500
_MINUTES_OR_MONTHS = "write minutes as 30m, and months as days, such as 90d"
_YEAR_2000 = 946_684_800
_YEAR_2200 = 7_258_118_400


def zone_named(name: str) -> tzinfo | None:
    """Return the time zone of this name. None is this machine's, as it is in `astimezone`."""
    if name in (LOCAL, "UTC"):
        return None if name == LOCAL else UTC
    found = _FIXED.fullmatch(name)
    if found:
        offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
        return timezone(-offset if found[1] == "-" else offset)
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise SettingError(
            f"unknown time zone {name!r}; give a name such as Europe/Oslo, or an offset: +05:30"
        ) from None


def read_moment(
    text: str, name: str, zone: tzinfo | None = None, note: Callable[[str], None] | None = None
) -> datetime:
    """Read an age or a time. A time without a zone is in `zone`, or else local.

    An age such as 3M may mean months. It is refused, unless there is a way to `note` the guess.
    """
    age = _AGE.fullmatch(text.strip().lower())
    if age and "M" in text:
        if note is None:
            raise SettingError(f"{name} {text}: {_MINUTES_OR_MONTHS}")
        note(f"{name} {text} is taken for minutes; {_MINUTES_OR_MONTHS}")
    try:
        if age:
            return datetime.now(UTC) - timedelta(seconds=float(age[1]) * _UNIT_SECONDS[age[2]])
        given = datetime.fromisoformat(text.strip())
        return given.replace(tzinfo=given.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        raise SettingError(
            f"{name} {text}: give an age such as 7d, or a date such as 2026-01-31"
        ) from None


def read_age(text: str, name: str) -> timedelta:
    """Read a length of time. Data is deleted by it, so nothing is guessed."""
    age = _AGE.fullmatch(str(text).strip().lower())
    if not age:
        raise SettingError(f"{name} {text}: give an age with its unit, such as 12h, 30d or 8w")
    if "M" in text:
        raise SettingError(f"{name} {text}: {_MINUTES_OR_MONTHS}")
    seconds = float(age[1]) * _UNIT_SECONDS[age[2]]
    if not 1 <= seconds <= _LONGEST_AGE_DAYS * _SECONDS_A_DAY:
        raise SettingError(f"{name} {text}: give an age from 1s to {_LONGEST_AGE_DAYS}d")
    return timedelta(seconds=seconds)


def _within_rules(second: int) -> int:
    """A file may hold any year. Outside these, a zone keeps its nearest offset."""
    return min(max(second, 0), _YEAR_2200)


def offsets_of(name: str) -> Offsets:
    """Also takes what `portable` gives."""
    if _CHANGES.fullmatch(name):
        starts, ahead = (list(map(int, re.findall(r"-?\d+", name)[i::2])) for i in (0, 1))
        return lambda second: ahead[max(bisect.bisect(starts, second) - 1, 0)]
    zone = zone_named(name)

    def offset(second: int) -> int:
        local = datetime.fromtimestamp(_within_rules(second), UTC).astimezone(zone)
        return int((local.utcoffset() or timedelta()).total_seconds())

    return offset


def portable(name: str) -> str:
    """The zone for another machine. The local one may have no name, so its changes are listed."""
    if name != LOCAL:
        return name
    found = utc_offsets(name, _YEAR_2000, int(time.time()) + 366 * _SECONDS_A_DAY)
    return "".join(f"{second}={ahead}," for second, ahead in found)


def day_of(moment: datetime, offsets: Offsets) -> str:
    ahead = timedelta(seconds=offsets(int(moment.timestamp())))
    try:
        return (moment.astimezone(UTC) + ahead).date().isoformat()
    except OverflowError:
        return moment.date().isoformat()


def utc_offsets(zone: str, first: int, last: int) -> list[tuple[int, int]]:
    """List a time zone's offsets from UTC, to group runs by day.

    Between two seconds since 1970: from which second on the zone is how far ahead of UTC.
    """
    offsets = offsets_of(zone)
    found = [(first, offsets(first))]
    for low in range(_within_rules(first), _within_rules(last) + 1, _SECONDS_A_DAY):
        high = low + _SECONDS_A_DAY
        _, before = found[-1]
        if offsets(high) != before:
            while high - low > 1:
                middle = (low + high) // 2
                if offsets(middle) == before:
                    low = middle
                else:
                    high = middle
            found.append((high, offsets(high)))
    return found

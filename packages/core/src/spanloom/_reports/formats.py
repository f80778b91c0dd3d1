"""Money, times, counts and recorded text, in words."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime

from spanloom._schema.span import Usage

_AS_OF = re.compile(r"as of (\d{4}-\d\d-\d\d)")
# Control characters, and those that reverse the direction of what follows.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """Spell out the characters that a terminal would act on."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def shortened(text: str, limit: int) -> str:
    """Cut text to `limit` characters, of which the last is then an ellipsis."""
    if len(text) <= limit:
        return text
    return text[: limit - 1] + "…"


def money(usd: float | None, complete: bool = True) -> str:
    """Format dollars. Small amounts keep four digits, and a partial total says that it is one."""
    if usd is None:
        return "unknown"
    decimals = 2
    if usd:
        decimals = max(2, 3 - math.floor(math.log10(abs(usd))))
    # The nudge rounds a half up, whichever side of it the float lies on.
    whole, fraction = f"{usd * (1 + 1e-12):,.{decimals}f}".split(".")
    amount = f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"
    return amount if complete else f"at least {amount}"


def figure(value: float, digits: int = 3) -> str:
    """Format a score to some significant digits. A large one stays whole, with no exponent."""
    if not value:
        return "0"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    written = f"{value:,.{decimals}f}"
    return written.rstrip("0").rstrip(".") if decimals else written


def duration(ms: float | None) -> str:
    """Format milliseconds in the unit that suits them. None gives an empty text."""
    if ms is None:
        return ""
    if ms < 10:
        return f"{ms:.1f} ms"
    if ms < 999.5:
        return f"{ms:.0f} ms"
    if ms < 59_995:
        return f"{ms / 1000:.2f} s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    if minutes < 60:
        return f"{minutes} min {seconds} s"
    return f"{minutes // 60} h {minutes % 60} min"


def tokens(usage: Usage | None) -> str:
    if usage is None:
        return "unknown"
    return f"{usage.input_tokens:,} in, {usage.output_tokens:,} out"


def counted(count: int, noun: str) -> str:
    """Put a number before its noun, as in "1 run" and "2 runs"."""
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def price_note(sources: Iterable[str], today: date | None = None) -> str:
    """Say where the prices came from and how old they are. Empty if no call was priced."""
    today = today or datetime.now(UTC).date()
    named = set(sources)
    notes = []
    for source in sorted(named):
        # A source with a caveat speaks for the same source without one.
        if not any(other.startswith(f"{source}, ") for other in named):
            notes.append(_with_age(source, today))
    if not notes:
        return ""
    return f"Prices: {'; '.join(notes)}"


def _with_age(source: str, today: date) -> str:
    found = _AS_OF.search(source)
    if not found:
        return source
    try:
        days = (today - date.fromisoformat(found[1])).days
    except ValueError:
        return source
    if days < 0:
        return source
    return _AS_OF.sub(rf"\g<0> ({counted(days, 'day')} old)", source)

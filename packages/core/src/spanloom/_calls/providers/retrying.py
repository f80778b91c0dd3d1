"""How long a server asks its client to wait."""

import email.utils
import time
from collections.abc import Mapping


def retry_after(headers: Mapping[str, str], longest: float) -> float:
    """Read the seconds that a reply's `retry-after` header asks for, from 0 up to `longest`."""
    asked = headers.get("retry-after", "").strip()
    if asked.isdecimal():
        return min(float(asked), longest)
    try:
        moment = email.utils.parsedate_tz(asked)
        seconds = email.utils.mktime_tz(moment) - time.time() if moment else 0
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), longest)

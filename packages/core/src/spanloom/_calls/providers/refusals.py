"""Requests that a provider turned down: whether they were billed, and when to try again."""

import email.utils
import time
from collections.abc import Mapping

# After a timeout or a gateway's failure, the model may still have done the work.
_UNKNOWN_FATE = frozenset({408, 499, 502, 504, 524})
# As httpx, aiohttp, botocore, urllib3 and sockets name them.
_NO_CONNECTION = frozenset(
    {
        *("ConnectError", "ConnectTimeout", "PoolTimeout", "UnsupportedProtocol"),
        *("ClientConnectorError", "ConnectionTimeoutError"),
        *("EndpointConnectionError", "ConnectTimeoutError"),
        *("NewConnectionError", "ConnectionRefusedError", "gaierror"),
    }
)


def is_refusal(status: int) -> bool:
    """Whether an HTTP status means that the provider did no work."""
    return 300 <= status < 600 and status not in _UNKNOWN_FATE


def was_refused(error: BaseException | None) -> bool:
    """Tell whether a client's exception, or its cause, means that the provider billed nothing.

    That is so if it carries an HTTP status that means no.
    """
    for each in (error, error and error.__cause__):
        response = getattr(each, "response", None)
        from_boto = isinstance(response, dict) and response.get("ResponseMetadata", {})
        for status in (
            getattr(each, "status_code", None),
            getattr(each, "code", None),
            from_boto and from_boto.get("HTTPStatusCode"),
        ):
            if type(status) is int and 400 <= status < 600:
                return is_refusal(status)
    return False


def why_free(error: BaseException) -> str | None:
    """Return why a call that `error` ended before any reply cost nothing, if that is known."""
    if was_refused(error):
        return "refused"
    return "not sent" if _was_not_sent(error) else None


def _was_not_sent(error: object) -> bool:
    if any(cls.__name__ in _NO_CONNECTION for cls in type(error).__mro__):
        return True
    # requests wraps the error of urllib3, and both that and urllib keep the cause in `reason`.
    wrapped = error.args[0] if isinstance(error, OSError) and error.args else error
    reason = getattr(error, "reason", None) or getattr(wrapped, "reason", None)
    return any(cls.__name__ in _NO_CONNECTION for cls in type(reason).__mro__)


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

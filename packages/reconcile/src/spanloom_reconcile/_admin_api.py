"""Fetch a month's reports with an admin key."""

import os
import time
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import httpx
import msgspec

from spanloom import SettingError
from spanloom.adapter import retry_after
from spanloom_reconcile._charges import Report
from spanloom_reconcile._reports import Page, read_pages

_PAUSES = (0.5, 1, 2, 4, 8)
_LONGEST_PAUSE = 60
_PASSING_FAILURES = (408, 409, 429)
_MOST_PAGES = 100


class _Api(NamedTuple):
    """A provider's address, and for each report its path and how to group it."""

    address: str
    costs: tuple[str, dict[str, list[str]]]
    usage: tuple[str, dict[str, list[str]]]


_APIS = {
    "openai": _Api(
        "https://api.openai.com/v1",
        ("organization/costs", {"group_by": ["line_item"]}),
        ("organization/usage/completions", {"group_by": ["model", "batch", "service_tier"]}),
    ),
    "anthropic": _Api(
        "https://api.anthropic.com",
        ("v1/organizations/cost_report", {"group_by[]": ["description"]}),
        (
            "v1/organizations/usage_report/messages",
            {"group_by[]": ["model", "service_tier", "context_window"]},
        ),
    ),
}


def _address_of(provider: str) -> httpx.URL:
    """Find a provider's API where its own client would."""
    variable = f"{provider.upper()}_BASE_URL"
    try:
        return httpx.URL(os.environ.get(variable) or _APIS[provider].address)
    except httpx.InvalidURL:
        raise SettingError(f"{variable} is not a URL") from None


def fetch(provider: str, month: str) -> list[Report]:
    """Fetch the costs and the usage of a month, such as 2026-11, up to the last whole day."""
    start, end = _days_of(month)
    variable = f"{provider.upper()}_ADMIN_KEY"
    key = os.environ.get(variable, "").strip()
    if not key or not key.isascii() or not key.isprintable():
        raise SettingError(f"set {variable} to an admin key, or give exported files")
    query: dict[str, Any] = {"bucket_width": "1d", "limit": 31}
    if provider == "openai":
        headers = {"Authorization": f"Bearer {key}"}
        query["start_time"] = int(start.timestamp())
        query["end_time"] = int(end.timestamp())
    else:
        headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
        query["starting_at"] = f"{start:%Y-%m-%dT%H:%M:%SZ}"
        query["ending_at"] = f"{end:%Y-%m-%dT%H:%M:%SZ}"

    api = _APIS[provider]
    reports = []
    with httpx.Client(base_url=_address_of(provider), headers=headers, timeout=60) as client:
        for (path, groups), has_dollars in (api.costs, True), (api.usage, False):
            source = f"{client.base_url.host}'s {path}"
            try:
                pages = _pages(client, path, query | groups)
            except (httpx.HTTPError, msgspec.DecodeError, SettingError) as error:
                raise SettingError(f"{source}: {error}".replace(key, variable)) from None
            report = Report(
                source=source, provider=provider, has_dollars=has_dollars, start=start, end=end
            )
            if any(page.data for page in pages):
                report.charges = read_pages(source, pages).charges
            reports.append(report)
    return reports


def _days_of(month: str) -> tuple[datetime, datetime]:
    """Return the start and the end of a month's whole days so far."""
    try:
        start = datetime.strptime(month, "%Y-%m").replace(tzinfo=UTC)
    except ValueError:
        raise SettingError(f"--month {month}: give a year and a month, such as 2026-11") from None
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if start >= today:
        raise SettingError(f"--month {month}: none of its days has ended yet")
    next_month = (start + timedelta(days=31)).replace(day=1)
    return start, min(next_month, today)


def _pages(client: httpx.Client, path: str, query: dict[str, Any]) -> list[Page]:
    pages = []
    for _ in range(_MOST_PAGES):
        page = msgspec.json.decode(_get(client, path, query), type=Page)
        pages.append(page)
        if not page.has_more:
            return pages
        if page.next_page in (None, query.get("page")):
            raise SettingError("a page says that there are more, but names no next one")
        query = query | {"page": page.next_page}
    raise SettingError(f"a month has more than {_MOST_PAGES} pages")


def _get(client: httpx.Client, path: str, query: dict[str, Any]) -> bytes:
    """Ask until the answer comes, or a failure that waiting does not mend."""
    for pause in _PAUSES:
        try:
            reply = client.get(path, params=query)
        except (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError):
            time.sleep(pause)
            continue
        if not reply.is_server_error and reply.status_code not in _PASSING_FAILURES:
            break
        time.sleep(max(pause, retry_after(reply.headers, _LONGEST_PAUSE)))
    else:
        reply = client.get(path, params=query)
    if reply.status_code in (401, 403):
        # The reply may quote the key.
        raise SettingError(f"the key was refused ({reply.status_code}); it must be an admin key")
    if not reply.is_success:
        raise SettingError(f"the answer was {reply.status_code}: {reply.text}")
    return reply.content

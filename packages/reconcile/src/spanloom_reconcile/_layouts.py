"""What a row means in each of the providers' reports, whether of an API page or of a CSV file."""

import contextlib
import math
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from spanloom_reconcile._charges import (
    FILE_SEARCH,
    STANDARD_TIERS,
    WEB_SEARCH,
    Charge,
    rates_in_force,
)

# As in "gpt-5, input", "batch api | gpt-5, cached input" and "gpt-realtime audio, output".
_LINE_ITEM = re.compile(r"(?:(?P<tier>[^|]*)\|\s*)?(?P<model>[^\s,]+)(?P<rest>.*)", re.S)
_TOKENS_IN_UNIT = {"tokens": 1, "1000_tokens": 1000}
# For each kind of token, its field in Anthropic's API and its column in Anthropic's export.
_ANTHROPIC_COUNTS = {
    "input": ("uncached_input_tokens", "usage_input_tokens_no_cache"),
    "output": ("output_tokens", "usage_output_tokens"),
    "cache_read": ("cache_read_input_tokens", "usage_input_tokens_cache_read"),
    "cache_write": ("ephemeral_5m_input_tokens", "usage_input_tokens_cache_write_5m"),
    "cache_write_1h": ("ephemeral_1h_input_tokens", "usage_input_tokens_cache_write_1h"),
}


class ReportRow:
    """The fields of one row. A value that cannot be read raises ValueError, with its name."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields

    def text(self, *names: str) -> str | None:
        """Return the first of these fields that has a value."""
        for name in names:
            value = self.fields.get(name)
            if value is not None and str(value).strip() not in ("", "--"):
                return str(value).strip()
        return None

    def number(self, *names: str) -> float | None:
        text = self.text(*names)
        if text is None:
            return None
        with contextlib.suppress(ValueError):
            if math.isfinite(float(text)):
                return float(text)
        name = next(filter(self.text, names))
        raise ValueError(f"{name} is {text!r}; write a plain number, such as 1234.5")

    def count(self, *names: str) -> float:
        return self.number(*names) or 0

    def time(self, name: str) -> datetime:
        text = self.text(name) or ""
        is_in_seconds = name.endswith("_time")
        try:
            if is_in_seconds:
                return datetime.fromtimestamp(int(text.removesuffix(".0")), UTC)
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
        except (ValueError, OverflowError, OSError):
            wanted = "Unix seconds" if is_in_seconds else "a date such as 2026-01-31"
            raise ValueError(f"{name} is {text!r}; write {wanted}") from None

    def period(self) -> tuple[datetime, datetime]:
        """Return the row's start and end, which lie in one UTC day."""
        if "usage_date_utc" in self.fields:
            start = self.time("usage_date_utc")
            return start, _next_midnight(start)
        is_openai = "start_time" in self.fields
        start = self.time("start_time" if is_openai else "starting_at")
        end = self.time("end_time" if is_openai else "ending_at")
        if end > _next_midnight(start):
            raise ValueError(f"a row runs from {start} to {end}; export one for each UTC day")
        return start, end

    def check_currency(self) -> None:
        currency = self.text("currency", "amount_currency") or "usd"
        if currency.lower() != "usd":
            raise ValueError(f"the currency is {currency}, and only USD can be compared")


def _next_midnight(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)


def _token_kind(words: str) -> str | None:
    """Tell the kind from words such as "cached input", "input_no_cache" or "output_tokens"."""
    words = re.sub("uncached|no_cache", "", words.lower())
    if "write" in words or "creation" in words:
        return "cache_write_1h" if "1h" in words else "cache_write"
    if "cache" in words:
        return "cache_read"
    return next((kind for kind in ("input", "output") if kind in words), None)


def _other_charge(name: str, at: datetime, usd: float) -> Charge:
    name = name.lower().replace("_", " ")
    name = next((fee for fee in (WEB_SEARCH, FILE_SEARCH) if fee in name), name)
    return Charge(at=at, name=name, is_model=False, usd=usd)


def _openai_cost(row: ReportRow, at: datetime) -> Charge | None:
    usd = row.number("value", "amount_value")
    if usd is None:
        return None
    row.check_currency()
    item = row.text("line_item")
    if item is None:
        return Charge(at=at, name=None, usd=usd)
    parts = _LINE_ITEM.fullmatch(item.lower())
    if parts is None or re.search(r"(?:web|file)[ _]search|training|scale tier", item.lower()):
        return _other_charge(item, at, usd)
    model = row.text("model") or parts["model"]
    kind = _token_kind(row.text("token_type") or parts["rest"])
    unit = _TOKENS_IN_UNIT.get(row.text("quantity_unit") or "")
    if not (kind or rates_in_force("openai", model)):
        return _other_charge(item, at, usd)
    if "embedding" in model:
        kind = "input"
    quantity = row.number("quantity")
    tokens = None
    if kind and unit and quantity is not None:
        tokens = {kind: quantity * unit}
    has_own_rates = parts["tier"] or re.search("audio|image|long|batch|12h", parts["rest"])
    return Charge(
        at=at, name=model, usd=usd, kind=kind, tokens=tokens, is_standard=not has_own_rates
    )


def _openai_usage(row: ReportRow, at: datetime) -> Charge | None:
    total = row.number("input_tokens")
    if total is None:
        return None
    read = row.count("input_cached_tokens")
    written = row.count("input_cache_write_tokens")
    # Unlike Anthropic's, this input includes what the cache read and wrote.
    tokens = {
        "input": total - read - written,
        "cache_read": read,
        "cache_write": written,
        "output": row.count("output_tokens"),
    }
    is_batch = (row.text("batch") or "").lower() == "true"
    audio = row.count("input_audio_tokens") + row.count("output_audio_tokens")
    return Charge(
        at=at,
        name=row.text("model"),
        tokens=tokens,
        requests=row.number("num_model_requests"),
        is_standard=row.text("service_tier") in STANDARD_TIERS and not is_batch and not audio,
    )


def _is_standard_at_anthropic(row: ReportRow) -> bool:
    words = map(row.text, ("service_tier", "usage_type", "speed", "inference_geo"))
    if {"batch", "flex", "fast", "us"}.intersection(words):
        return False
    return not (row.text("context_window") or "").startswith(("200k", ">"))


def _anthropic_cost(row: ReportRow, at: datetime) -> Charge | None:
    usd = row.number("cost_usd", "amount")
    if usd is None:
        return None
    row.check_currency()
    list_usd = row.number("list_price_usd", "list_amount")
    if "amount" in row.fields:
        # The API counts in cents, and the export in dollars.
        usd /= 100
        list_usd = list_usd and list_usd / 100
    cost_type = row.text("cost_type")
    if cost_type not in (None, "token", "tokens"):
        return _other_charge(cost_type, at, usd)
    return Charge(
        at=at,
        name=row.text("model"),
        usd=usd,
        list_usd=list_usd,
        kind=_token_kind(row.text("token_type") or ""),
        is_standard=_is_standard_at_anthropic(row),
    )


def _anthropic_usage(row: ReportRow, at: datetime) -> Charge | None:
    if "priority" in (row.text("service_tier"), row.text("usage_type")):
        # The cost report leaves this tier out.
        return None
    return Charge(
        at=at,
        name=row.text("model", "model_version"),
        tokens={kind: row.count(*names) for kind, names in _ANTHROPIC_COUNTS.items()},
        requests=row.number("requests"),
        is_standard=_is_standard_at_anthropic(row),
    )


class Layout(NamedTuple):
    """One kind of report, and how to read its rows."""

    provider: str
    has_dollars: bool
    read: Callable[[ReportRow, datetime], Charge | None]
    """Returns None for a row with nothing to compare, as on a quiet day."""
    rounding: float = 0


LAYOUTS = {
    ("start_time", "value"): Layout("openai", True, _openai_cost),
    ("start_time", "amount_value"): Layout("openai", True, _openai_cost),
    ("start_time", "input_tokens"): Layout("openai", False, _openai_usage),
    ("starting_at", "amount"): Layout("anthropic", True, _anthropic_cost),
    ("starting_at", "uncached_input_tokens"): Layout("anthropic", False, _anthropic_usage),
    ("usage_date_utc", "cost_usd"): Layout("anthropic", True, _anthropic_cost, rounding=0.005),
    ("usage_date_utc", "usage_input_tokens_no_cache"): Layout("anthropic", False, _anthropic_usage),
}
"""Each layout, by the fields that tell it from the others."""

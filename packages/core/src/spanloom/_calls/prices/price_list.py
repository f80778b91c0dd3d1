"""The rates in force, for people to read."""

import difflib
from datetime import UTC, datetime

from genai_prices import types
from msgspec import Struct

from spanloom._calls.prices import catalog, overrides, project_file
from spanloom._calls.prices.rates import base_rate, find_rates
from spanloom._schema.errors import SettingError
from spanloom._schema.span import Billing

_RATES = {
    "input_per_1m": "input_mtok",
    "output_per_1m": "output_mtok",
    "cache_read_per_1m": "cache_read_mtok",
    "cache_write_per_1m": "cache_write_mtok",
    "cache_write_1h_per_1m": "cache_write_1h_mtok",
    "web_search_per_1k": "web_searches_kcount",
}


class Listing(Struct, frozen=True):
    model: str
    provider: str | None
    source: str
    input_per_1m: float | None
    output_per_1m: float | None
    cache_read_per_1m: float | None
    cache_write_per_1m: float | None
    cache_write_1h_per_1m: float | None
    web_search_per_1k: float | None
    notes: list[str]


def _listing(
    model: str, provider: str | None, source: str, prices: types.ModelPrice, notes: list[str]
) -> Listing:
    for side in "input", "output":
        rate = getattr(prices, f"{side}_mtok")
        if isinstance(rate, types.TieredPrices):
            notes += [f"{side} ${t.price} past {t.start:,} input tokens" for t in rate.tiers]
    rates = {}
    for field, key in _RATES.items():
        rate = base_rate(getattr(prices, key))
        rates[field] = None if rate is None else float(rate)
    return Listing(model=model, provider=provider, source=source, notes=notes, **rates)


def _tiers(model: types.ModelInfo, now: datetime) -> list[str]:
    notes = {}
    for variant in model.price_variants or ():
        prices = model.get_prices(now, variant.when)
        name = " ".join(map(str, variant.when.values()))
        if prices.input_mtok is not None and prices.output_mtok is not None:
            input_rate = base_rate(prices.input_mtok)
            output_rate = base_rate(prices.output_mtok)
            notes[name] = f"{name}: ${input_rate} in, ${output_rate} out"
    return list(notes.values())


def listing_of(name: str) -> Listing | None:
    """Return the rates in force for one model, or None if it has none."""
    now = datetime.now(UTC)
    rates = find_rates(name, Billing(), now, overrides.registered)
    if rates is None:
        return None
    notes = []
    if rates.model.lower() != name.lower():
        notes.append(f"priced as {rates.model}")
    entry = None
    if rates.source == catalog.source():
        entry = catalog.find(name, None) or catalog.find(rates.model, None)
    if entry is None:
        return _listing(name, None, rates.source, rates.prices, notes)
    provider, model = entry
    return _listing(name, provider.id, rates.source, rates.prices, notes + _tiers(model, now))


def _near(model: str) -> str:
    """Suggest the known names that are near to a model's."""
    names = sorted({each.id for _, each in catalog.entries()})
    typed = model.lower()
    near = [name for name in names if name.startswith(typed)][-3:]
    near = near or difflib.get_close_matches(typed, names, cutoff=0.75)
    return f" (did you mean {', '.join(near)}? `spanloom prices` lists all)" if near else ""


def listings(model: str | None) -> list[Listing]:
    """List one model, or else the user's own entries and then the whole catalog."""
    own = project_file.read()
    if model is not None:
        found = listing_of(model)
        if found is None:
            raise SettingError(
                f"no price is known for {model}{_near(model)}; add "
                f'[tool.spanloom.prices."{model}"] with input_per_1m and output_per_1m to '
                "pyproject.toml"
            )
        return [found]
    now = datetime.now(UTC)
    return [
        *filter(None, map(listing_of, [*own.prices, *own.aliases])),
        *(
            _listing(each.id, provider.id, catalog.source(), each.get_prices(now), [])
            for provider, each in catalog.entries()
            if each.id.lower() not in own.prices
        ),
    ]

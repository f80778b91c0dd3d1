"""Which rates apply to a model: the user's own, else the catalog's."""

from datetime import datetime
from decimal import Decimal

from genai_prices import types
from msgspec import Struct

from spanloom._prices import catalog, project_file
from spanloom._prices.names import spellings
from spanloom._prices.overrides import IN_CODE, ModelPrice, Overrides
from spanloom._schema.span import Billing

_STANDARD_TIERS = frozenset({"default", "standard", "auto", "on_demand", "standard_only"})
_TIER_SETTINGS = ("service_tier", "speed", "processing")


class Rates(Struct, frozen=True):
    model: str
    source: str
    prices: types.ModelPrice
    unknown_tier: str | None = None


def find_rates(model: str, billing: Billing, at: datetime, in_code: Overrides) -> Rates | None:
    in_file = project_file.in_force()
    aliases = in_file.aliases | in_code.aliases if in_file.aliases else in_code.aliases
    name = _aliased(model, aliases)
    entry = catalog.find(name, billing.provider)
    requested = billing.requested_model
    if entry is None and requested and (alias := _aliased(requested, aliases)) != requested:
        name, entry = alias, catalog.find(alias, billing.provider)

    if in_code.prices or in_file.prices:
        names = [*spellings(model), *spellings(name)]
        # A deployment's own rates apply whatever it serves; those of a real model do not.
        if requested and catalog.find(requested, billing.provider) is None:
            names += spellings(requested)
        if entry:
            names.append(entry[1].id.lower())
        for each in names:
            for source, table in (IN_CODE, in_code), (project_file.FILE_NAME, in_file):
                if each in table.prices:
                    known = entry[1].get_prices(at) if entry else types.ModelPrice()
                    return Rates(each, source, _complete(table.prices[each], known))
    return _catalog_rates(entry[1], billing.service_tier, at) if entry else None


def _aliased(name: str, aliases: dict[str, str]) -> str:
    if not aliases:
        return name
    return next((aliases[each] for each in spellings(name) if each in aliases), name)


def _catalog_rates(model: types.ModelInfo, tier: str | None, at: datetime) -> Rates:
    if tier is None or tier in _STANDARD_TIERS:
        return Rates(model.id, catalog.source(), model.get_prices(at))
    for variant in model.price_variants or ():
        for setting in _TIER_SETTINGS:
            if variant.when == {setting: tier} and (
                variant.constraint is None or variant.constraint.active(at)
            ):
                return Rates(model.id, catalog.source(), model.get_prices(at, variant.when))
    return Rates(model.id, catalog.source(), model.get_prices(at), unknown_tier=tier)


def base_rate(rate: Decimal | types.TieredPrices | None) -> Decimal | None:
    return rate.base if isinstance(rate, types.TieredPrices) else rate


def _complete(price: ModelPrice, known: types.ModelPrice) -> types.ModelPrice:
    input_rate = Decimal(str(price.input_per_1m))
    known_input = base_rate(known.input_mtok)

    def cache_rate(given: float | None, key: str, default: Decimal) -> Decimal:
        if given is not None:
            return Decimal(str(given))
        known_rate = base_rate(getattr(known, key))
        if known_input and known_rate is not None:
            return input_rate * known_rate / known_input
        return default

    write = cache_rate(price.cache_write_per_1m, "cache_write_mtok", input_rate * Decimal("1.25"))
    search = price.web_search_per_1k
    return types.ModelPrice(
        input_mtok=input_rate,
        output_mtok=Decimal(str(price.output_per_1m)),
        cache_read_mtok=cache_rate(price.cache_read_per_1m, "cache_read_mtok", input_rate / 10),
        cache_write_mtok=write,
        cache_write_1h_mtok=cache_rate(price.cache_write_1h_per_1m, "cache_write_1h_mtok", write),
        web_searches_kcount=known.web_searches_kcount if search is None else Decimal(str(search)),
    )

"""Which rates apply to a model: the user's own, else the catalog's."""

import functools
import re
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from genai_prices import types
from msgspec import Struct, structs

from spanloom._calls.prices import catalog, deepseek, project_file
from spanloom._calls.prices.names import is_self_hosted, spellings
from spanloom._calls.prices.overrides import IN_CODE, ModelPrice, Overrides
from spanloom._calls.prices.units import surcharge
from spanloom._schema.span import Billing

ASSUMED = ", where the vendor's list price is assumed"
_STANDARD_TIERS = frozenset({"default", "standard", "auto", "on_demand", "standard_only"})
_NOT_TEXT = re.compile("audio|image|video|searches")
_TIER_SETTINGS = ("service_tier", "speed", "processing")
_VARYING_FEE = "the reply does not say what Perplexity's fee for the request was"


class Rates(Struct, frozen=True):
    model: str
    source: str
    prices: types.ModelPrice
    unknown_tier: str | None = None
    factor: Decimal | None = Decimal(1)
    """On the tokens, for a region or a batch. None if it is not known."""
    gap: str | None = None
    """What these rates leave out of every call."""


class _Where(NamedTuple):
    """The fields of a `Billing` that decide the rates."""

    provider: str | None
    host: str | None
    requested_model: str | None
    service_tier: str | None
    region: str | None


def find_rates(model: str, billing: Billing, at: datetime, in_code: Overrides) -> Rates | None:
    """Return the rates of a model for one call, or None if it has none."""
    where = _Where(
        billing.provider,
        billing.host,
        billing.requested_model,
        billing.service_tier,
        billing.region,
    )
    # Rates change on the minute at the finest.
    minute = at.replace(second=0, microsecond=0)
    return _find_rates(model, where, minute, in_code, project_file.in_force())


@functools.lru_cache(maxsize=256)
def _find_rates(
    model: str, served: _Where, at: datetime, in_code: Overrides, in_file: Overrides
) -> Rates | None:
    billing = Billing(**served._asdict())
    name, entry = _find_entry(model, billing, in_file.aliases | in_code.aliases)
    if in_code.prices or in_file.prices:
        for spelling in _own_names(model, name, entry, billing):
            for source, table in (IN_CODE, in_code), (project_file.FILE_NAME, in_file):
                if spelling not in table.prices:
                    continue
                known = entry[1].get_prices(at) if entry else types.ModelPrice()
                own = Rates(spelling, source, _complete(table.prices[spelling], known))
                return _for_a_batch(own, entry, at) if billing.service_tier == "batch" else own
    if entry is None:
        return None
    return _listed_rates(entry, billing, at, is_aliased=name != model)


def _find_entry(
    model: str, billing: Billing, aliases: dict[str, str]
) -> tuple[str, catalog.Entry | None]:
    """Return the name by which a model is priced, and its entry in the catalog if it has one."""
    name = _aliased(model, aliases)
    entry = catalog.find(name, billing.provider, billing.host)
    if entry is None and billing.requested_model:
        alias = _aliased(billing.requested_model, aliases)
        if alias != billing.requested_model:
            name = alias
            entry = catalog.find(name, billing.provider, billing.host)
    # An alias is the user's word on whose price applies, wherever the model runs.
    if name != model:
        return name, entry or catalog.find(name, None)
    if catalog.provider_at(billing.host) is None and is_self_hosted(model, billing):
        return name, None
    return name, entry


def _own_names(model: str, name: str, entry: catalog.Entry | None, billing: Billing) -> list[str]:
    """List the names under which the user may have given rates, the most exact first."""
    names = [*spellings(model), *spellings(name)]
    requested = billing.requested_model
    # A deployment's own rates apply whatever it serves; those of a real model do not.
    if requested and catalog.find(requested, billing.provider, billing.host) is None:
        names += spellings(requested)
    if entry:
        names.append(entry[1].id.lower())
    return names


def _listed_rates(entry: catalog.Entry, billing: Billing, at: datetime, is_aliased: bool) -> Rates:
    provider, model = entry
    at, gap = deepseek.priced_at(entry, at)
    prices, unknown_tier = _in_tier(model, billing.service_tier, at)
    if provider.id == "perplexity" and prices.requests_kcount:
        # The fee depends on how much was searched, and the data has only the highest.
        prices = types.ModelPrice(**(vars(prices) | {"requests_kcount": None}))
        gap = _VARYING_FEE
    source = catalog.source()
    if billing.host and not is_aliased and catalog.provider_at(billing.host) is None:
        source += ASSUMED
    factor = surcharge(model.id, provider.id, billing)
    return Rates(model.id, source, prices, unknown_tier, factor, gap)


def _for_a_batch(own: Rates, entry: catalog.Entry | None, at: datetime) -> Rates:
    """Give the user's rates the discount that the model's listed rates have in a batch."""
    if entry is not None:
        prices, unknown_tier = _in_tier(entry[1], "batch", at)
        in_batch = base_rate(prices.input_mtok)
        usual = base_rate(entry[1].get_prices(at).input_mtok)
        if in_batch and usual and not unknown_tier:
            return structs.replace(own, factor=in_batch / usual)
    return structs.replace(own, unknown_tier="batch")


def _aliased(name: str, aliases: dict[str, str]) -> str:
    if not aliases:
        return name
    return next((aliases[each] for each in spellings(name) if each in aliases), name)


def _in_tier(
    model: types.ModelInfo, tier: str | None, at: datetime
) -> tuple[types.ModelPrice, str | None]:
    """Return a tier's rates and None, or else the standard rates and the tier's name."""
    if tier is None or tier in _STANDARD_TIERS:
        return model.get_prices(at), None
    for variant in model.price_variants or ():
        for setting in _TIER_SETTINGS:
            if variant.when == {setting: tier} and (
                variant.constraint is None or variant.constraint.active(at)
            ):
                return model.get_prices(at, variant.when), None
    return model.get_prices(at), tier


def base_rate(rate: Decimal | types.TieredPrices | None) -> Decimal | None:
    return rate.base if isinstance(rate, types.TieredPrices) else rate


def _complete(price: ModelPrice, known: types.ModelPrice) -> types.ModelPrice:
    """Fill in the rates that the user has left out, from those of the known model."""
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
    rates = {key: rate for key, rate in vars(known).items() if rate and _NOT_TEXT.search(key)} | {
        "input_mtok": input_rate,
        "output_mtok": Decimal(str(price.output_per_1m)),
        "cache_read_mtok": cache_rate(price.cache_read_per_1m, "cache_read_mtok", input_rate / 10),
        "cache_write_mtok": write,
        "cache_write_1h_mtok": cache_rate(
            price.cache_write_1h_per_1m, "cache_write_1h_mtok", write
        ),
    }
    for key, given in (
        ("web_searches_kcount", price.web_search_per_1k),
        ("input_audio_mtok", price.audio_input_per_1m),
        ("output_audio_mtok", price.audio_output_per_1m),
        ("output_image_mtok", price.image_output_per_1m),
    ):
        if given is not None:
            rates[key] = Decimal(str(given))
    # genai-prices wants a rate for each way in which a priced modality can be cached.
    for modality in "audio", "image", "video":
        if f"input_{modality}_mtok" not in rates:
            continue
        for use in "read", "write", "write_1h":
            rates.setdefault(f"cache_{modality}_{use}_mtok", rates[f"cache_{use}_mtok"])
    return types.ModelPrice(**rates)

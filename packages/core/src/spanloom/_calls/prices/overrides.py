"""The user's own rates and aliases, given in code."""

import math

from msgspec import Struct, structs

from spanloom._schema.errors import SettingError

IN_CODE = "rates given in code"


class ModelPrice(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens, and per thousand web searches.

    An omitted cache rate keeps the known model's ratio to the input rate. Without one, reads
    cost 0.1 times the input rate and writes 1.25 times. Other omitted rates are the known model's.
    """

    input_per_1m: float
    output_per_1m: float
    cache_read_per_1m: float | None = None
    cache_write_per_1m: float | None = None
    cache_write_1h_per_1m: float | None = None
    web_search_per_1k: float | None = None
    audio_input_per_1m: float | None = None
    audio_output_per_1m: float | None = None
    image_output_per_1m: float | None = None

    def __post_init__(self) -> None:
        for name, rate in structs.asdict(self).items():
            if rate is None and not name.startswith(("input", "output")):
                continue
            try:
                valid = not isinstance(rate, bool) and math.isfinite(rate) and rate >= 0
            except TypeError:
                valid = False
            if not valid:
                raise SettingError(f"{name} must be a number of dollars, 0 or more, not {rate!r}")


class Overrides(Struct, frozen=True, eq=False):
    """Never changed, so a call is priced by the overrides in force when it ended."""

    prices: dict[str, ModelPrice] = {}
    aliases: dict[str, str] = {}


registered = Overrides()


def _key(name: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise SettingError(f"a model's name must be a non-empty string, not {name!r}")
    return name.strip().lower()


def register_price(model: str, price: ModelPrice) -> None:
    """Price `model`, and its dated and gateway-prefixed names, at these rates from now on."""
    global registered
    if not isinstance(price, ModelPrice):
        raise SettingError(f"price must be a spanloom.ModelPrice, not {type(price).__name__}")
    registered = Overrides({**registered.prices, _key(model): price}, registered.aliases)


def register_alias(name: str, model: str) -> None:
    """Price calls to `name`, such as an Azure deployment, as calls to `model`."""
    global registered
    registered = Overrides(registered.prices, {**registered.aliases, _key(name): _key(model)})

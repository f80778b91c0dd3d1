"""The user's own rates and aliases, from `[tool.spanloom]` in the nearest pyproject.toml."""

import functools
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from spanloom._calls.prices.overrides import ModelPrice, Overrides
from spanloom._safety.guard import warn_once
from spanloom._schema.errors import SettingError

FILE_NAME = "pyproject.toml"


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    prices: dict[str, dict[str, Any]] = {}
    aliases: dict[str, str] = {}
    alerts: Any = None
    """spanloom-alerts reads and checks these."""


def read() -> Overrides:
    """Read the nearest file that has the table, so a monorepo can keep its rates at the top."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        path = folder / FILE_NAME
        found = _read(path) if path.is_file() else None
        if found is not None:
            return found
    return Overrides()


def _read(path: Path) -> Overrides | None:
    place = ""
    try:
        tools = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {})
        if "spanloom" not in tools:
            return None
        place = " [tool.spanloom]:"
        table = msgspec.convert(tools["spanloom"], _Table)
        if table.alerts is not None and not table.prices and not table.aliases:
            return None
        prices = {}
        for model, rates in table.prices.items():
            place = f' [tool.spanloom.prices."{model}"]:'
            if any(isinstance(rate, dict) for rate in rates.values()):
                raise ValueError("put quotes around a model name that has a dot")
            prices[model.strip().lower()] = msgspec.convert(rates, ModelPrice)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise SettingError(f"{path}:{place} {error}") from None
    return Overrides(prices, {k.strip().lower(): v.strip() for k, v in table.aliases.items()})


@functools.cache
def in_force() -> Overrides:
    """Read once. A running app gets a warning about a bad file, where a command gets an error."""
    try:
        return read()
    except (SettingError, OSError) as error:
        warn_once(f"{error}. The prices and aliases in that file are not in force.")
        return Overrides()

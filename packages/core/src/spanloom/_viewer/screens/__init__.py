"""The screens of the live viewer, each by its name."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from spanloom._plugins.registry import extensions
from spanloom._plugins.specs import Screen
from spanloom._queries.search import check_query
from spanloom._schema.errors import SettingError
from spanloom._schema.queries import RunQuery
from spanloom._schema.sinks import Store
from spanloom._viewer.screens import lists, overview, review
from spanloom._viewer.screens.options import Options


def _plugin_screens() -> dict[str, Screen]:
    return {screen.name: screen for screen in extensions("viewer")}


def _offered(store: Store, query: RunQuery, options: Options) -> list[str]:
    """Name the screens that the installed plug-ins bring."""
    return sorted(_plugin_screens())


SCREENS: dict[str, tuple[Callable[[Store, RunQuery, Any], object], type[msgspec.Struct]]] = {
    "choices": (lists.choices, Options),
    "offered": (_offered, Options),
    "overview": (overview.overview, overview.OverviewOptions),
    "review": (review.card, Options),
    "runs": (lists.runs, Options),
    "session": (lists.session, Options),
    "sessions": (lists.sessions, Options),
    "total": (lists.total, Options),
}
"""Each screen's function, and the struct in which it gets the address's parameters."""


def screen_view(store: Store, name: str, query: RunQuery, options: Mapping[str, str]) -> object:
    """Work out what a screen of the live viewer shows of the matching runs."""
    try:
        if name in SCREENS:
            view, options_type = SCREENS[name]
            chosen = msgspec.convert(dict(options), options_type, strict=False)
            return view(store, check_query(query), chosen)
        screen = _plugin_screens().get(name)
        if screen is None:
            raise SettingError(f"there is no screen {name!r}")
        return screen.view(store, check_query(query), options)
    except msgspec.ValidationError as error:
        raise SettingError(f"the address is not valid: {error}") from None
    except OverflowError:
        raise SettingError("the period is out of range") from None

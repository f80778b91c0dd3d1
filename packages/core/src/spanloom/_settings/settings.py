"""The process-wide settings. A run takes them as they are when it starts."""

from __future__ import annotations

import copy
import enum
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Final, TypeAlias

from spanloom._plugins import uris
from spanloom._privacy.policy import Anonymizer, Policy
from spanloom._safety.guard import warn_once
from spanloom._schema.errors import SettingError
from spanloom._settings import watchers
from spanloom._settings.commit import current_commit
from spanloom._values import media

if TYPE_CHECKING:
    from spanloom._schema.sinks import TraceSink

DEFAULT_STORE = "spanloom.db"
DEFAULT_PROJECT = "default"
Target: TypeAlias = "TraceSink | uris.Location"


class _Unset(enum.Enum):
    UNSET = enum.auto()


_UNSET: Final = _Unset.UNSET


class Settings:
    """What the app has chosen. `configure` replaces the whole object."""

    tracking_uri: str | None = None
    project: str | None = None
    release: str | None = None
    sinks: list[TraceSink | str] | None = None
    policy: Policy = Policy()
    sample_rate: float = 1.0
    is_replayable: bool = True
    """Whether a run keeps the requests and replies of its calls."""

    def __init__(self) -> None:
        self.stores: dict[str, str] = {}
        """A relative path keeps the meaning that it first had, wherever the app moves to."""


current = Settings()


def env_flag(variable: str) -> bool:
    """Tell whether an environment variable is set to something other than a no."""
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")


def is_disabled() -> bool:
    """Tell whether `SPANLOOM_DISABLED` has turned Spanloom off."""
    return env_flag("SPANLOOM_DISABLED")


def set_tracking_uri(uri: uris.Location | None) -> None:
    """Store runs at this URI or path. None returns to the environment's, or the default."""
    if uri is not None:
        uri = uris.normalize(uri)
        uris.opener(uri)
        uris.load_sink_ahead(uri)
    current.tracking_uri = uri
    current.stores = {}


def chosen_tracking_uri() -> str | None:
    """Return the URI that a recorder, the app or the environment names, if any does."""
    if watchers.recorder:
        return watchers.recorder.uri
    return current.tracking_uri or os.environ.get("SPANLOOM_TRACKING_URI", "").strip() or None


def get_tracking_uri() -> str:
    """Give the URI of the store, with a path made absolute."""
    given = chosen_tracking_uri() or DEFAULT_STORE
    stores = current.stores
    if given not in stores:
        stores.setdefault(given, uris.normalize(given))
    return stores[given]


def set_project(name: str | None) -> None:
    """Put later runs in this project. None returns to the environment's, or "default"."""
    current.project = _checked_name("a project's name", name)


def _checked_name(what: str, name: str | None) -> str | None:
    if name is not None and not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise SettingError(f"{what} must be one line of text, not {name!r}")
    return name and name.strip()


def chosen_project() -> str | None:
    """Return the project that the app or the environment names, if either does."""
    if current.project:
        return current.project
    name = os.environ.get("SPANLOOM_PROJECT", "").strip()
    return name.encode(errors="replace").decode() or None


def get_project() -> str:
    """Give the project that a run started now would be in."""
    if watchers.recorder:
        return watchers.recorder.project
    return chosen_project() or DEFAULT_PROJECT


def get_release() -> str | None:
    """Give the release that a run started now would have."""
    if current.release:
        return current.release
    named = os.environ.get("SPANLOOM_RELEASE", "").strip()
    return named.encode(errors="replace").decode() or current_commit()


def default_targets() -> list[TraceSink | str]:
    """List the sinks and URIs that get a run which starts now."""
    sinks = current.sinks
    if watchers.recorder:
        return [each for each in sinks or () if each != get_tracking_uri()]
    if sinks is not None and not chosen_tracking_uri():
        return sinks
    try:
        uri = get_tracking_uri()
    except (SettingError, OSError):
        # It then fails as it is opened, where the fault is reported and the runs are counted.
        uri = chosen_tracking_uri() or DEFAULT_STORE
    return [uri, *(sinks or ())]


def store_fingerprints(locations: Iterable[uris.Location] | None = None) -> list[str]:
    """Give a hash for each store, which is the same in any process and holds no credentials.

    By default, the stores are those that get a run which starts now.
    """
    if locations is None:
        targets = [] if is_disabled() else default_targets()
        locations = [each for each in targets if isinstance(each, str)]
        if watchers.recorder and not is_disabled():
            locations = [watchers.recorder.uri, *locations]
    return [uris.fingerprint(uris.normalize(each)) for each in locations]


def only_watchers_record() -> bool:
    """Tell whether a watching test keeps runs from the default sinks."""
    if not watchers.active:
        return False
    is_chosen = current.sinks is not None or chosen_tracking_uri()
    return any(each.is_exclusive or not is_chosen for each in watchers.active)


def check_sinks(sinks: Iterable[Target]) -> list[TraceSink | str]:
    """Return the sinks, with each path or URI in its lasting form. Raises for a wrong one."""
    from spanloom._schema.sinks import TraceSink

    if isinstance(sinks, str) or not isinstance(sinks, Iterable):
        raise SettingError("sinks must be a list; put brackets around a single one")
    checked: list[TraceSink | str] = []
    for sink in sinks:
        if isinstance(sink, str | os.PathLike):
            uri = uris.normalize(sink)
            checked.append(uri)
            uris.opener(uri)
            uris.load_sink_ahead(uri)
        elif isinstance(sink, TraceSink) and not isinstance(sink, type):
            checked.append(sink)
        else:
            raise SettingError(
                f"a sink is a URI, a path, or an object with emit, flush and close, not {sink!r}"
            )
    return checked


def check_anonymizer(anonymizer: object) -> None:
    if anonymizer is not None and (not callable(anonymizer) or isinstance(anonymizer, type)):
        raise SettingError(f"anonymizer must be a function of one value, not {anonymizer!r}")


def configure(
    *,
    sinks: Iterable[Target] | _Unset | None = _UNSET,
    anonymizer: Anonymizer | _Unset | None = _UNSET,
    capture_content: bool | _Unset = _UNSET,
    mask_credentials: bool | _Unset = _UNSET,
    sample_rate: float | _Unset = _UNSET,
    capture_media: bool | _Unset = _UNSET,
    release: str | _Unset | None = _UNSET,
) -> None:
    """Change the given settings for later runs. A wrong value raises, and changes nothing.

    `sinks` replaces the default store, unless a tracking URI is set. None brings it back.
    `release` names the version of your app. None returns to the environment's, or the commit.
    """
    global current
    new = copy.copy(current)
    if sinks is not _UNSET:
        new.sinks = None if sinks is None else check_sinks(sinks)
    if anonymizer is not _UNSET:
        check_anonymizer(anonymizer)
        anonymizers = () if anonymizer is None else (anonymizer,)
        new.policy = new.policy._replace(anonymizers=anonymizers)
    for name, switch in (
        ("capture_content", capture_content),
        ("capture_media", capture_media),
        ("mask_credentials", mask_credentials),
    ):
        if switch is not _UNSET:
            if not isinstance(switch, bool):
                raise SettingError(f"{name} must be True or False, not {switch!r}")
            new.policy = new.policy._replace(**{name: switch})  # type: ignore[arg-type]
    if sample_rate is not _UNSET:
        if not isinstance(sample_rate, int | float) or not 0 <= sample_rate <= 1:
            raise SettingError(f"sample_rate must be a number from 0 to 1, not {sample_rate!r}")
        new.sample_rate = sample_rate
    if release is not _UNSET:
        new.release = _checked_name("a release", release)
    if new.policy.capture_media and new.policy.anonymizers:
        warn_once("capture_media keeps nothing under an anonymizer, which cannot see into media")
    if new.policy.withholds or new.sample_rate < 1:
        watchers.keep_private()
    current = new
    media.is_kept = new.policy.keeps_media

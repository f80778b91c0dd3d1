"""The hooks that a plug-in may implement."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import pluggy

if TYPE_CHECKING:
    import typer

    from spanloom._schema.events import Event
    from spanloom._schema.queries import RunQuery
    from spanloom._schema.run import Finding, Run
    from spanloom._schema.sinks import Store, TraceSink


Processor: TypeAlias = Callable[["Event"], "Event | None"]
"""A function that changes a masked, priced event, or returns None to drop it."""
FindingRule: TypeAlias = Callable[["Run"], Iterable["Finding"]]
"""A function that gives the findings of a run."""

hookimpl = pluggy.HookimplMarker("spanloom")
"""The decorator that marks a function as one of a plug-in's `Hooks`."""
_hookspec = pluggy.HookspecMarker("spanloom")


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Adapter:
    """Connects one framework. Creating an Adapter must not import the framework."""

    name: str
    module: str
    """`attach` is called once this module has been imported."""
    distribution: str
    """The framework's name on the package index."""
    attach: Callable[..., None] = lambda: None
    """Start recording. May be called again. Gets those of its `options` that the user gave."""
    detach: Callable[[], None] = lambda: None
    options: tuple[str, ...] = ()
    """The keyword arguments of `autolog()` that belong to this adapter."""
    requires: tuple[str, ...] = ()
    """Adapters that are enabled with this one."""
    diagnose: Callable[[], str | None] | None = None
    """Why the attached adapter would record nothing, and the fix."""
    demo: Callable[[], None] | None = None
    """Runs a real agent on a scripted model, offline."""
    other_modules: tuple[str, ...] = ()
    """`attach` is called for each of these too, with or without `module`."""


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Job:
    """Work that the server repeats. Offer it through `spanloom_extensions`, to "server"."""

    name: str
    seconds: float
    """The pause after each round."""
    start: Callable[..., Callable[[str | None], None] | None]
    """Gets the store, and returns the work of a round, or None if there is nothing to do.

    Its keyword-only parameters become options of `spanloom ui`. A SettingError stops the server.
    A round gets the server's address, if that is known.
    """


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Screen:
    """Data for a part of the live viewer. Offer it through `spanloom_extensions`, to "viewer"."""

    name: str
    view: Callable[["Store", "RunQuery", Mapping[str, str]], object]
    """Gets the store, the reader's filters and the address's parameters, and returns JSON data.

    It must show nothing outside the filters' project, since the reader's key may be for that
    project alone. A SettingError is shown to the reader.
    """


class Hooks:
    """The hooks through which a plug-in adds to Spanloom.

    Implement any of these as a function marked `@hookimpl`, in an entry point's module.
    """

    @_hookspec
    def spanloom_adapters(self) -> Iterable[Adapter]:
        """Adapters for `autolog()`."""
        raise NotImplementedError

    @_hookspec
    def spanloom_sinks(self) -> Mapping[str, Callable[[str], "TraceSink"]]:
        """For each URI scheme, a function from the whole URI to a sink or store."""
        raise NotImplementedError

    @_hookspec
    def spanloom_processors(self) -> Iterable[Processor]:
        """Functions that see each masked, priced event, and return it, another or None."""
        raise NotImplementedError

    @_hookspec
    def spanloom_finding_rules(self) -> Iterable[FindingRule]:
        """Functions that are given each run that is read, and return what they find in it."""
        raise NotImplementedError

    @_hookspec
    def spanloom_commands(self, app: "typer.Typer") -> None:
        """Add commands to `spanloom`."""

    @_hookspec
    def spanloom_extensions(self, adapter: str) -> Iterable[Any]:
        """Objects for the named adapter, of a kind that it documents."""
        raise NotImplementedError

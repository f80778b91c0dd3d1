"""A framework's own switch for content, which holds for whatever is recorded within its work."""

from collections.abc import Callable

from msgspec import structs

from spanloom._record.context import handoff
from spanloom._record.scope import Scope
from spanloom._safety.guard import guarded

switches: dict[Callable[[], bool], Callable[[], bool | None]] = {}


def register_content_switch(allows_content: Callable[[], bool]) -> None:
    """Make a framework's own privacy switch hold for every span that starts within its work.

    It is asked as a framework's or a client's span starts, in that context.

    Unless it returns true, that span and all under it are recorded without content.
    """
    switches[allows_content] = guarded(allows_content)


def is_off() -> bool:
    """Whether a switch is off here, or was where this work was handed off."""
    if handoff.get().hides_content:
        return True
    return not all(allows() for allows in tuple(switches.values()))


def under_switches(scope: Scope) -> Scope:
    if scope.policy.capture_content and is_off():
        return structs.replace(scope, policy=scope.policy._replace(capture_content=False))
    return scope

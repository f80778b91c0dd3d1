"""Find the functions of an adapter that a scenario enters, and make one of them raise."""

import contextlib
import dis
import functools
import sys
import threading
from typing import NamedTuple

from spanloom._safety import guard

WIRE = "spanloom's wire"
"""The part of the core that the HTTP libraries call, which is tested as an adapter is."""
_WIRE_MODULES = (
    "spanloom._calls.http.",
    "spanloom._record.calls",
    "spanloom._record.sockets",
    "spanloom._record.wire",
)
_NOTE_FAULTS = ("spanloom._values.snapshot.Snapshot.take", ".DialectTable.translate")
_GUARDED = guard.guarded(len).__code__


class InjectedError(Exception):
    pass


class Site(NamedTuple):
    """One of the adapter's functions, one of the core's that it calls, or any that is unguarded."""

    function: str
    under: str
    """The outermost of Spanloom's functions on the stack, or "a guard"."""
    is_noted: bool
    """Whether a fault here is noted in what is stored, instead of being counted."""


def _package_of(frame):
    module = frame.f_globals.get("__name__", "")
    return WIRE if module.startswith(_WIRE_MODULES) else module.partition(".")[0]


def _name_of(frame):
    return f"{frame.f_globals['__name__']}.{frame.f_code.co_qualname}"


@functools.cache
def _first_offset(code):
    return next(each.offset for each in dis.get_instructions(code) if each.opname == "RESUME")


def _our_callers(frame):
    """The frames of Spanloom's that lead to `frame` from someone else's code, innermost first."""
    frame = frame.f_back
    while frame is not None and _package_of(frame).startswith(("spanloom", "contextlib")):
        if _package_of(frame) != "contextlib":
            yield frame
        frame = frame.f_back


def _site_of(frame, package):
    """None for a frame that is no work of the adapter in `package`, or is only being resumed."""
    code = frame.f_code
    if _package_of(frame) not in (package, "spanloom") or code.co_filename == guard.__file__:
        return None
    if threading.current_thread().name.startswith("spanloom"):
        return None
    if frame.f_lasti > _first_offset(code) or code.co_name in ("<module>", "<genexpr>"):
        return None
    callers = list(_our_callers(frame))
    is_guarded = any(each.f_code is _GUARDED for each in callers)
    callers = [each for each in callers if each.f_code is not _GUARDED]
    names = [_name_of(each) for each in (frame, *callers)]
    # Python itself keeps a finalizer's exceptions from the app.
    if "spanloom._record.live_span.LiveSpan.__del__" in names:
        return None
    if _package_of(frame) == "spanloom":
        packages = [_package_of(each) for each in callers]
        if package not in packages or (is_guarded and packages[0] != package):
            return None
    hook = "a guard" if is_guarded else names[-1]
    return Site(names[0], hook, any(name.endswith(_NOTE_FAULTS) for name in names[1:]))


@contextlib.contextmanager
def entering(package, visit):
    """Call `visit(site)` as each function is entered, on any thread. It may raise in there."""
    is_on = True

    def trace(frame, event, argument):
        if not is_on:
            sys.settrace(None)
        elif frame.f_globals.get("__name__", "").startswith("spanloom"):
            site = _site_of(frame, package)
            if site:
                visit(site)

    before, for_threads = sys.gettrace(), threading.gettrace()
    threading.settrace(trace)
    sys.settrace(trace)
    try:
        yield
    finally:
        is_on = False
        sys.settrace(before)
        threading.settrace(for_threads)

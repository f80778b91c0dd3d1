"""Take part in the session of the process that started this one, until the end."""

import contextlib
import os
import sys
from typing import Any

import msgspec

from spanloom_replay._link import RemoteSession
from spanloom_replay._messages import ProcessSettings
from spanloom_replay._process.interceptor import taking_part
from spanloom_replay._process.stopping import ReplayDiverged

_for_good = contextlib.ExitStack()
_has_joined = False


def join_if_missed(settings: dict[str, Any]) -> None:
    """Join late, where `python -I` or a PYTHONPATH of its own has skipped our start-up file."""
    terms = settings["terms"]
    if settings["pid"] != os.getpid() and (terms["is_offline"] or terms["answers_tools"]):
        join(settings)


def join(settings: dict[str, Any]) -> None:
    global _has_joined
    if _has_joined:
        return
    _has_joined = True
    terms = msgspec.convert(settings["terms"], ProcessSettings)
    session = RemoteSession(settings["port"], settings["secret"], terms.is_replay)
    _for_good.enter_context(taking_part(session, terms, settings["proxy"]))
    show = sys.excepthook

    def show_others(cls: type[BaseException], *rest: Any) -> None:
        # The session says why, and a traceback would only bury that.
        if not issubclass(cls, ReplayDiverged):
            show(cls, *rest)

    if terms.asks_first:
        sys.excepthook = show_others

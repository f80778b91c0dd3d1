"""Run a command so that nobody can tell that we stand between it and its caller.

Our code gets into each Python that the command starts through `startup/sitecustomize.py`.
"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import NoReturn

from spanloom._schema.errors import SettingError

_STANDARD_ERROR = 2
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGBREAK")
_PASSED_ON = (*_FROM_THE_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")

_FOLDER = str(Path(__file__).with_name("startup"))
_SCRIPTS = "SPANLOOM_RECORDER_SCRIPTS"


def _shares_the_keyboard() -> bool:
    """Whether Ctrl-C and its like reach the child without our help."""
    # A console sends them to all its processes, and `send_signal` refuses SIGINT there.
    if sys.platform == "win32":
        return True
    with contextlib.suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextlib.contextmanager
def running(
    command: Sequence[str], env: dict[str, str], cwd: str | None, unattended: bool
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start the command, and pass our signals on to it until the block ends."""
    children: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, frame: FrameType | None) -> None:
        if signal.Signals(number).name in _FROM_THE_KEYBOARD and _shares_the_keyboard():
            return
        for child in children:
            child.send_signal(number)

    with contextlib.ExitStack() as stack:
        for name in _PASSED_ON:
            number = getattr(signal, name, None)
            # One that is ignored, as under nohup, stays so for the child.
            if number is not None and signal.getsignal(number) is not signal.SIG_IGN:
                previous = signal.signal(number, pass_on)
                stack.callback(signal.signal, number, previous)
        children.append(_start(command, env, cwd, unattended))
        yield stack.enter_context(children[0])


def _start(
    command: Sequence[str], env: dict[str, str], cwd: str | None, unattended: bool
) -> "subprocess.Popen[bytes]":
    stdin = subprocess.DEVNULL if unattended else None
    stdout = _STANDARD_ERROR if unattended else None
    try:
        return subprocess.Popen(
            command, env=env, cwd=cwd, stdin=stdin, stdout=stdout, close_fds=False
        )
    except OSError as error:
        why = error.strerror
        if command[0].endswith(".py") and os.path.isfile(os.path.join(cwd or "", command[0])):
            why = f"it is a script, so give its interpreter too: python {command[0]}"
        raise SettingError(f"cannot run {error.filename or command[0]}: {why}") from None


def exit_like(status: int) -> NoReturn:
    """Exit with a child's status. A negative one is the signal that ended it, and ends us too."""
    if status < 0:
        sys.stdout.flush()
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    # Windows reports a status without a sign, and Python exits only with one that fits a C int.
    if status >= 2**31:
        status -= 2**32
    sys.exit(status)


def with_sitecustomize(env: Mapping[str, str]) -> dict[str, str]:
    """Return the `PYTHONPATH` that makes each Python run our `sitecustomize` first."""
    return _put_first(env, "PYTHONPATH", _FOLDER)


def run_at_startup(script: str | os.PathLike[str], env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add to `env`, so that each Python runs `script` as it starts.

    That may be any version of Python, and may lack Spanloom. The user's `sitecustomize` follows.
    """
    return with_sitecustomize(env) | _put_first(env, _SCRIPTS, os.path.abspath(script))


def _put_first(env: Mapping[str, str], name: str, path: str) -> dict[str, str]:
    others = env[name].split(os.pathsep) if env.get(name) else []
    return {name: os.pathsep.join([path, *(each for each in others if each != path)])}

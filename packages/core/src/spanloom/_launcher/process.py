"""Run a command so that nobody can tell that we stand between it and its caller."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import NoReturn

from spanloom._schema.errors import SettingError

_STANDARD_ERROR = 2
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGBREAK")
_PASSED_ON = (*_FROM_THE_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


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
    children: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, frame: FrameType | None) -> None:
        if signal.Signals(number).name in _FROM_THE_KEYBOARD and _shares_the_keyboard():
            return
        for child in children:
            child.send_signal(number)

    with contextlib.ExitStack() as stack:
        for number in (getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)):
            # One that is ignored, as under nohup, stays so for the child.
            if signal.getsignal(number) is not signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, pass_on))
        try:
            stdin, stdout = (subprocess.DEVNULL, _STANDARD_ERROR) if unattended else (None, None)
            children.append(
                subprocess.Popen(
                    command, env=env, cwd=cwd, stdin=stdin, stdout=stdout, close_fds=False
                )
            )
        except OSError as error:
            why = error.strerror
            if command[0].endswith(".py") and os.path.isfile(os.path.join(cwd or "", command[0])):
                why = f"it is a script, so give its interpreter too: python {command[0]}"
            raise SettingError(f"cannot run {error.filename or command[0]}: {why}") from None
        yield stack.enter_context(children[0])


def exit_like(status: int) -> NoReturn:
    """A negative status is the signal that ended the child, which then ends us too."""
    if status < 0:
        sys.stdout.flush()
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    # Windows reports a status without a sign, and Python exits only with one that fits a C int.
    if status >= 2**31:
        status -= 2**32
    sys.exit(status)

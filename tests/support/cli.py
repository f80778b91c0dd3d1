"""Run the `spanloom` command in this process."""

import contextlib
import io
import json
import os
import struct
import sys
import threading
from dataclasses import dataclass
from unittest import mock

import pytest

from spanloom._calls.prices import project_file
from spanloom._cli.main import run


@dataclass
class Result:
    status: int
    out: str
    err: str


def cli(*arguments):
    project_file.in_force.cache_clear()  # As in a new process.
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = run([str(argument) for argument in arguments])
    return Result(status, out.getvalue(), err.getvalue())


def cli_json(*arguments):
    result = cli(*arguments, "--json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def in_terminal(*arguments, columns=80, **env):
    """All that the command writes to a pseudo-terminal, without colours."""
    fcntl, termios = pytest.importorskip("fcntl"), pytest.importorskip("termios")
    screen, device = os.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    chunks = []

    def read():
        with contextlib.suppress(OSError):
            chunks.extend(iter(lambda: os.read(screen, 65536), b""))

    (reader := threading.Thread(target=read)).start()
    with (
        open(device, "w", encoding="utf-8") as terminal,
        mock.patch.multiple(sys, stdout=terminal, stderr=terminal),
        mock.patch.dict(os.environ, env, NO_COLOR="1", COLUMNS=str(columns)),
    ):
        project_file.in_force.cache_clear()
        run([str(argument) for argument in arguments])
    reader.join()
    os.close(screen)
    return b"".join(chunks).decode().replace("\r\n", "\n")

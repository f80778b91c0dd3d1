"""Run the `spanloom` command in this process."""

import contextlib
import io
import json
from dataclasses import dataclass

from spanloom._cli.main import run
from spanloom._prices import project_file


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

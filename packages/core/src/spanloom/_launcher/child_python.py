"""The variables that get our code into each Python that a command starts."""

import os
from collections.abc import Mapping
from pathlib import Path

_FOLDER = str(Path(__file__).with_name("startup"))
_SCRIPTS = "SPANLOOM_RECORDER_SCRIPTS"


def with_sitecustomize(env: Mapping[str, str]) -> dict[str, str]:
    return _put_first(env, "PYTHONPATH", _FOLDER)


def run_at_startup(script: str | os.PathLike[str], env: Mapping[str, str]) -> dict[str, str]:
    """The variables to add to `env`, so that each Python runs `script` as it starts.

    That may be any version of Python, and may lack Spanloom. The user's `sitecustomize` follows.
    """
    return with_sitecustomize(env) | _put_first(env, _SCRIPTS, os.path.abspath(script))


def _put_first(env: Mapping[str, str], name: str, path: str) -> dict[str, str]:
    others = env[name].split(os.pathsep) if env.get(name) else []
    return {name: os.pathsep.join([path, *(each for each in others if each != path)])}

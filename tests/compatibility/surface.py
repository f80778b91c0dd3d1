"""The commands, routes, settings and pytest names, a line each. docs/reference.md has the rest.

`python -m compatibility.surface`, in tests/, pins them anew.
"""

import argparse
import re
import typing
from pathlib import Path

import pytest
import typer.main

from spanloom import MemorySink, _pytest
from spanloom._cli.main import build
from spanloom._schema.queries import GROUPINGS
from spanloom_replay import _pytest as replay_pytest
from spanloom_server import create_app

PINNED = Path(__file__).with_name("surface.txt")
PACKAGES = Path(__file__).parents[2] / "packages"
# The recorder tells its own child processes through these.
PRIVATE_SETTINGS = {f"SPANLOOM_RECORDER{end}" for end in ("", "_MODULES", "_SCRIPTS", "_SESSION")}
# A choice with a free part cannot be a Literal.
OPEN_CHOICES = {"spanloom cost --by": (*GROUPINGS, "meta.KEY")}


def _choices(annotation):
    return typing.get_args(annotation) if typing.get_origin(annotation) is typing.Literal else ()


def commands(command, path="spanloom"):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield " ".join([path, *(each.name.upper() + "?" * (not each.required) for each in arguments)])
    for option in (each for each in command.params if each not in arguments):
        listed = OPEN_CHOICES.get(f"{path} {option.opts[0]}")
        choices = "|".join(listed or _choices(option.type_descriptor.annotation))
        yield f"{path} {' '.join(option.opts + option.secondary_opts)} {choices}".rstrip()
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def routes():
    for path, methods in create_app(MemorySink()).openapi()["paths"].items():
        for method, operation in methods.items():
            yield f"{method.upper()} {path}"
            queries = (p["name"] for p in operation.get("parameters", ()) if p["in"] == "query")
            yield from (f"{method.upper()} {path}?{name}" for name in queries)


def settings():
    source = " ".join(path.read_text("utf-8") for path in PACKAGES.glob("*/src/**/*.py"))
    return set(re.findall(r'"(SPANLOOM_[A-Z_]+)"', source)) - PRIVATE_SETTINGS


def pytest_names():
    found = []

    def note(kind):
        return lambda *given, **_: found.append(
            f"pytest {kind} {given[-1 if kind == 'marker' else 0]}"
        )

    host = argparse.Namespace(
        addoption=note("option"), addini=note("ini"), addinivalue_line=note("marker")
    )
    replay_pytest.pytest_addoption(host)
    for plugin in _pytest, replay_pytest:
        plugin.pytest_configure(host)
        fixtures = (n for n, each in vars(plugin).items() if type(each) is FIXTURE)
        found += [f"pytest fixture {name}" for name in fixtures if not name.startswith("_")]
    return [line.partition(":")[0] for line in found]


FIXTURE = type(pytest.fixture(lambda: None))


def surface():
    top = typer.main.get_command(build())
    return sorted({*commands(top), *routes(), *settings(), *pytest_names()})


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")

"""All that is public, a line each. `python -m compatibility.surface`, in tests/, pins it anew."""

import argparse
import dataclasses
import importlib
import inspect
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
# Users only read these, or receive them.
NOT_CONSTRUCTED = {
    "Attr",
    "Block",
    "Budget",
    "ChainRun",
    "OpenSpan",
    "OutgoingCall",
    "Runs",
    "Trace",
}
# A choice with a free part cannot be a Literal.
OPEN_CHOICES = {"spanloom cost --by": (*GROUPINGS, "meta.KEY")}


def public_modules():
    for path in sorted(PACKAGES.glob("*/src/**/*.py")):
        parts = path.with_suffix("").relative_to(PACKAGES).parts[2:]
        parts = parts[:-1] if parts[-1] == "__init__" else parts
        # Importing spanloom.auto would start recording.
        if not any(part.startswith("_") for part in parts) and parts != ("spanloom", "auto"):
            yield importlib.import_module(".".join(parts))


def parameters(function):
    """Without the types, which may widen. A default that is plain data is part of the promise."""

    def bare(parameter):
        is_plain = isinstance(parameter.default, str | int | float | tuple | None)
        is_required = parameter.default is parameter.empty
        default = parameter.default if is_plain or is_required else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    given = inspect.signature(function).parameters.values()
    return str(inspect.Signature([bare(each) for each in given if each.name != "self"]))


def is_ours(value):
    return getattr(value, "__module__", "").startswith("spanloom")


def members(cls):
    names = set(getattr(cls, "__struct_fields__", ()))
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    for base in filter(is_ours, cls.__mro__):
        names |= vars(base).keys()
        for method in filter(inspect.isfunction, vars(base).values()):
            if not is_generated(method):
                names |= set(re.findall(r"self\.(\w+)(?::[^=\n]+)? = ", inspect.getsource(method)))
    for name in sorted(name for name in names if not name.startswith(("_", "test_"))):
        member = getattr(cls, name, None)
        yield name + (parameters(member) if inspect.isfunction(member) else "")


def is_generated(function):
    return not Path(function.__code__.co_filename).is_relative_to(PACKAGES)


def python_names():
    yield "spanloom.auto"
    for module in public_modules():
        for name in getattr(module, "__all__", ()):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(value) or not is_ours(value):
                yield path + (parameters(value) if inspect.isfunction(value) else "")
            elif issubclass(value, Exception):
                yield f"{path} < {', '.join(base.__name__ for base in value.__bases__)}"
            else:
                is_made = name not in NOT_CONSTRUCTED and not getattr(value, "_is_protocol", False)
                yield path + (parameters(value) if is_made else "")
                yield from (f"{path}.{member}" for member in members(value))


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
    return sorted({*python_names(), *commands(top), *routes(), *settings(), *pytest_names()})


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")

"""A framework that lacks a name on which replays rely is reported, with its version."""

import importlib
from importlib.metadata import version

import pytest

from spanloom_replay._process.tools import wrappers

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("module", "owner", "name", "distribution"),
    [
        ("pydantic_ai", "pydantic_ai._output", "execute_choice_action", "pydantic-ai-slim"),
        ("mcp.client.stdio", "mcp.client.stdio", "_create_platform_compatible_process", "mcp"),
        ("langgraph.pregel", "langgraph.pregel", "Pregel", "langgraph"),
    ],
)
def test_a_missing_name_is_reported_once(monkeypatch, warned, module, owner, name, distribution):
    imported = importlib.import_module(module)
    monkeypatch.delattr(importlib.import_module(owner), name)
    if module == "pydantic_ai":
        monkeypatch.setattr(imported.Agent, "iter", imported.Agent.iter)
    for _ in range(2):
        wrappers._wrap(module, imported)
    [warning] = warned()
    assert f"{distribution} {version(distribution)} has no " in warning
    assert name in warning

import os

import pytest
from hypothesis import HealthCheck, settings

import spanloom.testing
from support.provider import Provider

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

OUTSIDE_SETTINGS = ("SPANLOOM_", "OPENAI_", "ANTHROPIC_", "LANGSMITH_", "LANGCHAIN_")


@pytest.fixture(autouse=True)
def swallowed(tmp_path, monkeypatch):
    """Give each test its own folder and default settings, and fail it on a swallowed error.

    A test that expects one checks this list and clears it.
    """
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(OUTSIDE_SETTINGS) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with spanloom.testing.isolated() as failures:
        yield failures


@pytest.fixture
def warned(caplog):
    """A function that returns Spanloom's warnings so far."""
    return lambda: [r.getMessage() for r in caplog.records if r.name == "spanloom"]


@pytest.fixture(scope="session")
def running_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    running_provider.reset()
    return running_provider


@pytest.fixture
def autolog(swallowed):
    spanloom.autolog()

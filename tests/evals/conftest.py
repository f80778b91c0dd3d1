import sys
import types

import httpx
import pytest


@pytest.fixture
def ask(provider):
    """A task that makes one call to the mock, for $0.00225."""
    with httpx.Client(base_url=provider.url) as client:

        def ask(question):
            body = {"model": "gpt-5", "messages": [{"role": "user", "content": question}]}
            reply = client.post("/v1/chat/completions", json=body).json()
            return reply["choices"][0]["message"]["content"]

        yield ask


@pytest.fixture(autouse=True)
def app(monkeypatch):
    """A module `app`, for the commands to import."""
    module = types.ModuleType("app")
    monkeypatch.setitem(sys.modules, "app", module)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return module

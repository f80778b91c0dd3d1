import contextlib

import pytest

import spanloom
from spanloom.stores import open_store
from support.server import serving_store


@pytest.fixture(params=["memory", "runs.db", "runs.jsonl", "postgresql", "http"])
def store(request):
    with contextlib.ExitStack() as stack:
        source = request.param
        if source == "postgresql":
            source = request.getfixturevalue("postgres").new_database()
        elif source in ("http", "memory"):
            is_served = source == "http"
            source = stack.enter_context(serving_store()) if is_served else spanloom.MemorySink()
        yield stack.enter_context(open_store(source))

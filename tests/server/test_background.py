"""The server's background jobs outlive their failures."""

import threading

import pytest
from fastapi.testclient import TestClient

from spanloom.stores import SqlStore
from spanloom_server import _traces, create_app


@pytest.mark.parametrize(
    ("owner", "step", "name"),
    [(SqlStore, "catch_up", "indexing"), (_traces, "unbill_copies", "looking for copies of calls")],
)
def test_a_job_that_fails_is_reported_once_and_goes_on(owner, step, name, monkeypatch, caplog):
    failures = [KeyError("first"), KeyError("second")]
    has_worked = threading.Event()
    real = getattr(owner, step)

    def failing_at_first(*arguments):
        if failures:
            raise failures.pop(0)
        has_worked.set()
        return real(*arguments)

    monkeypatch.setattr("spanloom_server._app._RESTART_SECONDS", 0.01)
    monkeypatch.setattr(owner, step, failing_at_first)
    with TestClient(create_app("server.db")):
        assert has_worked.wait(30)
    [record] = caplog.records
    assert record.getMessage() == f"spanloom: {name} failed, and will be tried again"
    assert record.exc_info[1].args == ("first",)

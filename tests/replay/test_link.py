"""How a program's processes reach their session."""

import os
import pickle
import tempfile
import threading
from multiprocessing.connection import Client
from pathlib import Path

import msgspec
import pytest

from spanloom_replay._link import LinkServer, RemoteSession
from spanloom_replay._protocol import DivergenceError
from spanloom_replay._session import Session
from support.runs import assert_billed, only_run

pytestmark = pytest.mark.slow


@pytest.fixture
def link():
    session = Session()
    link = LinkServer(lambda: session)
    yield link
    link.close()


def test_only_the_owner_can_reach_it_and_nothing_is_left(link):
    folder = Path(link.address).parent
    assert folder.stat().st_mode & 0o777 == 0o700
    link.close()
    assert not folder.exists()
    assert RemoteSession(link.address, is_replay=False).lets_run("refund")
    with pytest.raises(DivergenceError, match="has ended"):
        RemoteSession(link.address, is_replay=True).lets_run("refund")


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_nothing_is_unpickled(link, monkeypatch):
    failed = threading.Event()
    failures = []
    monkeypatch.setattr(threading, "excepthook", lambda info: (failures.append(info), failed.set()))
    with Client(link.address) as connection:
        connection.send_bytes(pickle.dumps(MakesAFolder()))
        failed.wait()
    assert issubclass(failures[0].exc_type, msgspec.DecodeError)
    assert not Path("unpickled").exists()


def test_a_silent_sender_holds_up_no_other(link):
    with Client(link.address), pytest.raises(DivergenceError, match="enough"):
        RemoteSession(link.address, is_replay=True).stop("enough")


def test_a_temporary_folder_whose_path_is_too_long_for_a_socket(monkeypatch):
    folder = Path("t" * 120).absolute()
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    link = LinkServer(Session)
    assert RemoteSession(link.address, is_replay=True).lets_run("refund")
    link.close()


def test_a_program_under_gevent_sends_a_long_request(provider, record, replay):
    record(f"""
        from gevent import monkey; monkey.patch_all()
        import json, urllib.request
        body = json.dumps({{"model": "gpt-5", "input": "word " * 100_000}}).encode()
        urllib.request.urlopen("{provider.url}/v1/responses", body).read()
    """)
    assert_billed(provider, only_run())
    assert "1 of 1 matched" in replay("last").stderr

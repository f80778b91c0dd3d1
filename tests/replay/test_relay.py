"""The files in which a recorded process hands its events over."""

import datetime
import os
from pathlib import Path

import pytest

from spanloom import Span, SpanEnd, StoreError
from spanloom._schema.values import Shared
from spanloom._stores import relay
from spanloom._stores.relay import Relay

pytestmark = pytest.mark.slow

TALK = [
    Shared({"role": "user", "parts": [{"type": "text", "content": f"{turn} " * 500}]})
    for turn in range(40)
]


def call_with(turns):
    began = datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC)
    span = Span(id=f"{turns:016x}", kind="model", name="m", started_at=began, input=TALK[:turns])
    return SpanEnd(run_id="a" * 32, project="p", span=span)


@pytest.fixture
def folder():
    Path("relay").mkdir()
    return Path("relay")


def test_each_message_is_sent_once(folder):
    sender = Relay(folder)
    for turns in range(1, 41):
        sender.emit([call_with(turns)])
    assert sum(path.read_text().count('"role"') for path in folder.iterdir()) == 40
    assert list(Relay(folder).take()) == [call_with(turns) for turns in range(1, 41)]


def test_nothing_is_missing_after_a_failed_write_a_fork_or_a_long_stream(folder, monkeypatch):
    sender, reader = Relay(folder), Relay(folder)
    sender.emit([call_with(2)])
    folder.rename("away")
    with pytest.raises(StoreError):
        sender.emit([call_with(3)])
    Path("away").rename(folder)
    sender.emit([call_with(3)])
    monkeypatch.setattr(os, "getpid", lambda: 1)
    sender.emit([call_with(4)])
    monkeypatch.setattr(relay, "_MOST_STREAM_BYTES", 1)
    sender.emit([call_with(5)])
    assert list(reader.take()) == [call_with(turns) for turns in (2, 3, 4, 5)]

"""Typed records, and the marks in which they are stored."""

from datetime import UTC, datetime

import pytest
from msgspec import structs

from spanloom import Mark
from spanloom.records import (
    ExchangeRecord,
    HeartbeatRecord,
    LabelsRecord,
    LossRecord,
    MediaRecord,
    RepeatRecord,
    ScoreRecord,
    record_type,
)
from spanloom.stores import decode_batch, encode_batch

PLACE = {"run_id": "1" * 32, "project": "shop", "id": "2" * 16, "at": datetime.now(UTC)}

# As release 0.2 stored each.
STORED = [
    (ScoreRecord("ok", False, None), "score", {"name": "ok", "value": False, "comment": None}),
    (LabelsRecord(user_id="", tags=[]), "labels", {"user_id": "", "tags": []}),
    (
        ExchangeRecord(url="/v1", settings=None, lists={}, status=0, withheld="is binary"),
        "exchange",
        {"url": "/v1", "settings": None, "lists": {}, "status": 0, "withheld": "is binary"},
    ),
    (MediaRecord(sha256="ab", base64="AA=="), "media", {"sha256": "ab", "base64": "AA=="}),
    (LossRecord(events=2, calls=1), "loss", {"events": 2, "calls": 1}),
    (HeartbeatRecord(), "heartbeat", {}),
    (RepeatRecord(billed_in="3" * 32), "repeat", {"billed_in": "3" * 32}),
]


@pytest.mark.parametrize(("record", "name", "attrs"), STORED)
def test_a_record_is_stored_as_a_plain_mark_and_read_back(record, name, attrs):
    mark = record.to_mark(**PLACE)
    assert mark == Mark(name=f"spanloom.{name}", attrs=attrs, **PLACE)
    [stored] = decode_batch(encode_batch([mark]))
    assert record_type(stored) is type(record)
    assert type(record).read(stored) == record
    assert type(record).read(structs.replace(stored, name=name)) is None


@pytest.mark.parametrize(
    ("kind", "attrs", "cause"),
    [
        (ScoreRecord, {"value": 1}, "name"),
        (ScoreRecord, {"name": "fit", "value": [1]}, "value"),
        (ScoreRecord, {"name": "fit", "value": 10**400}, "value"),
        (MediaRecord, {"sha256": "ab", "base64": 5}, "base64"),
        (ExchangeRecord, {"settings": {}, "lists": {}}, "url"),
    ],
)
def test_a_damaged_record_is_passed_over_or_refused_with_its_cause(kind, attrs, cause):
    mark = Mark(name=kind.MARK, attrs=attrs, **PLACE)
    assert kind.matches(mark)
    assert list(kind.read_all([mark])) == []
    with pytest.raises(ValueError, match=cause):
        kind.from_attrs(attrs)


def test_a_damaged_field_does_not_take_the_others_with_it():
    assert LabelsRecord.from_attrs({"user_id": "ann", "metadata": 5}) == LabelsRecord(user_id="ann")
    assert LossRecord.from_attrs({"events": "many", "contents": 2}) == LossRecord(contents=2)
    score = ScoreRecord.from_attrs({"name": "fit", "value": 1, "comment": {}})
    assert score == ScoreRecord("fit", 1, None)

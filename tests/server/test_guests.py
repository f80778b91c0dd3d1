"""A program without the token adds to the store, and can neither read nor replace anything."""

import copy
import hashlib
from datetime import timedelta

import pytest
from fastapi.testclient import TestClient
from msgspec import structs

import spanloom
from spanloom import Mark, Span, SpanEnd, SpanStart
from spanloom._schema.events import RunInfo
from spanloom.records import HeartbeatRecord, LabelsRecord, MediaRecord, RepeatRecord
from spanloom.stores import encode_batch, open_store, score_event
from spanloom.testing._samples import EPOCH, sample_run
from spanloom_server import create_app
from support.plain_runs import put
from support.processes import run_program
from support.server import serving_with_token

RUN_ID, ROOT, CALL = f"{1:032x}", "a" * 16, "1" * 16
BEGAN = EPOCH + timedelta(minutes=1)
EARLIER, LATER = BEGAN - timedelta(hours=1), BEGAN + timedelta(hours=1)
DIGEST = hashlib.sha256(b"a picture").hexdigest()


def mark(mark_id, name, at=LATER, span_id=None, project="shop", **attrs):
    ids = {"run_id": RUN_ID, "project": project, "id": mark_id, "span_id": span_id}
    return Mark(name=name, at=at, attrs=attrs, **ids)


def end(span_id, parent_id=ROOT, at=LATER, run=None, project="shop", **fields):
    fields = {"kind": "custom", "name": "added", "status": "ok", "duration_ms": 1} | fields
    span = Span(id=span_id, parent_id=parent_id, started_at=at, **fields)
    return SpanEnd(run_id=RUN_ID, project=project, span=span, run=run)


def finished_run():
    """Its user comes from a framework's metadata, which any other label would outrank."""
    events = sample_run(1)
    events[-1].span.attrs = {"metadata": {"user_id": "ann", "plan": "pro"}, "remote_parent": True}
    events[-1].run = RunInfo(session_id="s1", tags={"tier": "gold"})
    score = structs.replace(score_event(RUN_ID, "thumb", True, project="shop"), id="5" * 16)
    picture = mark(DIGEST[:16], MediaRecord.MARK, BEGAN, sha256=DIGEST, base64="YSBwaWN0dXJl")
    return [*events, structs.replace(score, at=BEGAN), picture]


class Guest:
    def __init__(self, uri, client):
        self.uri, self.client = uri, client

    def send(self, *events):
        lines = (encode_batch([event]) for event in events)
        answer = self.client.post("/api/events", content=b"".join(lines))
        assert (answer.status_code, answer.json()) == (200, {"stored": len(events)})

    def run(self):
        return spanloom.get_run(RUN_ID, uri=self.uri)


@pytest.fixture(params=["server.db", "server.jsonl"])
def guest(request):
    with TestClient(create_app(request.param), base_url="http://localhost") as client:
        yield Guest(request.param, client)


REPLACEMENTS = {
    "a mark": mark("3" * 16, "retry", forged=True),
    "a mark, by a heartbeat": mark("3" * 16, HeartbeatRecord.MARK),
    "a score": structs.replace(score_event(RUN_ID, "thumb", False), id="5" * 16, at=LATER),
    "a span": end(CALL),
    "the user": mark("6" * 16, LabelsRecord.MARK, user_id="bob"),
    "the user, by metadata": mark(
        "6" * 16, LabelsRecord.MARK, metadata={"langfuse_user_id": "bob"}
    ),
    "the session": mark("6" * 16, LabelsRecord.MARK, session_id="other"),
    "a tag": mark("6" * 16, LabelsRecord.MARK, tags={"tier": "tin"}),
    "metadata": mark("6" * 16, LabelsRecord.MARK, metadata={"plan": "free"}),
    "a picture": mark("6" * 16, MediaRecord.MARK, sha256=DIGEST, base64="b3RoZXI="),
    "a call's bill": mark("6" * 16, RepeatRecord.MARK, span_id=CALL),
}


@pytest.mark.parametrize("what", REPLACEMENTS)
def test_nothing_stored_is_replaced(guest, what):
    put(guest.uri, finished_run())
    before = guest.run()
    guest.send(REPLACEMENTS[what])
    assert guest.run() == before


def test_a_second_root_goes_under_the_first_and_leaves_its_labels(guest, warned):
    put(guest.uri, finished_run())
    other = RunInfo(user_id="bob", metadata={"plan": "free"})
    guest.send(end("0" * 15 + "1", None, EARLIER, other, status="error"))
    run = guest.run()
    assert (run.name, run.status, run.started_at) == ("desk", "ok", BEGAN)
    assert (run.user_id, run.metadata["plan"]) == ("ann", "pro")
    assert [span.parent_id for span in run.spans if span.name == "added"] == [ROOT]
    assert "labels that came without the token were left out" in warned()[0]


def test_an_end_does_not_move_its_span_to_the_top(guest):
    put(guest.uri, sample_run(1)[:2])
    guest.send(end(CALL, None, EARLIER))
    assert [(span.id, span.parent_id) for span in guest.run().spans] == [(ROOT, None), (CALL, ROOT)]


def test_what_comes_late_or_twice_is_stored_as_the_owners_would_be(guest):
    events = [
        *finished_run(),
        SpanStart(run_id=RUN_ID, project="shop", span=end("7" * 16, status="running").span),
        end("7" * 16, output="a late end"),
        end("8" * 16, run=RunInfo(metadata={"worker": 2}), attrs={"remote_parent": True}),
        mark("9" * 16, LabelsRecord.MARK, metadata={"ticket": 7}),
        score_event(RUN_ID, "thumb", False),
    ]
    put("owners.db", copy.deepcopy(events))
    for event in events * 2:
        guest.send(event)
    assert guest.run() == spanloom.get_run("owners.db")
    assert guest.run().metadata == {"user_id": "ann", "plan": "pro", "worker": 2, "ticket": 7}


def test_a_running_run_is_labelled_anew_and_keeps_its_heartbeat(guest):
    guest.send(
        sample_run(1)[0],
        mark(ROOT, HeartbeatRecord.MARK, BEGAN),
        mark("6" * 16, LabelsRecord.MARK, user_id="a"),
    )
    guest.send(mark(ROOT, HeartbeatRecord.MARK), mark("7" * 16, LabelsRecord.MARK, user_id="b"))
    with open_store(guest.uri) as store:
        marks = [event for event in store.events(RUN_ID) if isinstance(event, Mark)]
    assert [each.at for each in marks if each.name == HeartbeatRecord.MARK] == [LATER]
    assert guest.run().user_id == "b"


def test_another_projects_id_is_no_conflict_and_no_way_around(guest):
    put(guest.uri, finished_run())
    before = guest.run()
    guest.send(*sample_run(1, project="bank"))
    [own] = spanloom.search_runs("bank", uri=guest.uri)
    kept = spanloom.get_run(own.id, uri=guest.uri)
    guest.send(mark("3" * 16, "retry", project="bank", forged=True))
    assert (guest.run(), spanloom.get_run(own.id, uri=guest.uri)) == (before, kept)
    assert kept.span_count == 3


def test_two_projects_in_one_batch_are_no_conflict(guest):
    guest.send(*sample_run(1), *sample_run(1, project="bank"))
    runs = spanloom.search_runs(uri=guest.uri)
    assert sorted((run.project, run.span_count) for run in runs) == [("bank", 3), ("shop", 3)]


def test_the_answers_are_the_same_whether_or_not_a_run_is_stored(guest):
    put(guest.uri, finished_run())

    def answers(run_id):
        times = {"startTimeUnixNano": str(18 * 10**17), "endTimeUnixNano": str(18 * 10**17)}
        spans = [{"traceId": run_id, "spanId": "e" * 16, "name": "a root"} | times]
        bodies = {
            "/api/scores": {"run_id": run_id, "name": "judge", "value": 1},
            "/v1/traces": {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]},
        }
        sent = [guest.client.post(path, json=body) for path, body in bodies.items()]
        return [(answer.status_code, answer.text) for answer in sent]

    assert answers(RUN_ID) == answers(f"{2:032x}")
    assert [status for status, _ in answers(f"{3:032x}")] == [200, 200]
    assert [score.name for score in guest.run().scores] == ["thumb", "judge"]


@pytest.mark.slow
def test_another_users_process_joins_and_scores_the_owners_run():
    worker = """
        import sys, spanloom
        with spanloom.start_run("worker", traceparent=sys.argv[1], metadata={"worker": 1}) as run:
            spanloom.flush()
        spanloom.score(run.id, "judge", 0.5)
    """
    with serving_with_token() as token:
        spanloom.set_tracking_uri(token.url)
        with spanloom.start_run("job", user_id="ann") as block:
            parent = spanloom.traceparent()
        assert spanloom.flush()
        theirs = {"SPANLOOM_TRACKING_URI": token.url, "SPANLOOM_STATE_DIR": "theirs"}
        assert run_program(worker, parent, **theirs).stderr == ""
        run = spanloom.get_run(block.id)
    assert [(span.name, span.status) for span in run.spans] == [("job", "ok"), ("worker", "ok")]
    assert (run.user_id, run.metadata, run.scores[0].value) == ("ann", {"worker": 1}, 0.5)


def test_a_guests_score_does_not_take_the_place_of_the_owners(guest, warned):
    put(guest.uri, finished_run())
    score = {"run_id": RUN_ID, "name": "thumb", "value": False}
    assert guest.client.post("/api/scores", json=score).json() == {"stored": 1}
    guest.send(score_event(RUN_ID, "thumb", False), score_event(RUN_ID, "thumb", 0, project="shop"))
    assert [run.id for run in spanloom.search_runs(score="thumb=true", uri=guest.uri)] == [RUN_ID]
    assert "a score that came without the token was left out" in warned()[0]


def test_nor_does_one_from_the_future(guest):
    put(guest.uri, sample_run(1))
    early = score_event(RUN_ID, "thumb", False)
    guest.send(structs.replace(early, at=early.at + timedelta(days=1)))
    put(guest.uri, [score_event(RUN_ID, "thumb", True)])
    assert [run.id for run in spanloom.search_runs(score="thumb=true", uri=guest.uri)] == [RUN_ID]


def test_a_guest_may_change_its_mind(guest):
    put(guest.uri, finished_run())
    for value in 1, 0:
        guest.client.post("/api/scores", json={"run_id": RUN_ID, "name": "judge", "value": value})
    assert [run.id for run in spanloom.search_runs(score="judge=0", uri=guest.uri)] == [RUN_ID]


@pytest.mark.parametrize("events", [sample_run(1), sample_run(1)[:2]], ids=["ended", "running"])
def test_naming_an_erased_user_deletes_no_run(guest, events, warned):
    put(guest.uri, events)
    with open_store(guest.uri) as store:
        store.delete_user("gone", None)
    before = guest.run()
    guest.send(mark("6" * 16, LabelsRecord.MARK, user_id="gone"))
    guest.send(end("8" * 16, run=RunInfo(user_id="gone"), attrs={"remote_parent": True}))
    assert (guest.run().user_id, guest.run().spans[0]) == (None, before.spans[0])


def test_the_owners_running_run_keeps_its_labels(guest, warned):
    start = sample_run(1)[0]
    start.run = RunInfo(user_id="ann", session_id="s1")
    put(guest.uri, [start])
    guest.send(mark("6" * 16, LabelsRecord.MARK, session_id="other"))
    guest.send(end(ROOT, None, run=RunInfo(user_id="bob")))
    assert (guest.run().user_id, guest.run().session_id) == ("ann", "s1")
    assert "labels that came without the token were left out" in warned()[0]


def test_a_guests_run_goes_when_it_turns_out_to_be_an_erased_users(guest):
    guest.send(sample_run(1)[0])
    with open_store(guest.uri) as store:
        store.delete_user("gone", None)
    guest.send(mark("6" * 16, LabelsRecord.MARK, user_id="gone"))
    assert spanloom.search_runs(uri=guest.uri) == []

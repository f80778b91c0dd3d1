"""Scores, from Python, the command line and HTTP, in every store."""

import csv
import io
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import httpx
import pytest
from msgspec import structs

import spanloom
from spanloom._queries import erasure, retention
from spanloom.stores import RunQuery, open_store, score_event
from spanloom.testing._samples import sample_run
from support.cli import cli, cli_json
from support.processes import run_program
from support.runs import only_run, stored_bytes
from support.server import serving_store

KEY = "sk-proj-" + "Zq7X" * 9
RUN = sample_run(1, project="shop")
RUN_ID = RUN[0].run_id


def said(run):
    return [(each.name, each.value, each.comment) for each in run.scores]


def found(*filters):
    return [run.name for run in spanloom.search_runs(score=filters)]


class InEveryStore:
    @pytest.mark.parametrize("arrives", ["before", "with", "after"])
    def test_a_score_joins_its_run_and_no_other_projects(self, store, arrives):
        scores = [
            score_event(RUN_ID, "theirs", 0, "Not their run. " * 30, project="bank"),
            score_event(RUN_ID, "anyone", 0.5, "Long enough to be pooled. " * 30),
            score_event(RUN_ID, "ours", True, project="shop"),
        ]
        batches = {"before": [scores, RUN], "with": [scores + RUN], "after": [RUN, scores]}
        for batch in batches[arrives]:
            store.emit(batch)
            listed = [] if batch is scores and arrives == "before" else [RUN_ID]
            assert [run.id for run in store.search(RunQuery())] == listed
            assert sum(each.count for each in store.aggregate("project")) == len(listed)
        run = spanloom.get_run(RUN_ID, uri=store)
        assert said(run) == [("anyone", 0.5, scores[1].attrs["comment"]), ("ours", True, None)]
        assert {event.project for event in store.events(RUN_ID)} == {"shop"}
        assert structs.replace(run, scores=[], findings=[]) == spanloom.stores.assemble(RUN)
        assert spanloom.search_runs("shop", score="ours=true", uri=store)[0].scores == run.scores
        assert spanloom.search_runs(score="theirs=0", uri=store) == []
        assert spanloom.search_runs(status="awaited", uri=store) == []

    def test_scores_are_erased_whether_or_not_their_run_came(self, store):
        waiting = score_event("a" * 32, "thumb", False, "I am Ann Lee")
        waiting.at -= timedelta(days=2)
        store.emit([*RUN, waiting, score_event(RUN_ID, "who", "Ann Lee", "ask ann lee")])
        assert len(erasure.scrub(store, "Ann Lee", dry_run=False).runs) == 2
        assert said(spanloom.get_run(RUN_ID, uri=store)) == [
            ("who", "[scrubbed]", "ask [scrubbed]")
        ]
        [awaited] = spanloom.search_runs(status="awaited", uri=store)
        assert said(awaited) == [("thumb", False, "I am [scrubbed]")]
        store.delete([run.id for run in retention.to_prune(store, None, None, 0)])
        assert store.events(RUN_ID) == store.events("a" * 32) == []


class TestStores(InEveryStore):
    pass


@pytest.mark.slow
def test_another_process_scores_a_run_without_knowing_its_project():
    spanloom.set_project("shop")
    with spanloom.start_run("chat") as run, spanloom.span("search") as search:
        pass
    before = only_run()
    run_program(f"""
        import uuid, spanloom
        spanloom.configure(sample_rate=0)
        spanloom.score(uuid.UUID({run.id!r}), "thumb", False, "Wrong")
        spanloom.score({run.id!r}, "relevance", 0.25, span_id={search.id!r})
        spanloom.set_project("bank")
        spanloom.score({run.id!r}, "theirs", 1)
    """)
    after = only_run()
    assert said(after) == [("thumb", False, "Wrong"), ("relevance", 0.25, None)]
    assert [each.span_id for each in after.scores] == [None, search.id]
    assert structs.replace(after, scores=[]) == before
    shown = cli("show").out
    assert "Score     thumb = false (Wrong)\nScore     relevance = 0.25 on custom search\n" in shown
    assert "thumb = false (Wrong)" in cli("show", "--format=markdown").out


@pytest.mark.parametrize("uri", ["runs.db", "runs.jsonl", None])
def test_the_flush_after_a_score_on_another_projects_run_is_false(uri, warned):
    with open_store(uri or spanloom.MemorySink()) as store:
        store.emit(RUN)
        spanloom.configure(sinks=[store])
        flushed = []
        for project in "shop", "bank", "shop":
            spanloom.set_project(project)
            spanloom.score(RUN_ID, project, True)
            spanloom.score("a" * 32, "ahead of its run", True)
            flushed.append(spanloom.flush(30))
        assert [score.name for score in spanloom.get_run(RUN_ID, uri=store).scores] == ["shop"] * 2
    assert flushed == [True, False, True]
    assert spanloom.stats().dropped_events == 1
    assert ["another project's" in warning for warning in warned()] == [True]


@pytest.mark.slow
def test_a_server_tells_an_app_of_a_score_on_another_projects_run():
    program = f"""
        import spanloom
        for project in "shop", "bank":
            spanloom.set_project(project)
            spanloom.score({RUN_ID!r}, "thumb", True)
            print(spanloom.flush(30))
    """
    with serving_store() as url:
        spanloom.HttpSink(url).emit(RUN)
        done = run_program(program, SPANLOOM_TRACKING_URI=url)
    assert done.stdout.split() == ["True", "False"]
    assert "its run is another project's" in done.stderr


def test_a_score_does_not_bring_a_lost_run_back_to_life():
    long_ago = datetime.now(UTC) - timedelta(hours=1)
    start = structs.replace(RUN[0], span=structs.replace(RUN[0].span, started_at=long_ago))
    spanloom.SqliteSink("spanloom.db").emit([start])
    spanloom.score(RUN_ID, "thumb", False)
    assert (only_run().status, len(only_run().scores)) == ("lost", 1)


def test_filters_go_by_the_latest_score():
    for name, values in {
        "a": [True, False],
        "b": [False, True],
        "c": ["0.3"],
        "d": ["bad"],
    }.items():
        with spanloom.start_run(name):
            for value in values:
                spanloom.score(spanloom.current_run_id(), "s", value)
    assert found("s=false") == found("s == 0") == found("s<=0") == ["a"]
    assert found("s<0.5") == ["c", "a"]
    assert found("s>0", "s<1") == ["c"]
    assert (found("s=bad"), found("s>=TRUE"), found("other>0")) == (["d"], ["b"], [])
    assert [span.name for span in spanloom.search_spans(score="s=bad")] == ["d"]
    assert len(spanloom.search_runs(score="s=false")[0].scores) == 2


@pytest.mark.parametrize("text", ["thumb", "thumb<", "<1", "a<good", "a!=1", "a=>1", "a<nan", ""])
def test_a_wrong_filter_is_refused(text):
    result = cli("runs", "--score", text)
    assert (result.status, "the score filter" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("last", "a", 1), "whole id"),
        ((RUN_ID, "", 1), "name must be"),
        ((RUN_ID, "a<b", 1), "name must be"),
        ((RUN_ID, "a", float("nan")), "finite"),
        ((RUN_ID, "a", 10**400), "finite"),
        ((RUN_ID, "a", None), "not NoneType"),
        ((RUN_ID, "a", "x" * 101), "label must be"),
        ((RUN_ID, "a", 1, {"why": 1}), "comment must be text"),
        ((RUN_ID, "a", 1, None, "search"), "span_id must be"),
    ],
)
def test_a_wrong_score_warns_and_never_raises(arguments, cause, warned):
    spanloom.score(*arguments)
    [warning] = warned()
    assert cause in warning
    assert spanloom.search_runs(status="awaited") == []


def test_an_unrecorded_run_is_not_scored(warned, monkeypatch):
    spanloom.score(spanloom.current_run_id(), "thumb", True)
    with spanloom.untraced():
        spanloom.score(RUN_ID, "thumb", True)
    monkeypatch.setenv("SPANLOOM_DISABLED", "1")
    spanloom.score(RUN_ID, "thumb", True)
    assert (warned(), stored_bytes()) == ([], b"")


def test_a_score_is_masked_like_its_run():
    with spanloom.start_run("chat", anonymizer=spanloom.PatternAnonymizer()) as run:
        spanloom.score(run.id, "by", "ann@example.com", f"Mail ann@example.com {KEY} \ud800")
    spanloom.configure(capture_content=False)
    spanloom.score(run.id, "stars", Decimal("4.5"), "Private words")
    assert said(only_run()) == [("by", "[email]", "Mail [email] [masked] ?"), ("stars", 4.5, None)]
    assert not any(each in stored_bytes() for each in (b"ann@", KEY.encode(), b"Private"))


def test_the_command_scores_and_thumbs_down_runs_are_one_export():
    spanloom.SqliteSink("spanloom.db").emit([*RUN, *sample_run(2)])
    span_id = RUN[0].span.id
    for value in "-1", "0.5", "Nice one", "FALSE":
        assert cli("score", RUN_ID, "thumb", value).status == 0
    given = cli_json("score", RUN_ID, "tone", "3", "--span", span_id, "--comment", f"=1 {KEY}")
    assert (given["value"], given["comment"], given["span_id"]) == (3, "=1 [masked]", span_id)
    assert cli_json("export", "--score", "thumb=false", "-o", "down.jsonl")["copied"] == 1
    exported = cli_json("show", "down.jsonl")["scores"]
    assert [repr(each["value"]) for each in exported] == ["-1", "0.5", "'Nice one'", "False", "3"]
    assert exported[-1] == given
    [row] = csv.DictReader(io.StringIO(cli("runs", "--score", "tone>2", "--csv").out))
    assert '"name":"tone"' in row["scores"]
    for wrong, cause in [
        (("f" * 32, "a", "1"), "no run"),
        (("last", "a", "nan"), "finite"),
        (("last", "a", "--coment=x"), "no option"),
        (("last", "a", "1", "--span=ff"), "no span"),
    ]:
        result = cli("score", *wrong)
        assert (result.status, cause in result.err) == (2, True)
    Path("down.jsonl").unlink()
    assert cli("delete", RUN_ID).status == 0
    assert b"Nice one" not in stored_bytes()


@pytest.mark.slow
def test_over_http_a_key_scores_only_its_own_project():
    def key(project, role):
        made = cli_json(
            "keys", "create", f"--project={project}", f"--role={role}", "--uri=server.db"
        )
        return {"Authorization": f"Bearer {made['key']}"}

    shop, bank, reader = key("shop", "write"), key("bank", "admin"), key("shop", "read")
    body = {"run_id": RUN_ID, "name": "thumb", "value": False, "comment": KEY}
    with serving_store(auth=True) as url, httpx.Client(base_url=url) as client:

        def post(headers, **changes):
            return client.post("/api/scores", headers=headers, json=body | changes)

        assert [post(each).status_code for each in ({}, reader, shop)] == [401, 403, 200]
        assert post(bank, name="early").status_code == 200
        assert "thumb" not in client.get(f"/api/runs/{RUN_ID}/events", headers=bank).text
        client.post("/api/events", headers=shop, content=spanloom.stores.encode_batch(RUN))
        assert post(bank, name="late").status_code == 404
        for wrong in {"value": None}, {"run_id": "last"}, {"project": "bank"}, {"name": ""}:
            answer = post(shop, **wrong)
            assert (answer.status_code, next(iter(wrong)) in answer.text) == (400, True)
        assert post(shop, comment="x" * 100_000).status_code == 413
        assert client.get("/api/runs?score=thumb", headers=reader).status_code == 400
        [run] = client.get("/api/runs?score=thumb<0.5", headers=reader).json()["runs"]
    assert [(s["name"], s["value"], s["comment"]) for s in run["scores"]] == [
        ("thumb", False, "[masked]")
    ]

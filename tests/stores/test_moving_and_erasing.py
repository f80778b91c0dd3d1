"""`export`, `import`, `scrub`, `delete` and `prune`."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

import spanloom
from spanloom._stores.sql.database import as_str
from spanloom.stores import RunQuery, open_store
from spanloom.testing._samples import sample_run
from support.apps.deep import QUESTION, deep_agent
from support.cli import cli, cli_json
from support.provider.clients import chat_openai
from support.runs import stored_bytes
from support.server import serving_store

SECRET = "Zoë Quist"


@pytest.fixture(params=["runs.db", "runs.jsonl"])
def store(request):
    spanloom.set_tracking_uri(request.param)
    return request.param


def everything(uri=None):
    return [spanloom.get_run(run.id, uri=uri) for run in spanloom.search_runs(uri=uri)]


def mention_everywhere(text):
    with (
        contextlib.suppress(ValueError),
        spanloom.start_run(
            text, session_id=text, tags=[text], input={text: "padding " * 99 + text}
        ),
    ):
        spanloom.log_event(text, who=text.upper())
        with spanloom.span("look up", kind="tool", input=f'{{"name": {text!a}}}'):
            raise ValueError(f"no such person: {text}")


@pytest.mark.parametrize("target", ["copy.db", "copy.jsonl"])
def test_runs_move_whole_and_a_repeat_changes_nothing(provider, autolog, store, target):
    deep_agent(provider).invoke(QUESTION)
    mention_everywhere(SECRET)
    assert cli_json("export", "last", "-o", "runs out.jsonl")["copied"] == 1
    assert cli_json("export", "-o", "runs out.jsonl") == {"copied": 1, "already_there": 1}
    exported = Path("runs out.jsonl").read_bytes()
    for copied in 2, 0:
        assert cli_json("import", "runs out.jsonl", "--uri", target)["copied"] == copied
        assert everything(target) == everything()
    cli_json("export", "-o", "runs out.jsonl")
    assert Path("runs out.jsonl").read_bytes() == exported


def test_a_run_exported_while_open_is_completed_by_the_next_export(store):
    with spanloom.start_run("job"):
        cli_json("export", "-o", "out.jsonl")
    cli_json("export", "-o", "out.jsonl")
    assert everything("out.jsonl") == everything()


def test_a_bad_file_imports_nothing(store):
    spanloom.JsonlSink("in.jsonl").emit(sample_run())
    Path("in.jsonl").write_bytes(Path("in.jsonl").read_bytes() + b"oops\n")
    assert (cli("import", "in.jsonl").status, everything()) == (2, [])


def test_scrubbed_text_is_gone_from_the_bytes_while_the_app_has_the_store_open(
    provider, autolog, store
):
    chat_openai(provider).invoke(f"Who is {SECRET}?")
    mention_everywhere(SECRET)
    spanloom.log_event("unrelated")
    with open_store() as indexed:
        assert len(indexed.search(RunQuery(words="quist"))) == 2
    before = everything()
    assert len(cli_json("scrub", "--match", "quist", "--dry-run")) == 2
    assert everything() == before
    assert cli("scrub", "--match", "quist").out.endswith("Scrubbed 2 runs.\n")
    assert b"quist" not in stored_bytes().lower()
    after = everything()
    assert (after[0], after[2].question) == (before[0], "Who is Zoë [scrubbed]?")
    assert (after[2].usage, after[2].cost_usd) == (before[2].usage, before[2].cost_usd)


@pytest.mark.parametrize("command", ["delete 00000000000000000000000000000001", "prune --keep 1"])
def test_deleted_text_is_gone_from_the_bytes(store, command):
    sink = (spanloom.JsonlSink if store.endswith("jsonl") else spanloom.SqliteSink)(store)
    sink.emit([*sample_run(1, question=SECRET), *sample_run(2)])
    kept = everything()[0]
    assert cli(*command.split(), "--dry-run").out.endswith("Would delete 1 run.\n")
    assert SECRET.encode() in stored_bytes()
    assert cli(*command.split()).status == 0
    assert SECRET.encode() not in stored_bytes()
    assert everything() == [kept]
    sink.close()


def test_pruning_by_age_spares_new_and_running_runs(store):
    spanloom.JsonlSink("old.jsonl").emit(sample_run())
    cli_json("import", "old.jsonl")
    spanloom.log_event("new")
    with spanloom.start_run("going"):
        assert len(cli_json("prune", "--older-than", "2026-01-03")) == 1
        assert cli_json("prune", "--older-than", "30d") == []
        assert len(cli_json("prune", "--keep", "0")) == 1
    assert [run.name for run in everything()] == ["going"]


def test_a_run_that_is_scrubbed_while_open_stays_whole(provider, autolog, store):
    history = [("system", "Be brief."), ("user", SECRET)]
    with spanloom.start_run("chat"):
        chat_openai(provider).invoke(history)
        assert "Repeat this" in cli("scrub", "--match", SECRET).out
        chat_openai(provider).invoke([*history, ("user", "Again")])
    assert [len(span.input) for span in spanloom.get_run("last").spans[1:]] == [2, 3]


def test_a_reader_that_keeps_the_log_alive_is_reported(monkeypatch):
    monkeypatch.setattr("spanloom._stores.sqlite.database._PATIENT_SECONDS", 0.05)
    mention_everywhere(SECRET)
    spanloom.flush()
    reader = sqlite3.connect("spanloom.db", isolation_level=None)
    reader.execute("BEGIN").execute("SELECT * FROM events").fetchall()
    result = cli("scrub", "--match", "Quist")
    assert (result.status, "still in its write-ahead log" in result.err) == (2, True)
    reader.close()
    assert cli("scrub", "--match", "Quist").status == 0
    assert b"quist" not in stored_bytes().lower()


@pytest.mark.slow
def test_a_scrub_through_a_server_reaches_text_that_no_run_shows_in_the_keys_project(
    shared_uri, monkeypatch
):
    def projects():
        with store._database.reading() as db:
            rows = db.run("SELECT project, body FROM texts")
        return {as_str(project) for project, body in rows if b"Quist" in body}

    admin, reader = (
        cli_json("keys", "create", "--project=shop", f"--role={role}", "--uri", shared_uri)["key"]
        for role in ("admin", "read")
    )
    with open_store(shared_uri) as store, serving_store(shared_uri, auth=True) as url:
        for number, project in enumerate(["shop", "bank"], 1):
            store.emit(sample_run(number, project=project, question=SECRET)[:1])
            store.emit(sample_run(number, project=project))
        assert projects() == {"shop", "bank"}
        with pytest.raises(spanloom.StoreError, match="403"):
            spanloom.HttpSink(url, reader).holding(["quist"])
        with pytest.raises(spanloom.StoreError, match="400"):
            spanloom.HttpSink(url, admin).holding([""])
        assert spanloom.HttpSink(url, admin).holding(["quist"]) == [f"{1:032x}"]
        before = everything(shared_uri)
        monkeypatch.setenv("SPANLOOM_API_KEY", admin)
        assert cli_json("scrub", "--match=quist", "--uri", url) == []
        assert (projects(), everything(shared_uri)) == ({"bank"}, before)


def test_a_delete_that_was_cut_short_is_ended_by_its_repeat(monkeypatch):
    (app := spanloom.SqliteSink("spanloom.db")).emit(sample_run(question=SECRET))
    with monkeypatch.context() as patch:
        patch.setattr("spanloom._stores.sqlite.database.Database.erase_free_space", lambda _: None)
        cli("delete", f"{1:032x}")
    assert SECRET.encode() in stored_bytes()
    assert "no run" in cli("delete", f"{1:032x}").err
    assert SECRET.encode() not in stored_bytes()
    app.close()


def test_a_conversation_takes_linear_room(provider, autolog, store):
    model, history = chat_openai(provider), []
    with spanloom.start_run("chat"):
        for turn in range(20):
            history += [("user", f"question {turn}.")]
            history += [model.invoke(history)]
    assert len(spanloom.get_run("last").spans[-1].input) == 39
    cli_json("export", "-o", copy := f"copy/{store}")
    # Once as a message of the spans, and once as the provider got it.
    assert Path(copy).read_bytes().count(b"question 0.") == 2

"""What arrives after an erasure or during an edit, as commands and servers meet it."""

import json
import threading
from datetime import timedelta
from pathlib import Path

import httpx
import pytest
from msgspec import structs

import spanloom
from spanloom._runs.edits import TextEditor
from spanloom._schema.scores import score_mark
from spanloom._stores.texts import Packer
from spanloom.stores import ErasingStore, RunQuery, assemble, open_store
from spanloom.testing._samples import sample_run
from spanloom.testing.contracts import _label, _replacing, _run_of
from spanloom_server import create_app
from support.cli import cli, cli_json
from support.provider import clients
from support.runs import stored_bytes
from support.server import serving, serving_store

SECRET = "Zoë Quist"
USER = "zoe.quist@example.com"


def run_id(number):
    return f"{number:032x}"


def numbers(uri):
    return [int(run.id, 16) for run in spanloom.search_runs(uri=uri)]


def emit(uri, *batches):
    with open_store(uri) as store:
        for batch in batches:
            store.emit(batch)


@pytest.fixture(params=["runs.db", "runs.jsonl", "served"])
def uri(request):
    """Stores whose bytes are in the test's folder."""
    if request.param != "served":
        emit(request.param, [])
        yield request.param
        return
    with serving_store() as url:
        yield url


def test_a_live_run_of_an_erased_user_leaves_nothing_not_even_the_user(uri):
    spanloom.set_tracking_uri(uri)
    with spanloom.start_run("chat", user_id=USER):
        spanloom.flush()
        assert len(cli_json("delete", "--user", USER)) == 1
        with spanloom.span("turn", input=SECRET):
            spanloom.score(spanloom.current_run_id(), "thumb", False, comment=SECRET)
    assert spanloom.flush() is True
    assert b"quist" not in stored_bytes().lower()
    with spanloom.start_run("a new chat", user_id=USER):
        pass
    assert [run.name for run in spanloom.search_runs()] == ["a new chat"]


def test_a_late_label_leaves_no_bytes_of_what_came_before(uri):
    spanloom.set_tracking_uri(uri)
    with spanloom.start_run("chat", input=SECRET * 30):
        assert b"Quist" in stored_bytes()
        assert cli_json("delete", "--user", USER) == []
        spanloom.update_run(user_id=USER)
        assert b"quist" not in stored_bytes().lower()
    assert spanloom.search_runs() == []


def test_a_user_whom_only_a_framework_was_told_stays_erased(provider, autolog):
    with spanloom.start_run("chat"):
        cli_json("delete", "--user", USER)
        clients.chat_openai(provider).invoke(SECRET, {"metadata": {"langfuse_user_id": USER}})
    assert b"quist" not in stored_bytes().lower()


def test_a_dry_run_blocks_nothing(uri):
    emit(uri, _run_of(USER, 1))
    for command in ["delete", "--user", USER], ["delete", run_id(1)], ["prune", "--keep", "0"]:
        assert cli_json(*command, "--dry-run", "--uri", uri) == [run_id(1)]
    emit(uri, _run_of(USER, 2), [_label(1, tags=["late"])])
    assert [run.tags for run in spanloom.search_runs(uri=uri)] == [None, ["late"]]


def test_two_stores_keep_one_user_under_different_hashes():
    for name in "a.jsonl", "b.jsonl":
        spanloom.JsonlSink(name).delete_user(USER)
    a, b = (json.loads(Path(name).read_text().splitlines()[1]) for name in ("a.jsonl", "b.jsonl"))
    assert a["users"][0][0] != b["users"][0][0]


@pytest.mark.slow
def test_a_spool_and_otlp_bring_nothing_back_and_their_senders_succeed(shared_uri):
    def trace(number, **attributes):
        span = {"traceId": run_id(number), "spanId": "5" * 16, "name": "late"}
        span |= {"startTimeUnixNano": str(1767225600 * 10**9)}
        span |= {"endTimeUnixNano": str(1767225601 * 10**9)}
        span["attributes"] = [
            {"key": k, "value": {"stringValue": v}} for k, v in attributes.items()
        ]
        return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}

    key = cli_json("keys", "create", "--project=shop", "--role=admin", "--uri", shared_uri)["key"]
    with serving_store(shared_uri, auth=True) as url:
        sink = spanloom.HttpSink(url, key)
        sink.emit(sample_run(1))
        sink.delete([run_id(1)])
        sink.delete_user(USER)
        sink.keep_for_later([*sample_run(1), *_run_of(USER, 2), *sample_run(3)])
        assert sink.flush(30) is True
        score = {"run_id": run_id(2), "name": "thumb", "value": True}
        sent = [("/v1/traces", trace(1)), ("/v1/traces", trace(4, **{"user.id": USER}))]
        sent += [("/v1/traces", trace(5, **{"user.id": "bob"})), ("/api/scores", score)]
        for path, body in sent:
            headers = {"Authorization": f"Bearer {key}"}
            assert httpx.post(url + path, json=body, headers=headers).status_code == 200
        assert (numbers(shared_uri), sink.events(run_id(2))) == ([3, 5], [])


@pytest.mark.slow
def test_a_key_erases_blocks_and_restores_only_in_its_project(shared_uri):
    key = cli_json("keys", "create", "--project=shop", "--role=admin", "--uri", shared_uri)["key"]
    scores = [score_mark(each, run_id(5), "thumb", True, None, None) for each in ("shop", "bank")]
    with open_store(shared_uri) as store, serving_store(shared_uri, auth=True) as url:
        store.emit([*_run_of(USER, 1, "bank"), *sample_run(2, project="bank"), scores[0]])
        store.emit(scores[1:])
        store.delete([run_id(2)])
        theirs = spanloom.HttpSink(url, key)
        with pytest.raises(spanloom.StoreError, match="another project"):
            theirs.delete_user(USER, "bank")
        assert theirs.delete_user(USER) == []
        theirs.delete([run_id(1), run_id(4), run_id(5)])
        theirs.restore([("bank", run_id(2))])
        assert theirs.erased([("bank", run_id(2))]) == {}
        assert [event.project for event in store.events(run_id(5))] == ["bank"]
        for number in 2, 3, 4:
            store.emit(_run_of(USER, number, "bank"))
        assert numbers(shared_uri) == [4, 3, 1]


def test_import_restores_what_was_pruned_and_says_what_it_leaves_out(uri):
    emit("backup.jsonl", sample_run(1), _run_of(USER, 2), _run_of(USER, 3), sample_run(4))
    emit(uri, sample_run(1), _run_of(USER, 2), sample_run(4))
    assert len(cli_json("prune", "--keep", "1", "--uri", uri)) == 2
    assert cli_json("delete", "--user", USER, "--uri", uri) == []
    assert cli("export", "--uri=backup.jsonl", "-o", uri).out.splitlines()[1:3] == [
        "Left out 2 runs deleted there before. `spanloom import` restores such runs.",
        "Left out 1 run of erased users.",
    ]
    assert cli("import", "backup.jsonl", "--uri", uri).out.splitlines() == [
        "Imported 1 run (1 already there)",
        "Left out 2 runs of erased users.",
    ]
    again = cli_json("import", "backup.jsonl", "--uri", uri)
    assert again == {"copied": 0, "already_there": 2, "of_erased_users": 2}
    assert numbers(uri) == [4, 1]


class PlugInStore:
    """Has only the methods of `Store`, and forgets what it deletes."""

    def __init__(self):
        self._runs = spanloom.MemorySink()
        for name in "emit", "flush", "close", "search", "aggregate", "events", "rewrite":
            setattr(self, name, getattr(self._runs, name))

    def delete(self, run_ids):
        self._runs.rewrite(run_ids, lambda events: [])


@pytest.mark.slow
@pytest.mark.parametrize("is_served", [False, True])
def test_a_store_that_cannot_remember_works_and_is_named(is_served, warned):
    store = PlugInStore()
    assert not isinstance(store, ErasingStore)
    store.emit([*_run_of(USER, 1), *sample_run(2)])
    with serving(create_app(store, auth=False)) as url:
        spanloom.configure(sinks=[url if is_served else store])
        assert cli("scrub", "--match", "parcel").out.endswith("Scrubbed 2 runs.\n")
        result = cli("delete", "--user", USER)
    assert result.out.endswith("Deleted 1 run.\n")
    assert "does not remember" in result.err + "".join(warned())
    assert [run.question for run in store.search(RunQuery())] == ["Where is my [scrubbed]?"]


def test_the_end_of_a_span_that_was_open_during_a_scrub_does_not_bring_the_text_back(uri):
    spanloom.set_tracking_uri(uri)
    with spanloom.start_run("done", input=SECRET):
        pass
    labels = {"user_id": SECRET, "metadata": {SECRET: 1}}
    with (
        spanloom.start_run(f"for {SECRET}", input={"who": [SECRET * 30, 7]}, **labels) as live,
        spanloom.span("look up", input=f"{SECRET} and {SECRET}"),
    ):
        lines = cli("scrub", "--match", "quist").out.splitlines()
        assert lines[-3:] == [
            "Scrubbed 2 runs.",
            "These runs have not ended, and may write the text again. Repeat this when they have:",
            live.id,
        ]
    assert b"quist" not in stored_bytes().lower()
    run = spanloom.get_run(live.id)
    assert (run.status, run.spans[1].input) == ("ok", "Zoë [scrubbed] and Zoë [scrubbed]")


def test_an_end_whose_input_has_changed_keeps_it():
    events = sample_run()
    emit("runs.db", events[:1])
    cli_json("scrub", "--match=parcel", "--uri=runs.db")
    emit("runs.db", sample_run(question="Where is my parcel now"))
    assert spanloom.get_run("runs.db").question == "Where is my parcel now"


def test_a_scrubbed_run_that_is_sent_again_stores_no_text(uri):
    emit(uri, sample_run(question=SECRET))
    cli_json("scrub", "--match=quist", "--uri", uri)
    emit(uri, sample_run(question=SECRET))
    assert b"quist" not in stored_bytes().lower()


def test_a_run_that_ends_during_a_scrub_is_scrubbed_once_more(monkeypatch):
    events = sample_run(question=SECRET)
    emit("runs.db", events[:1])

    def rewrite_then_end(store, run_ids, edit, rewrite=spanloom.SqliteSink.rewrite):
        rewrite(store, run_ids, edit)
        emit("runs.db", events)

    monkeypatch.setattr(spanloom.SqliteSink, "rewrite", rewrite_then_end)
    assert cli("scrub", "--match=quist", "--uri=runs.db").out.endswith("Scrubbed 1 run.\n")
    assert b"quist" not in stored_bytes().lower()


def marks(first, count, text="parcel"):
    [mark] = [event for event in sample_run() if isinstance(event, spanloom.Mark)]
    return [
        structs.replace(mark, id=f"{number:016x}", name=f"{text} {number}", attrs={})
        for number in range(first, first + count)
    ]


@pytest.mark.slow
def test_an_edit_ends_on_a_run_that_never_stops_growing(shared_uri):
    """Each time that the edit runs, something new arrives and the heartbeat moves on."""
    sent = [*sample_run()[:1], *marks(1, 5)]

    def edit(events):
        beat = structs.replace(sent[1], at=sent[1].at + timedelta(seconds=len(sent)))
        sent.extend([*marks(len(sent), 1, "new"), beat])
        emit(shared_uri, sent[-2:])
        return _replacing("parcel", "box")(events)

    emit(shared_uri, sent)
    with serving_store(shared_uri) as url:
        spanloom.HttpSink(url).rewrite([run_id(1)], edit)
    names = {mark.name for mark in spanloom.get_run(run_id(1), uri=shared_uri).marks}
    assert names == {"parcel 1", "box 2", "box 3", "box 4", "box 5", "new 6"}


@pytest.mark.slow
def test_a_run_larger_than_a_request_is_edited_once_even_beside_another_edit(monkeypatch):
    emit("server.db", [*sample_run(), *marks(1, 100)])
    monkeypatch.setattr("spanloom_server._bodies.MAX_INFLATED_BYTES", 8000)
    statuses = []

    def note(response):
        if response.request.method == "PATCH":
            statuses.append(response.status_code)
            if statuses.count(200) == 1:
                spanloom.SqliteSink("server.db").rewrite([run_id(1)], _replacing("99", "last"))

    with serving_store() as url, httpx.Client(event_hooks={"response": [note]}) as client:
        spanloom.HttpSink(url, client=client).rewrite([run_id(1)], _replacing("parcel", "parcels"))
    assert 413 in statuses
    names = {mark.name for mark in spanloom.get_run("server.db").marks}
    assert names == {"retry", *(f"parcels {n}".replace("99", "last") for n in range(1, 101))}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("events", b"[]\n"),
        ("events", b"{}\n" + spanloom.stores.encode_batch(sample_run())),
        ("delete-user", b'{"user_id": ""}'),
        ("delete-user", b'{"user_id": "ann", "projects": "shop"}'),
        ("restore", b'["a"]'),
    ],
    ids=["no fingerprints", "an unnamed run", "no user", "a mistyped field", "no pair"],
)
def test_a_malformed_request_is_refused(path, body):
    with serving_store() as url:
        answer = httpx.request(
            "PATCH" if path == "events" else "POST", f"{url}/api/{path}", content=body
        )
    assert answer.status_code == 400


@pytest.mark.slow
def test_a_label_and_an_early_start_that_arrive_side_by_side_are_both_seen(postgres):
    with open_store(postgres.new_database()) as store:
        store.delete_user(USER)
        together = threading.Barrier(2)

        def send(batches):
            for batch in batches:
                together.wait()
                store.emit(batch)

        labels = [[_label(number, user_id=USER)] for number in range(1, 16)]
        other = threading.Thread(target=send, args=(labels,))
        other.start()
        send([sample_run(number) for number in range(1, 16)])
        other.join()
        assert store.search(RunQuery()) == []


@pytest.mark.parametrize("is_served", [False, True])
def test_the_work_of_a_scrub_grows_as_the_conversation_does(provider, autolog, is_served):
    def steps(turns):
        spanloom.set_tracking_uri(path := f"{turns}.db")
        history = [{"role": "user", "content": SECRET}]
        with httpx.Client() as http, spanloom.start_run("chat"):
            for turn in range(turns):
                asked = {"model": "gpt-5", "messages": history}
                http.post(f"{provider.url}/v1/chat/completions", json=asked)
                history.append({"role": "assistant", "content": f"answer {turn}"})
                history.append({"role": "user", "content": f"question {turn}"})
        spanloom.flush()
        calls = []
        with serving_store(path) as url, pytest.MonkeyPatch.context() as patch:
            for owner, name in (TextEditor, "_value"), (Packer, "_add"):
                method = getattr(owner, name)
                patch.setattr(owner, name, lambda *a, m=method: calls.append(1) or m(*a))
            assert len(cli_json("scrub", "--match=quist", "--uri", url if is_served else path)) == 1
        with open_store(path) as store:
            assert len(assemble(store.events(spanloom.get_run(path).id)).spans) == turns + 1
        return len(calls)

    assert steps(60) < 4.4 * steps(15)

"""Old runs lose their content, or go: by `prune`, and by the server's own job."""

import itertools
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from msgspec import structs

import spanloom
from spanloom import Mark, SpanEnd
from spanloom._queries import retention
from spanloom._runs.content import without_content
from spanloom._stores.sqlite.transaction import Transaction
from spanloom._viewer.story import story_view
from spanloom.records import ExchangeRecord, MediaRecord, ScoreRecord
from spanloom.stores import Retention, RunQuery, open_store
from spanloom.testing._samples import sample_run
from spanloom_server import create_app
from support.cli import cli, cli_json
from support.provider import clients
from support.runs import stored_bytes
from support.server import serving, serving_store

SECRET = "quistgaard"
LONG = f"{SECRET} " * 100


def aged(number, days, said=SECRET):
    """Make a run that began some days ago, with `said` wherever content can be."""
    events = sample_run(number)
    began = datetime.now(UTC) - timedelta(days=days)
    for event in events:
        if isinstance(event, Mark):
            continue
        attrs = event.span.attrs | {"note": said}
        event.span = structs.replace(
            event.span, started_at=began, input=f"{said} " * 100, output=said, attrs=attrs
        )
    events = [event for event in events if not isinstance(event, Mark)]
    place = {"run_id": events[0].run_id, "project": events[0].project, "at": began}
    return [
        *events,
        Mark(id="f" * 16, name="note", attrs={"said": said}, **place),
        ScoreRecord("thumb", True, said).to_mark(id="b" * 16, **place),
        MediaRecord("c" * 64, said * 50).to_mark(id="c" * 16, **place),
        ExchangeRecord("http://x", {}, {}, reply=said).to_mark(id="d" * 16, **place),
    ]


def late_span(events):
    end = next(event for event in events if isinstance(event, SpanEnd) and event.span.parent_id)
    span = structs.replace(end.span, id="e" * 16, kind="tool", model=None, usage=None, billing=None)
    return structs.replace(end, span=structs.replace(span, cost_usd=None, price_source=None))


def emptied(uri):
    return {int(run.id, 16): run.content_removed for run in spanloom.search_runs(uri=uri)}


def what_stays(uri, number):
    run = spanloom.get_run(f"{number:032x}", uri=uri)
    tree = [(s.id, s.parent_id, s.name, s.status, s.duration_ms, s.usage) for s in run.spans]
    scores = [(score.name, score.value) for score in run.scores]
    return tree, scores, run.user_id, run.tags, cli_json("cost", "--by=model", "--uri", uri)


def assert_gone(store):
    assert not store.search(RunQuery(words=SECRET))
    assert SECRET not in repr([store.events(run.id) for run in store.search(RunQuery())])
    assert SECRET.encode() not in stored_bytes()


class InEveryStore:
    def test_content_goes_and_stays_away_and_the_rest_stays(self, uri):
        old = aged(1, days=40)
        with open_store(uri) as store:
            store.emit([*old, *aged(2, days=1, said="recent")])
            assert len(store.search(RunQuery(words=SECRET))) == 1
            before = what_stays(uri, 1)
            prune = "prune", "--content-only", "--older-than=30d", "--uri", uri
            assert len(cli_json(*prune, "--dry-run")) == 1
            assert emptied(uri) == {1: False, 2: False}

            assert cli_json(*prune) == [f"{1:032x}"]
            assert emptied(uri) == {1: True, 2: False}
            assert what_stays(uri, 1) == before
            assert len(store.search(RunQuery(words="recent"))) == 1
            assert_gone(store)

            store.emit([late_span(old)])
            store.emit(old)
            assert len(what_stays(uri, 1)[0]) == len(before[0]) + 1
            assert_gone(store)
            assert [int(r.id, 16) for r in store.search(RunQuery(content_removed=False))] == [2]
            assert cli_json(*prune) == []

    def test_what_arrives_during_the_removal_loses_its_content_too(self, uri):
        old = aged(1, days=40)
        with open_store(uri) as store, open_store(uri) as other:
            store.emit(old)
            writer = threading.Thread(target=other.emit, args=([late_span(old)],))

            def edit(events):
                if writer.ident is None:
                    writer.start()
                    # A file is locked during the edit, so there the write must wait.
                    writer.join(0.3)
                return without_content(events)

            store.rewrite([old[0].run_id], edit)
            writer.join()
            if uri.startswith("clickhouse"):
                # Without transactions, it is the next pruning that finds it.
                Retention(store, None, "30d").step()
            assert "e" * 16 in [span[0] for span in what_stays(uri, 1)[0]]
            assert_gone(store)


class TestStores(InEveryStore):
    @pytest.fixture(params=["runs.db", "runs.jsonl", "served", "postgresql"])
    def uri(self, request):
        if request.param == "served":
            with serving_store() as url:
                yield url
        elif request.param == "postgresql":
            yield request.getfixturevalue("postgres").new_database()
        else:
            yield request.param


def test_a_real_run_says_that_its_content_is_gone(provider):
    with spanloom.start_run("chat", metadata={"plan": "pro"}):
        spanloom.autolog()
        messages = [{"role": "user", "content": LONG}]
        clients.plain_openai(provider).chat.completions.create(model="gpt-5", messages=messages)
        with pytest.raises(ValueError, match=SECRET), spanloom.span("mail", to=SECRET):
            raise ValueError(SECRET)
    cost = spanloom.get_run("last").cost_usd
    assert "Removed the content of 1 run." in cli("prune", "--content-only", "--keep=0").out

    run = spanloom.get_run("last")
    assert (run.cost_usd, run.metadata, run.error_count) == (cost, {"plan": "pro"}, 1)
    assert cost > 0
    assert SECRET.encode() not in stored_bytes()
    assert "content has been removed" in cli("show", "last").out
    assert "content has been removed" in cli("replay", "last", "--", "true").err
    assert "content has been removed" in story_view([run]).notes[0]


@pytest.mark.parametrize("choose", [retention.to_prune, retention.to_empty])
def test_a_run_that_arrives_while_old_ones_are_chosen_stays(choose, monkeypatch):
    with open_store("runs.db") as store:
        store.emit([*aged(1, days=3), *aged(2, days=2)])
        search = store.search

        def search_and_receive(query):
            found = search(query)
            store.emit(aged(3, days=0))
            return found

        monkeypatch.setattr(store, "search", search_and_receive)
        assert [int(run.id, 16) for run in choose(store, None, None, 2)] == [1]


def test_an_emptied_run_is_not_read_again(monkeypatch):
    with open_store("runs.db") as store:
        store.emit(aged(1, days=40))
        Retention(store, None, "30d").step()
        # This indexes it anew.
        assert len(store.search(RunQuery(content_removed=True))) == 1
        statements = []
        run = Transaction.run
        monkeypatch.setattr(
            Transaction, "run", lambda db, sql, *rest: statements.append(sql) or run(db, sql, *rest)
        )
        Retention(store, None, "30d").step()
    assert any("FROM run_rows" in sql for sql in statements)
    assert [sql for sql in statements if "FROM events" in sql] == []


@pytest.mark.slow
def test_two_servers_keep_the_ages_in_steps_beside_a_writer(shared_uri, monkeypatch, caplog):
    monkeypatch.setattr(retention, "_RUNS_A_STEP", 4)
    with open_store(shared_uri) as store:
        for number in range(1, 11):
            store.emit(aged(number, days=400 if number <= 5 else 40))
        apps = [create_app(shared_uri, keep="365d", keep_content="30d") for _ in range(2)]
        wanted = dict.fromkeys(range(6, 11), True)
        deadline = time.monotonic() + 60
        with serving(apps[0]), serving(apps[1]):
            for number in itertools.count(11):
                store.emit(aged(number, days=0, said="recent"))
                wanted[number] = False
                if emptied(shared_uri) == wanted or time.monotonic() > deadline:
                    break
                time.sleep(0.05)
        assert emptied(shared_uri) == wanted
        assert_gone(store)
    assert "retention failed" not in caplog.text


@pytest.mark.parametrize("flag", ["--keep", "--keep-content"])
@pytest.mark.parametrize("age", ["1000", "0d", "-1d", "3M", "2026-01-31", "", "9" * 400 + "w"])
def test_a_wrong_age_is_refused_at_start(flag, age):
    result = cli("ui", "--port=0", f"{flag}={age}")
    assert result.status == 2
    assert f"{flag} " in result.err
    assert "Spanloom is at" not in result.out

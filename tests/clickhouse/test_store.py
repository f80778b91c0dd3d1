"""The ClickHouse store, on chdb, the real engine embedded. `nox -s clickhouse` runs this."""

import contextlib
import itertools
import json
import random
import re
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest

import spanloom
from across import test_tool_costs
from compatibility.stored import (
    FORMATS,
    STORES,
    assert_answers,
    assert_erasures_hold,
    assert_indexed,
    assert_whole,
    expected_of,
)
from compatibility.upgrader import upgrade
from export.test_imports import NOTHING, OWN_SPANS
from spanloom._schema.events import ResumePoint, RunInfo
from spanloom.stores import (
    CostQuery,
    RunQuery,
    SpanQuery,
    assemble,
    next_page,
    open_store,
    queryable,
)
from spanloom.testing._samples import sample_run
from spanloom.testing.contracts import ErasingStoreContract, _label, _replacing
from stores import test_backups, test_media, test_retention, test_scores, test_traceparent
from stores.test_any_query import some_run, test_every_query_has_the_plain_answer  # noqa: F401
from stores.test_copies import (  # noqa: F401
    test_a_batch_is_billed_where_it_was_first_read,
    test_the_best_copy_pays_whenever_it_arrives_and_then_the_next,
    test_what_only_shares_the_id_pays_for_itself,
)
from stores.test_sums import (  # noqa: F401
    test_all_others_can_name_their_runs,
    test_costs_by_one_key_or_two_have_the_plain_answer,
    test_each_row_can_name_its_runs,
    test_every_tally_has_the_plain_answer,
    test_runs_that_failed_before_any_call_have_a_row_and_thumbs_stay_apart,
    test_scores_add_up_as_they_do_run_by_run,
)
from support.cli import cli, cli_json
from support.hosts import certificate
from support.postgres import free_port
from support.processes import run_program
from support.server import serving_store
from support.sightings import CALL, run_of, seen

pytest.importorskip("chdb", reason="it is large, so only `nox -s clickhouse` installs it")

import clickhouse_connect

from clickhouse.front import serving_engine
from spanloom_clickhouse import _events, _search, _store, _sums, _tables, _writes
from spanloom_clickhouse._database import Database

TABLES = "events", "texts", "run_texts", "writes", "erasures", "runs", "summaries"
TABLES += "edits", "erased_runs", "erased_users", "replies"


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """A process can have only one."""
    path = tmp_path_factory.mktemp("chdb")
    config = tmp_path_factory.mktemp("config") / "config.xml"
    allowed = f"<allowed_path>{path}/backups</allowed_path>"
    config.write_text(f"<clickhouse><backups>{allowed}</backups></clickhouse>")
    options = {"path": str(path), "chdb_options": {"config-file": str(config)}}
    with clickhouse_connect.get_client(interface="chdb", **options) as client:
        yield path, client


@pytest.fixture
def database(engine):
    engine[1].command(f"CREATE DATABASE {(name := f'd{uuid.uuid4().hex}')}")
    return name


@pytest.fixture
def uri(engine, database):
    return f"clickhouse://localhost/{database}?interface=chdb&path={engine[0]}"


@pytest.fixture
def store(uri):
    with open_store(uri) as opened:
        yield opened


class TestClickHouse(ErasingStoreContract):
    @pytest.fixture
    def sink(self, store):
        return store


class TestScores(test_scores.InEveryStore):
    pass


class TestToolCosts(test_tool_costs.InEveryStore):
    pass


class TestRetention(test_retention.InEveryStore):
    pass


def test_the_manuals_backup_restores_everything(engine, database, uri):
    path, client = engine

    def run(statement):
        statement = statement.replace("/backups/traces", f"{path}/backups/{database}")
        client.command(statement.replace("traces", database, 1))

    back_up, restore = test_backups.commands("ClickHouse")
    secret = test_backups.fill(uri)
    run(back_up)
    client.command(f"DROP DATABASE {database} SYNC")
    run(restore)
    test_backups.assert_restored(uri, secret)


class TestMedia(test_media.InEveryStore):
    pass


class TestProcesses(test_traceparent.InEveryStore):
    pass


def test_as_the_apps_sink(uri):
    spanloom.set_tracking_uri(uri)
    with spanloom.start_run("job", user_id="ann"):
        assert [run.status for run in spanloom.search_runs(user_id="ann")] == ["running"]
    assert [run["status"] for run in cli_json("runs", "--user=ann")] == ["ok"]


def test_as_the_servers_store_with_keys(uri, store):
    store.emit(sample_run(2, project="bank"))
    key = cli_json("keys", "create", "--project=shop", "--role=admin", "--uri", uri)
    with serving_store(uri, auth=True) as url:
        (theirs := spanloom.HttpSink(url, key["key"])).emit(sample_run(1))
        with pytest.raises(ValueError, match="another project"):
            theirs.emit(sample_run(2))
        assert [run.project for run in theirs.search(RunQuery())] == ["shop"]
        assert cli("keys", "revoke", key["id"], "--uri", uri).status == 0
        headers = {"Authorization": f"Bearer {key['key']}"}
        assert httpx.get(f"{url}/api/runs", headers=headers).status_code == 401


def test_a_text_is_stored_once_and_events_by_month(engine, database, store):
    for number in 1, 1, 2, 45 * 24 * 60:
        store.emit(sample_run(number))
    engine[1].command(f"OPTIMIZE TABLE {database}.spanloom_texts FINAL")
    assert store._db.rows("SELECT count() FROM spanloom_texts WHERE body LIKE '%parcel%'") == [(1,)]
    months = store._db.rows("SELECT DISTINCT _partition_id FROM spanloom_events ORDER BY 1")
    assert months == [("202601",), ("202602",)]


def test_a_run_whose_root_comes_last_and_from_the_month_before_is_one_run(store):
    events = sample_run(31 * 24 * 60)
    store.emit(events[1:-1])
    assert [run.started_at.month for run in store.search(RunQuery())] == [2]
    events[-1].span.started_at -= timedelta(minutes=1)
    store.emit(events[-1:])
    assert [(run.started_at.month, run.status) for run in store.search(RunQuery())] == [(1, "ok")]
    assert store.costs(CostQuery()).total.runs == 1
    assert store.search(RunQuery(since=events[1].span.started_at - timedelta(seconds=1))) == []


def test_the_server_indexes_ahead_only_the_runs_that_have_ended(store):
    store.emit([*sample_run(1), *sample_run(2)[:2]])
    assert store.catch_up() is False
    assert store._db.rows("SELECT id FROM spanloom_runs") == [(f"{1:032x}",)]


def stored(store):
    """Every row of the parts in use, also those that a DELETE statement would only hide."""
    every = "SELECT * FROM spanloom_{} SETTINGS apply_deleted_mask = 0"
    rows = [store._db.rows(every.format(name)) for name in TABLES]
    words = "SELECT token FROM mergeTreeTextIndex(currentDatabase(), spanloom_runs, by_word)"
    return str([rows, store._db.rows(words)]).lower()


@pytest.mark.parametrize("command", ["scrub --match quist", f"delete {1:032x}"])
def test_erased_text_is_in_no_part(uri, store, command):
    store.emit([*sample_run(1, question="Zoë Quist"), *sample_run(2)])
    assert (len(store.search(RunQuery(words="quist"))), "quist" in stored(store)) == (1, True)
    assert cli(*command.split(), "--uri", uri).status == 0
    assert (store.search(RunQuery(words="quist")), "quist" in stored(store)) == ([], False)
    assert spanloom.get_run(f"{2:032x}", uri=uri).spans == assemble(sample_run(2)).spans


@pytest.mark.parametrize("is_served", [False, True])
def test_a_scrub_reaches_the_text_of_a_start_that_its_end_has_replaced(uri, store, is_served):
    store.emit(sample_run(question="Zoë Quist")[:1])
    store.emit(sample_run())
    with serving_store(uri) if is_served else contextlib.nullcontext(uri) as named:
        assert cli_json("scrub", "--match=quist", "--uri", named) == []
    assert "quist" not in stored(store)
    assert spanloom.get_run("last", uri=uri).spans == assemble(sample_run()).spans


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_at(statement):
    """In the place of this statement, of those that change something."""
    count = itertools.count()

    def deadly(method):
        def call(*arguments, **values):
            if next(count) >= statement:
                raise Killed
            return method(*arguments, **values)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Database, "append", deadly(Database.append))
        patch.setattr(Database, "erase", deadly(Database.erase))
        with pytest.raises(Killed):
            yield


@pytest.mark.parametrize(
    ("command", "statements"),
    [("scrub --match quist", range(4, 17)), (f"delete {1:032x}", range(1, 10))],
)
def test_an_erasure_that_is_killed_loses_nothing_and_a_repeat_ends_it(
    uri, store, command, statements, monkeypatch
):
    monkeypatch.setattr(_writes, "_TURN_SECONDS", 0)
    store.emit(sample_run(2))
    for statement in statements:
        store.restore([("shop", f"{1:032x}")])
        store.emit(sample_run(1, question="Zoë Quist"))
        assert len(store.search(RunQuery(words="quist"))) == 1
        with killed_at(statement):
            cli(*command.split(), "--uri", uri)
        if "scrub" in command:
            assert [run.span_count for run in store.search(RunQuery())] == [3, 3]
        is_listed = len(store.search(RunQuery())) == 2
        assert (cli(*command.split(), "--uri", uri).status == 0) == is_listed
        assert "quist" not in stored(store), statement
        store.delete([f"{1:032x}"])
    assert spanloom.get_run("last", uri=uri).spans == assemble(sample_run(2)).spans


def test_a_server_ends_an_erasure_and_spares_what_came_since(store, monkeypatch):
    store.emit(sample_run(1, question="Zoë Quist"))
    with killed_at(3):
        store.delete([f"{1:032x}"])
    store.restore([("shop", f"{1:032x}")])
    store.emit(sample_run(1, question="Imported anew"))
    monkeypatch.setattr(_store, "_ERASING_SECONDS", 0)
    store.catch_up()
    assert "quist" not in stored(store)
    assert [run.question for run in store.search(RunQuery())] == ["Imported anew"]


def test_an_indexer_does_not_bring_back_a_run_that_was_erased_under_it(store, monkeypatch):
    def load_then_erase(db, run_ids, load=_events.load):
        found = load(db, run_ids)
        store.delete(run_ids)
        return found

    store.emit(sample_run(1, question="Zoë Quist"))
    monkeypatch.setattr(_events, "load", load_then_erase)
    store.catch_up()
    assert "quist" not in stored(store)


def test_a_late_label_and_a_repeated_run_leave_no_text_in_any_part(uri, store):
    store.emit([*sample_run(1, question="Zoë Quist")[:2], *sample_run(2, question="Quist too")])
    store.delete_user("zoe.quist")
    store.emit([_label(1, user_id="zoe.quist")])
    assert cli_json("scrub", "--match=quist", "--uri", uri) == [f"{2:032x}"]
    store.emit(sample_run(2, question="Quist too"))
    assert "quist" not in stored(store)


@pytest.mark.parametrize("table", ["run_texts", "texts", "events"])
def test_a_batch_that_is_under_way_during_a_rewrite_is_whole(store, monkeypatch, table):
    def rewrite_first(db, name, rows, append=Database.append):
        if name == table:
            monkeypatch.undo()
            store.rewrite([f"{1:032x}"], _replacing("retry", "again"))
        append(db, name, rows)

    store.emit(sample_run()[:1])
    monkeypatch.setattr(Database, "append", rewrite_first)
    store.emit(sample_run()[1:])
    assert assemble(store.events(f"{1:032x}")) == assemble(sample_run())


def test_a_batch_that_got_past_a_deletion_is_erased_by_the_next_query(store, monkeypatch):
    def delete_first(db, events, append=_events.append):
        store.delete([f"{1:032x}"])
        append(db, events)

    store.emit(sample_run()[:1])
    monkeypatch.setattr(_events, "append", delete_first)
    store.emit(sample_run(question="Zoë Quist"))
    assert (store.search(RunQuery()), "quist" in stored(store)) == ([], False)


def test_a_query_that_names_what_is_erased_is_kept_from_the_query_log(uri, store, monkeypatch):
    def query(client, sql, values=None, *, settings=None):
        if "quist" in f"{sql} {values}".lower():
            logged.append(settings != {"log_queries": 0})
        return original(client, sql, values, settings=settings)

    store.emit(sample_run(question="Zoë Quist"))
    with store._db._client() as client:
        logged, original = [], type(client).query
    monkeypatch.setattr(type(client), "query", query)
    for command in "scrub --match=quist", "delete --user=quist":
        assert cli(*command.split(), "--uri", uri).status == 0
    assert logged == [False] * 3


def test_format_2_is_read_as_it_is_and_upgraded_by_a_write(engine, database, uri, store):
    store.emit(sample_run(1))
    for name in "edits", "erased_runs", "erased_users", "replies", "scans":
        engine[1].command(f"DROP TABLE {database}.spanloom_{name}")
    engine[1].command(f"TRUNCATE TABLE {database}.spanloom_format")
    store._db.append("format", [(2,)])
    for command, number in ("runs", 2), ("delete last", 3):
        assert len(cli_json(*command.split(), "--uri", uri)) == 1
        assert store._db.rows("SELECT max(number) FROM spanloom_format") == [(number,)]


def test_a_copy_of_a_call_of_format_2_is_found(engine, database, uri, store):
    store.emit(run_of(1, seen("wire", 2)))
    for name in "replies", "scans":
        engine[1].command(f"DROP TABLE {database}.spanloom_{name}")
    engine[1].command(f"ALTER TABLE {database}.spanloom_runs DROP COLUMN call")
    engine[1].command(f"TRUNCATE TABLE {database}.spanloom_format")
    store._db.append("format", [(2,)])
    with open_store(uri) as later:
        by_provider = later.costs(CostQuery(by="provider")).rows
        assert [(row.key, row.cost_usd) for row in by_provider] == [("openai", CALL)]
        later.emit(run_of(2, seen("otel", 2)))
        assert [run.cost_usd for run in later.search(RunQuery())] == [0, CALL]
        assert later.costs(CostQuery(by="provider")).rows == by_provider
        assert later._db.rows("SELECT sum(length(call.names)) FROM spanloom_runs FINAL") == [(7,)]


def test_text_without_a_space_is_a_phrase(store):
    asked = ["customer-23 lost a parcel", "customer-7 lost parcel 23"]
    store.emit([event for n, text in enumerate(asked, 1) for event in sample_run(n, question=text)])
    for words, runs in ("customer-23", 1), ("parcel CUSTOMER_23", 1), ("customer 23", 2):
        assert len(store.search(RunQuery(words=words))) == runs
        assert store.costs(CostQuery(runs=RunQuery(words=words))).total.runs == runs


def test_a_search_in_content_reads_only_as_far_as_its_page(store, monkeypatch):
    store.emit([event for n in range(1, 8) for event in sample_run(n, question="un café")])
    store.search(RunQuery())
    loaded, load = [], _events.load
    monkeypatch.setattr("spanloom_clickhouse._index.RUNS_AT_ONCE", 2)
    monkeypatch.setattr(_events, "load", lambda db, ids: loaded.extend(ids) or load(db, ids))
    assert (len(store.search(RunQuery(text="cafe", limit=3))), len(loaded)) == (3, 4)
    assert store.costs(CostQuery(runs=RunQuery(words="café"))).total.runs == 7


@pytest.mark.parametrize("sort", ["started", "cost", "duration", "tokens"])
def test_a_page_of_spans_is_right_when_the_first_runs_do_not_hold_it(store, monkeypatch, sort):
    chance = random.Random(5)
    events = [event for number in range(30) for event in some_run(chance, number)]
    store.emit(events)
    (plain := spanloom.MemorySink()).emit(events)
    monkeypatch.setattr(_search, "_RUNS_AT_ONCE", 2)
    monkeypatch.setattr(_search, "_MOST_RANKED", 3)
    for kind in None, "tool":
        query = SpanQuery(kind=kind, sort=sort, limit=7)
        for _ in range(3):
            page = store.search_spans(query)
            assert page == queryable(plain).search_spans(query)
            query = next_page(query, page[-1])


def test_percentiles_that_are_sorted_on_disk_are_the_same(store, monkeypatch):
    def answers():
        groupings = "node", "project", "session", "day", "user", "tag", "meta.plan"
        costs = [store.costs(CostQuery(by=by, limit=3)).rows for by in groupings]
        rows = [(row.key, row.project, row.p50_ms, row.p95_ms) for each in costs for row in each]
        return rows, store.tally(RunQuery(), [], timed=True).run_ms

    chance = random.Random(6)
    store.emit([event for number in range(30) for event in some_run(chance, number)])
    expected = answers()
    assert len(set(expected[0])) > 10
    monkeypatch.setattr(_sums, "MOST_IN_MEMORY", 0)
    monkeypatch.delattr(_sums, "_percentiles_in_memory")
    assert answers() == expected


def test_a_page_of_spans_reads_no_events_and_few_runs(store, monkeypatch):
    store.emit([event for number in range(1, 21) for event in sample_run(number)])
    store.search(RunQuery(limit=1))
    read, summaries = [], _search.summaries
    monkeypatch.delattr(_events, "load")
    monkeypatch.setattr(_search, "_RUNS_AT_ONCE", 2)
    monkeypatch.setattr(_search, "summaries", lambda *a: read.extend(a[2]) or summaries(*a))
    found = store.search_spans(SpanQuery(kind="model", sort="cost", limit=3))
    assert ([int(span.run_id, 16) for span in found], len(read)) == ([20, 19, 18], 4)


def test_a_run_and_the_one_that_resumed_it_name_each_other(store):
    threads = [(False, True), (True, True), (False, False), (True, False)]
    for number, (resumed, paused) in enumerate(threads, 1):
        events = sample_run(number)
        events[-1].run = RunInfo(threads=[ResumePoint(key="t", resumed=resumed, paused=paused)])
        store.emit(events)
    ids = [f"{number:032x}" for number in range(1, 5)]
    assert store.resumers(ids) == {ids[0]: ids[1]}
    assert [run.resumes for run in store.search(RunQuery())] == [None, None, ids[0], None]


def test_over_https_with_a_password_and_a_private_authority(engine, database):
    certificate(authority := Path("ours.pem").absolute(), ["localhost"])
    with serving_engine(engine[0], authority, "me:p@ss") as port:
        uri = f"clickhouse://me:p%40ss@localhost:{port}/{database}?secure=true&compress=false"
        assert "CERTIFICATE_VERIFY_FAILED" in cli("runs", "--uri", uri).err
        uri += f"&ca_cert={authority}"
        assert "Authentication failed" in cli("runs", "--uri", uri.replace("p%40", "")).err
        with open_store(uri) as store:
            store.emit([event for number in range(1, 151) for event in sample_run(number)])
            store.delete([f"{number:032x}" for number in range(3, 2000)])
        assert [row["runs"] for row in cli_json("cost", "--uri", uri)] == [2]
        assert spanloom.get_run("last", uri=uri).spans == assemble(sample_run(2)).spans


def test_our_threads_import_nothing_from_a_cold_start(engine, database):
    certificate(authority := Path("ours.pem").absolute(), ["localhost"])
    with serving_engine(engine[0], authority, "me:pass") as port:
        uri = f"clickhouse://me:pass@localhost:{port}/{database}?secure=true&compress=false"
        done = run_program(OWN_SPANS, SPANLOOM_TRACKING_URI=f"{uri}&ca_cert={authority}")
    assert done.stdout == NOTHING


def restore(number, engine):
    """Make a new copy of a format's store, and return its URI. Format 1 had no ClickHouse."""
    path, client = engine
    client.command(f"CREATE DATABASE {(name := f'd{uuid.uuid4().hex}')}")
    with clickhouse_connect.get_client(interface="chdb", path=str(path), database=name) as db:
        for statement in json.loads((STORES / f"{number}/clickhouse.json").read_text()):
            db.raw_query(statement)
    return f"clickhouse://localhost/{name}?interface=chdb&path={path}"


@pytest.mark.parametrize("number", FORMATS[1:])
def test_what_an_earlier_version_stored_opens_whole(engine, number):
    assert_whole(uri := restore(number, engine), expected := expected_of(number))
    assert_answers(uri, expected)
    with serving_store(uri, auth=True) as url:
        theirs = spanloom.HttpSink(url, expected["keys"]["clickhouse"])
        assert [run.project for run in theirs.search(RunQuery())] == ["shop"]
    if number >= 3:
        assert_erasures_hold(uri, expected)
    assert_indexed(uri, expected)


@pytest.mark.parametrize("number", FORMATS)
def test_the_export_of_each_format_is_imported_whole(uri, number):
    assert cli("import", STORES / f"{number}/runs.jsonl", "--uri", uri).status == 0
    assert_whole(uri, expected_of(number))


@contextlib.contextmanager
def killed_after(changes, client_class):
    """In the place of the next of the driver's statements that change something."""
    count = itertools.count()

    def deadly(method):
        def call(client, sql_or_table, *arguments, **options):
            if not sql_or_table.startswith(("SELECT", "EXISTS")) and next(count) >= changes:
                raise Killed
            return method(client, sql_or_table, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client_class, "command", deadly(client_class.command))
        patch.setattr(client_class, "insert", deadly(client_class.insert))
        yield


@pytest.mark.timeout(900)
def test_an_upgrade_loses_nothing_whichever_statement_is_killed(engine, monkeypatch):
    monkeypatch.setattr("spanloom_clickhouse._index.RUNS_AT_ONCE", 3)
    expected = expected_of(2)
    for changes in itertools.count():
        uri = restore(2, engine)
        is_killed = True
        with contextlib.suppress(Killed), killed_after(changes, type(engine[1])):
            upgrade(uri)
            is_killed = False
        assert_whole(uri, expected)
        assert_indexed(uri, expected)
        if not is_killed:
            break
    assert changes > len(_tables.TABLES)


def test_the_engine_can_parse_the_tables_of_a_replicated_database(engine):
    for name in _tables.TABLES:
        parsed = engine[1].query(f"EXPLAIN AST {_tables.creation(name, is_replicated=True)}")
        assert re.search(r"Replicated\w+MergeTree", str(parsed.result_rows))


def test_a_table_that_drops_repeated_batches_as_a_replicated_one_does_takes_ours(store):
    store._db.rows(
        "ALTER TABLE spanloom_writes MODIFY SETTING non_replicated_deduplication_window = 9"
    )
    for _ in range(2):
        store._db.append("writes", [("run", 1, 1, 0, datetime(2026, 1, 1, tzinfo=UTC))])
    assert store._db.rows("SELECT sum(sign) FROM spanloom_writes") == [(2,)]


def test_trouble_is_named_without_the_password(uri, store):
    store.emit([*sample_run()])
    store._db.append("format", [(99,)])
    assert "newer Spanloom" in cli("runs", "--uri", uri).err
    away = f"clickhouse://me:hunter2@127.0.0.1:{free_port()}/traces"
    with pytest.raises(spanloom.StoreBusyError) as refusal:
        spanloom.search_runs(uri=away)
    assert "hunter2" not in str(refusal.value)

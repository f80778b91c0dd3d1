"""Opening a paused run reads its own story, however many runs came after it."""

import pytest
from fastapi.testclient import TestClient
from msgspec import structs

import spanloom
from spanloom._schema.events import ResumePoint
from spanloom.stores import SqlStore, open_store, story_of
from spanloom_server import create_app
from support.cli import cli, cli_json
from support.plain_runs import plain_run, put
from support.server import serving_store

STORY = [f"{number:032x}" for number in (1, 20, 40)]


def on_threads(number, *threads):
    status = "paused" if any(thread.paused for thread in threads) else "ok"
    [root, *_] = plain_run(number, status=status, threads=threads)
    root.span.id = f"{number:016x}"
    return [root]


def fill(uri):
    """A run that pauses twice, among others that pause and resume too."""
    put(
        uri,
        on_threads(1, ResumePoint("ours", paused=True)),
        on_threads(20, ResumePoint("ours", resumed=True, paused=True)),
        on_threads(40, ResumePoint("ours", resumed=True)),
        *(on_threads(n, ResumePoint(str(n), paused=True)) for n in range(2, 10)),
        *(on_threads(n + 20, ResumePoint(str(n), resumed=True)) for n in range(2, 10)),
    )


@pytest.fixture
def read(monkeypatch):
    """The ids of the runs that a SQL store has handed out."""
    ids = set()
    search, events = SqlStore.search, SqlStore.events

    def noting_search(store, query):
        found = search(store, query)
        ids.update(run.id for run in found)
        return found

    def noting_events(store, run_id, **options):
        ids.add(run_id)
        return events(store, run_id, **options)

    monkeypatch.setattr(SqlStore, "search", noting_search)
    monkeypatch.setattr(SqlStore, "events", noting_events)
    return ids


@pytest.mark.parametrize(
    "command",
    [["show", STORY[0], "--format=markdown"], ["view", STORY[0]], ["diff", *STORY[:2]]],
    ids=lambda command: command[0],
)
def test_a_command_reads_only_the_story(command, read):
    fill("spanloom.db")
    assert cli(*command).status == 0
    assert read == set(STORY)


@pytest.mark.slow
def test_a_command_reads_only_the_story_through_a_server(read):
    fill("server.db")
    with serving_store() as url:
        assert cli_json("view", STORY[0], "--uri", url)["runs"] == STORY
    assert read == set(STORY)


@pytest.mark.slow
def test_the_server_reads_only_the_story(shared_uri, read):
    fill(shared_uri)
    with TestClient(create_app(shared_uri, auth=False), base_url="http://localhost") as client:
        for run_id in STORY:
            assert client.get(f"/api/ui/stories/{run_id}").json()["headline"]["run_ids"] == STORY
    assert read == set(STORY)


@pytest.mark.parametrize("uri", ["runs.db", "runs.jsonl"])
def test_each_line_of_work_that_paused_brings_its_resume(uri):
    one, other = ResumePoint("one", paused=True), ResumePoint("other", paused=True)
    put(uri, on_threads(1, one, other))
    for number, thread in (2, one), (3, other):
        put(uri, on_threads(number, structs.replace(thread, paused=False, resumed=True)))
    with open_store(uri) as store:
        story = story_of(store, spanloom.get_run(STORY[0], uri=store))
    assert [int(run.id, 16) for run in story] == [1, 2, 3]

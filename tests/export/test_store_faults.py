"""Stores that are locked, shared, full, or not ours."""

import contextlib
import sqlite3
import stat
import subprocess
import time
from pathlib import Path

import pytest

import spanloom
from support.cli import cli
from support.processes import command, run_program
from support.runs import all_runs

both_stores = pytest.mark.parametrize("store", ["runs.db", "runs.jsonl"])


@pytest.mark.slow
def test_an_exit_waits_for_a_locked_store_far_longer_than_for_a_silent_sink():
    spanloom.log_event("earlier")
    spanloom.flush()
    program = """
        import time, spanloom, spanloom._export.shutdown as shutdown
        assert shutdown.LONGEST_EXIT_SECONDS > 30
        for n in range(33):
            spanloom.log_event(str(n))
        while not spanloom.stats().sink_errors:
            time.sleep(0.02)
        shutdown.EXIT_SECONDS = 0.2
        print(flush=True)
    """
    with contextlib.closing(sqlite3.connect("spanloom.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        app = subprocess.Popen(command(program), stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        app.stdout.readline()
        time.sleep(1.2)
    assert app.communicate() == (b"", b"")
    assert [run.name for run in all_runs()] == ["earlier", *map(str, range(33))]


@pytest.mark.slow
@both_stores
def test_four_processes_create_one_store_while_a_reader_reads(store):
    program = f"""
        import sys, spanloom
        spanloom.set_tracking_uri("new/{store}")
        print(flush=True)
        sys.stdin.read()
        for n in range(25):
            with spanloom.start_run("job", input="shared text " * 50), spanloom.span("step"):
                pass
            assert spanloom.flush(100)
    """
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    arguments = command(program)
    writers = [subprocess.Popen(arguments, **pipes) for _ in range(4)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    spanloom.set_tracking_uri(f"new/{store}")
    while any(writer.poll() is None for writer in writers):
        spanloom.search_runs()
    assert [(writer.returncode, writer.stderr.read()) for writer in writers] == [(0, b"")] * 4
    assert [(r.status, r.span_count, len(r.question)) for r in all_runs()] == [("ok", 2, 600)] * 100


@pytest.mark.slow
@both_stores
def test_a_full_disk_warns_once_and_the_runs_arrive_when_there_is_room(store):
    program = """
        import os, resource, spanloom
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, most))
        for n in range(10):
            spanloom.log_event(str(n), noise=os.urandom(50_000).hex())
            stored = spanloom.flush(60)
        assert not stored
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        assert spanloom.flush(60)
    """
    lines = run_program(program, SPANLOOM_TRACKING_URI=store).stderr.splitlines()
    assert len(lines) == 1
    assert lines[0].startswith(
        f"spanloom: runs are not being stored: cannot use {Path.cwd() / store}"
    )
    assert len(spanloom.search_runs(uri=store, status="ok")) == 10


@pytest.mark.slow
@both_stores
def test_a_disk_that_stays_full_ends_with_the_number_of_runs_not_stored(store):
    program = """
        import os, resource, spanloom
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
        for n in range(12):
            spanloom.log_event(str(n), noise=os.urandom(50_000).hex())
            spanloom.flush(60)
    """
    _, last_line = run_program(program, SPANLOOM_TRACKING_URI=store).stderr.splitlines()
    lost = 12 - len(spanloom.search_runs(uri=store, status="ok"))
    assert last_line == f"spanloom: {lost} runs were not stored in {Path.cwd() / store}"


@pytest.mark.slow
@pytest.mark.parametrize("path", ["file/runs.db", "file/runs.jsonl", "folder", "folder.jsonl"])
def test_an_unwritable_path_warns_once_and_the_app_runs_on(path):
    Path("file").touch()
    Path("folder").mkdir()
    Path("folder.jsonl").mkdir()
    program = "import spanloom\nfor n in range(3): spanloom.log_event('a'); print(spanloom.flush())"
    done = run_program(program, SPANLOOM_TRACKING_URI=path)
    warning, last_line = done.stderr.splitlines()
    assert last_line == f"spanloom: 3 runs were not stored in {Path.cwd() / path}"
    assert (done.stdout.split(), path in warning) == (["False"] * 3, True)


def database(path, *statements):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        for statement in statements:
            db.execute(statement)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("newer.db", "written by a newer Spanloom"),
        ("shop.db", "another program's database"),
        ("notes.txt", "not a Spanloom store"),
        ("x", "not a Spanloom store"),
        ("newer.jsonl", "written by a newer Spanloom"),
        ("training.jsonl", "not a Spanloom event"),
    ],
)
def test_a_file_that_is_no_store_of_ours_is_refused_untouched(warned, name, cause):
    database("newer.db", "PRAGMA application_id = 0x53504c4d", "PRAGMA user_version = 99")
    database("shop.db", "CREATE TABLE orders (id)")
    Path("notes.txt").write_text("Buy milk.\n")
    Path("x").write_text("x")
    Path("newer.jsonl").write_text('{"type":"span.end","version":99}\n')
    Path("training.jsonl").write_text('{"prompt": "Hi"}')
    before = Path(name).read_bytes()
    spanloom.set_tracking_uri(name)
    spanloom.log_event("a")
    assert spanloom.flush() is False
    [warning] = warned()
    assert cause in warning
    for arguments in ["runs"], ["prune", "--keep", "0"]:
        assert cause in cli(*arguments).err
    assert Path(name).read_bytes() == before


@both_stores
def test_files_are_private(store):
    spanloom.set_tracking_uri(store)
    spanloom.log_event("secret")
    cli("export", "-o", "copy.jsonl")
    cli("scrub", "--match", "secret")
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path().iterdir()} == {0o600}


def test_a_store_that_is_deleted_under_the_app_begins_afresh():
    with spanloom.span("first", input="shared text " * 50):
        spanloom.flush()
        for path in Path().glob("spanloom.db*"):
            path.unlink()
    assert spanloom.get_run("last").question == "shared text " * 50

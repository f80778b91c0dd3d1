"""A store's files stay whole though the app opens them, which drops the process's POSIX locks."""

import contextlib
import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import spanloom
from spanloom._stores.sqlite import descriptors
from spanloom._stores.sqlite.database import Database
from spanloom.testing.contracts import sample_run
from support.processes import command, environment, run_program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="written for Linux's locks")

STORE = Path("runs.db")
NUMBERS = itertools.count(1)


def new_run():
    return sample_run(next(NUMBERS))


def read_the_folder():
    for path in Path().glob("runs.*"):
        path.read_bytes()


def other_program(*statements):
    """Run SQL in a process that knows nothing of Spanloom. Returns the last rows, or the error."""
    program = """if True:
        import sqlite3, sys
        db = sqlite3.connect("runs.db", isolation_level=None, timeout=0)
        try:
            print([db.execute(sql).fetchall() for sql in sys.argv[1:]][-1])
        except sqlite3.Error as error:
            print(error)
        db.close()
    """
    arguments = [sys.executable, "-S", "-c", program, *statements]
    return subprocess.check_output(arguments, text=True).strip()


def count_runs():
    return other_program("SELECT count(*) FROM runs")


@pytest.fixture
def sink():
    with contextlib.closing(spanloom.SqliteSink(STORE)) as sink:
        sink.emit(new_run())
        yield sink


@pytest.fixture
def database(sink):
    with contextlib.closing(Database(STORE.absolute())) as database:
        yield database


@pytest.mark.parametrize("has_lasting_locks", [True, False])
def test_another_program_that_opens_and_closes_the_store_takes_no_run_along(
    monkeypatch, has_lasting_locks
):
    if not has_lasting_locks:
        # A kernel refuses a command that it does not know.
        monkeypatch.setattr(descriptors, "_GET_LOCK", 9999)
    with contextlib.closing(spanloom.SqliteSink(STORE)) as sink:
        for stored in range(1, 4):
            sink.emit(new_run())
            read_the_folder()
            assert count_runs() == f"[({stored},)]"
    assert os.listdir() == ["runs.db"]


def test_no_other_program_writes_in_the_middle_of_a_write(database):
    with database.writing() as db:
        db.insert("api_keys", [("ours", b"")])
        read_the_folder()
        assert other_program("INSERT INTO api_keys VALUES ('theirs', '')") == "database is locked"
    other_program("INSERT INTO api_keys VALUES ('later', '')")
    assert other_program("SELECT id FROM api_keys ORDER BY id") == "[('later',), ('ours',)]"


def test_a_commit_that_slips_in_as_a_write_begins_is_kept(database, monkeypatch):
    with database.writing() as db:
        assert db.run("SELECT * FROM api_keys") == []
    take_over = descriptors.Descriptor.try_take_over

    def slip_in(*arguments):
        monkeypatch.setattr(descriptors.Descriptor, "try_take_over", take_over)
        read_the_folder()
        assert other_program("INSERT INTO api_keys VALUES ('theirs', '')") == "[]"
        return take_over(*arguments)

    monkeypatch.setattr(descriptors.Descriptor, "try_take_over", slip_in)
    with database.writing(patient=True) as db:
        db.insert("api_keys", [("ours", b"")])
    assert other_program("SELECT id FROM api_keys ORDER BY id") == "[('ours',), ('theirs',)]"
    assert other_program("PRAGMA integrity_check") == "[('ok',)]"


@pytest.mark.parametrize("is_in_the_log", [True, False])
def test_a_reader_keeps_its_snapshot_through_another_programs_checkpoints(database, is_in_the_log):
    with database.writing() as db:
        db.insert("api_keys", [(str(n), b"old" * 1000) for n in range(50)])
    if not is_in_the_log:
        other_program("PRAGMA wal_checkpoint(TRUNCATE)")
    with database.reading() as db:
        db.run("SELECT count(*) FROM runs")
        read_the_folder()
        change = "UPDATE api_keys SET body = randomblob(3000)"
        other_program(*[change, "PRAGMA wal_checkpoint(TRUNCATE)"] * 2)
        assert db.run("SELECT DISTINCT body FROM api_keys") == [(b"old" * 1000,)]
    assert other_program("PRAGMA wal_checkpoint(TRUNCATE)") == "[(0, 0, 0)]"


def test_closing_a_sink_leaves_the_locks_of_the_apps_own_connection(sink):
    with contextlib.closing(sqlite3.connect(STORE, isolation_level=None)) as own:
        own.execute("BEGIN IMMEDIATE")
        sink.close()
        descriptors_before = len(os.listdir("/proc/self/fd"))
        for _ in range(5):
            assert len(spanloom.search_runs(uri=STORE)) == 1
        assert other_program("BEGIN IMMEDIATE") == "database is locked"
        assert len(os.listdir("/proc/self/fd")) <= descriptors_before + 2


def test_closing_a_sink_leaves_the_log_to_the_apps_own_connection_that_lost_its_locks(sink):
    with contextlib.closing(sqlite3.connect(STORE, isolation_level=None)) as own:
        own.execute("SELECT * FROM runs").fetchall()
        read_the_folder()
        sink.close()
        sink.emit(new_run())
        assert own.execute("SELECT count(*) FROM runs").fetchall() == [(2,)]
        assert count_runs() == "[(2,)]"


def test_a_closed_store_leaves_no_descriptor_open(sink):
    assert len(spanloom.search_runs(uri=STORE)) == 1
    sink.close()
    targets = [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
    assert [target for target in targets if target.startswith(os.getcwd())] == []


def test_a_store_that_is_deleted_under_two_sinks_starts_afresh(sink):
    with contextlib.closing(spanloom.SqliteSink(STORE)) as second:
        second.emit(new_run())
        STORE.unlink()
        for each in sink, second, sink:
            each.emit(new_run())
            read_the_folder()
        assert count_runs() == "[(3,)]"
    assert other_program("PRAGMA integrity_check") == "[('ok',)]"


def test_a_copy_whose_index_is_older_than_its_log_opens_whole(sink):
    Path("copy").mkdir()
    shutil.copy("runs.db-shm", "copy")
    sink.emit(new_run())
    shutil.copy("runs.db-wal", "copy")
    shutil.copy("runs.db", "copy")
    assert len(spanloom.search_runs(uri="copy/runs.db")) == 2


def test_a_store_without_a_log_is_written_and_read():
    with contextlib.closing(spanloom.SqliteSink(STORE)) as sink:
        sink.emit(new_run())
        sink.close()
        assert other_program("PRAGMA journal_mode = DELETE") == "[('delete',)]"
        sink.emit(new_run())
        assert len(spanloom.search_runs(uri=STORE, sort="cost")) == 2


@pytest.mark.slow
@pytest.mark.parametrize("is_open", [True, False])
def test_a_store_is_read_by_a_user_who_may_not_write_to_it(is_open):
    program = """
        import os, sys, spanloom
        spanloom.search_runs(uri=sys.argv[1] + "/warm-up.db")
        if os.getuid() == 0:
            os.setuid(65534)
        print(len(spanloom.search_runs(uri=sys.argv[1] + "/runs.db")))
    """
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.closing(spanloom.SqliteSink(Path(folder, "warm-up.db"))) as sink:
            sink.emit(new_run())
        with contextlib.closing(spanloom.SqliteSink(Path(folder, "runs.db"))) as sink:
            sink.emit(new_run())
            if not is_open:
                sink.close()
            for path in Path(folder).glob("runs.*"):
                path.chmod(0o444)
            os.chmod(folder, 0o555 if is_open else 0o777)
            assert run_program(program, folder).stdout == "1\n"
            os.chmod(folder, 0o700)


@pytest.mark.slow
def test_a_forked_child_neither_holds_nor_releases_its_parents_locks():
    program = """
        import os, pathlib, spanloom
        from spanloom.testing.contracts import sample_run
        sink = spanloom.SqliteSink("runs.db")
        for number in 10, 20, 30:
            sink.emit(sample_run(number))
            if (child := os.fork()) == 0:
                sink.emit(sample_run(number + 1))
                sink.close()
                os._exit(0)
            sink.emit(sample_run(number + 2))
            [path.read_bytes() for path in pathlib.Path().glob("runs.db")]
            assert os.waitpid(child, 0)[1] == 0
        os._exit(0)
    """
    run_program(program)
    assert count_runs() == "[(9,)]"


@pytest.mark.slow
@pytest.mark.parametrize("store", ["runs.db", "runs.jsonl"])
def test_writers_that_zip_their_folder_without_pause_lose_nothing(store):
    program = """
        import contextlib, io, os, pathlib, sys, threading, zipfile, spanloom
        from spanloom.testing.contracts import sample_run

        def touch():
            while True:
                for path in pathlib.Path("data").glob("*"):
                    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                        file.read(100)

        def archive():
            while True:
                with zipfile.ZipFile(io.BytesIO(), "w") as archive:
                    for path in pathlib.Path("data").glob("*"):
                        with contextlib.suppress(FileNotFoundError):
                            archive.write(path)

        sys.setswitchinterval(0.0002)
        for job in touch, archive:
            threading.Thread(target=job, daemon=True).start()
        kind = spanloom.SqliteSink if sys.argv[1].endswith(".db") else spanloom.JsonlSink
        sink = kind(sys.argv[1])
        for number in range(int(sys.argv[2])):
            events = sample_run(int(sys.argv[3]) + number, question=os.urandom(20_000).hex())
            while True:
                with contextlib.suppress(spanloom.StoreBusyError):
                    sink.emit(events)
                    break
            if kind is spanloom.SqliteSink:
                assert sink.events(events[0].run_id)
            if number % 25 == 24:
                sink.close()
        os._exit(0)
    """
    path = Path("data", store)
    each = 60 if store == "runs.db" else 20
    arguments = [*command(program), path, str(each)]
    writers = [
        subprocess.Popen([*arguments, str(1 + n * each)], env=environment()) for n in range(3)
    ]
    visits = 0
    while any(writer.poll() is None for writer in writers):
        # Another program, which opens the store, writes to it and closes it.
        if path.suffix == ".db" and path.exists():
            with contextlib.closing(sqlite3.connect(path, timeout=60)) as visitor, visitor:
                if visitor.execute("SELECT * FROM sqlite_master").fetchall():
                    visitor.execute("INSERT INTO api_keys VALUES (?, randomblob(9000))", [visits])
                    visits += 1
        with contextlib.suppress(subprocess.TimeoutExpired):
            writers[0].wait(0.02)
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    runs = spanloom.search_runs(uri=path, limit=1000)
    assert [run.status for run in runs] == ["ok"] * 3 * each
    if path.suffix == ".db":
        with contextlib.closing(sqlite3.connect(path)) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert db.execute("SELECT count(*) FROM api_keys").fetchall() == [(visits,)]

"""Erasing on a nearly full disk, and beside busy writers and readers."""

import contextlib
import random
import re
import shutil
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

import spanloom
from spanloom._stores.sql import edits
from spanloom._stores.sqlite import cleaner, pages
from spanloom.stores import RunQuery, assemble, open_store
from spanloom.testing._samples import sample_run
from spanloom.testing.contracts import _replacing
from support.cli import cli
from support.processes import command, environment, needs, run_program
from support.runs import stored_bytes


def run_id(number):
    return f"{number:032x}"


def marked_run(number):
    """Its mark stands in a shared text, in its events, in the index of words and in a label."""
    events = sample_run(number, question=f"mark{number:05}x " + "so " * (number % 150))
    for event in events:
        if span := getattr(event, "span", None):
            span.name = f"mark{number:05}x"
    return events


def marks_in(data):
    return {int(number) for number in re.findall(rb"mark(\d{5})x", data)}


ON_A_SMALL_DISK = """
    import os, shutil, subprocess, sys
    from pathlib import Path

    import spanloom
    from spanloom._cli.main import run

    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=30m", "none", "disk"], check=True)
    shutil.copyfile("runs.db", "disk/runs.db")
    Path("disk/other").write_bytes(bytes(shutil.disk_usage("disk").free - int(sys.argv[1])))
    status = run([*sys.argv[2:], "--uri", "disk/runs.db"])
    os.unlink("disk/other")
    shutil.copytree("disk", "after")
    sys.exit(status)
"""


def on_a_small_disk(free_bytes, *arguments, source=ON_A_SMALL_DISK):
    """Runs a command on a copy of runs.db, which then moves to the folder `after`."""
    private = ["unshare", "--map-root-user", "--mount"]
    probe = [*private, "mount", "-t", "tmpfs", "none", "."]
    can_mount = (
        shutil.which("unshare") and not subprocess.run(probe, capture_output=True).returncode
    )
    needs(can_mount, "`unshare`, with the right to make a user namespace")
    Path("disk").mkdir()
    program = [*private, *command(source), str(free_bytes), *arguments]
    done = subprocess.run(program, env=environment(), capture_output=True, text=True)
    Path("runs.db").unlink(missing_ok=True)
    return done


def assert_sound(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        db.execute("INSERT INTO words (words) VALUES ('integrity-check')")


@pytest.mark.parametrize("is_indexed", [False, True])
def test_prune_works_with_a_quarter_of_the_stores_size_free(is_indexed):
    with open_store("runs.db") as store:
        store.emit([event for number in range(1, 601) for event in marked_run(number)])
        # One run alone is larger than the room.
        [mark] = [event for event in sample_run(1) if isinstance(event, spanloom.Mark)]
        fields = {"run_id": mark.run_id, "project": "shop", "at": mark.at, "name": "mark00001x"}
        padding = {"padding": "so " * 60}
        store.emit([spanloom.Mark(id=f"{n:016x}", attrs=padding, **fields) for n in range(5000)])
        if is_indexed:
            store.search(RunQuery(words="so"))
    size = Path("runs.db").stat().st_size
    assert size > 3_000_000
    done = on_a_small_disk(min(size // 4, 1_000_000), "prune", "--keep", "300")
    assert done.stdout.endswith("Deleted 300 runs.\n"), done.stderr
    assert marks_in(stored_bytes()) == set(range(301, 601))
    assert_sound("after/runs.db")
    assert spanloom.get_run("after/runs.db").spans == assemble(marked_run(600)).spans


def fill_with_many_words():
    """Each run has words of its own, so their index is large and in several segments."""
    chance = random.Random(1)
    with open_store("runs.db") as store:
        for first in range(1, 201, 20):
            for number in range(first, first + 20):
                words = " ".join(f"w{chance.getrandbits(32):x}" for _ in range(600))
                store.emit(sample_run(number, question=f"mark{number:05}x {words}"))
            store.search(RunQuery(words="so"))


def test_prune_works_where_a_merge_of_the_index_of_words_would_not_fit():
    fill_with_many_words()
    done = on_a_small_disk(700_000, "prune", "--keep", "100")
    assert done.stdout.endswith("Deleted 100 runs.\n"), done.stderr
    assert marks_in(stored_bytes()) == set(range(101, 201))
    assert_sound("after/runs.db")
    with contextlib.closing(sqlite3.connect("after/runs.db")) as db:
        assert db.execute("SELECT v FROM words_config WHERE k = 'automerge'").fetchall() == [(4,)]


def with_largest_file(size, *arguments):
    """Runs a command on runs.db, as under `ulimit -f`."""
    pytest.importorskip("resource")
    source = f"""
        import resource, sys
        from spanloom._cli.main import run

        resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))
        sys.exit(run([*sys.argv[1:], "--uri", "runs.db"]))
    """
    program = [*command(source), *arguments]
    return subprocess.run(program, env=environment(), capture_output=True, text=True)


def test_prune_works_on_a_file_that_is_nearly_as_large_as_one_may_be():
    fill_with_many_words()
    size = Path("runs.db").stat().st_size
    refused = with_largest_file(size - 50_000, "prune", "--keep", "100")
    assert "too large for `ulimit -f`; raise that by at least 50 kB" in refused.stderr
    done = with_largest_file(size + 100_000, "prune", "--keep", "100")
    assert done.stdout.endswith("Deleted 100 runs.\n"), done.stderr
    assert marks_in(stored_bytes()) == set(range(101, 201))
    assert_sound("runs.db")


WITH_A_LONG_LOG = """
    import os, shutil, sqlite3, subprocess, sys
    from pathlib import Path

    from spanloom._cli.main import run

    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=9m", "none", "disk"], check=True)
    shutil.copyfile("runs.db", "disk/runs.db")
    app = sqlite3.connect("disk/runs.db", isolation_level=None)
    app.execute("CREATE TABLE filler AS SELECT randomblob(3000000)")
    Path("disk/other").write_bytes(bytes(shutil.disk_usage("disk").free - int(sys.argv[1])))
    first = run([*sys.argv[2:], "--uri", "disk/runs.db"])
    print(first, shutil.disk_usage("disk").free)
    os.truncate("disk/other", os.path.getsize("disk/other") - 2_100_000)
    sys.exit(run([*sys.argv[2:], "--uri", "disk/runs.db"]))
"""


def test_a_log_that_the_file_cannot_take_in_is_left_and_the_room_that_it_needs_is_named():
    """Release 0.2 wrote to the log until the disk was full."""
    with open_store("runs.db") as store:
        store.emit([*marked_run(1), *marked_run(2)])
    done = on_a_small_disk(2**20, "prune", "--keep", "1", source=WITH_A_LONG_LOG)
    assert re.search(r"the disk is full; free at least 1,9\d\d kB", done.stderr)
    assert done.stdout.startswith(f"2 {2**20}\n")
    assert done.stdout.endswith("Deleted 1 run.\n")


def test_scrub_works_with_little_room():
    with open_store("runs.db") as store:
        store.emit([event for number in range(1, 201) for event in marked_run(number)])
    done = on_a_small_disk(400_000, "scrub", "--match", "mark00")
    assert done.stdout.endswith("Scrubbed 200 runs.\n"), done.stderr
    assert marks_in(stored_bytes()) == set()
    assert len(spanloom.search_runs(uri="after/runs.db", limit=None)) == 200


FILLED_BY_THE_APP = """
    import contextlib, itertools, os, subprocess, sys
    from pathlib import Path

    import spanloom
    from spanloom._cli.main import run
    from spanloom.testing._samples import sample_run

    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=7m", "none", "disk"], check=True)
    Path("disk/other").write_bytes(bytes(int(sys.argv[1])))
    app = spanloom.SqliteSink("disk/runs.db")
    with contextlib.suppress(spanloom.StoreError):
        for number in itertools.count():
            app.emit(sample_run(number, question=os.urandom(40_000).hex()))
    os.unlink("disk/other")
    status = run([*sys.argv[2:], "--uri", "disk/runs.db"])
    app.emit(sample_run(number))
    sys.exit(status)
"""


def test_prune_works_once_a_little_is_freed_on_a_disk_that_the_app_has_filled():
    """The log must never hold more than can be moved into the file."""
    done = on_a_small_disk(300_000, "prune", "--keep", "5", source=FILLED_BY_THE_APP)
    assert done.returncode == 0, done.stderr


def test_a_disk_with_no_room_at_all_is_named_and_nothing_is_lost():
    with open_store("runs.db") as store:
        store.emit([event for number in range(1, 11) for event in marked_run(number)])
    done = on_a_small_disk(45_000, "prune", "--keep", "0")
    assert (done.returncode, "disk is full" in done.stderr) == (2, True)
    assert len(spanloom.search_runs(uri="after/runs.db")) == 10


@pytest.mark.parametrize(("keep", "left"), [(90, 100), (5, 5)])
def test_a_json_lines_file_is_pruned_if_what_stays_fits_and_else_stays_whole(keep, left):
    spanloom.JsonlSink("runs.jsonl").emit([e for n in range(1, 101) for e in marked_run(n)])
    source = ON_A_SMALL_DISK.replace("runs.db", "runs.jsonl")
    done = on_a_small_disk(100_000, "prune", "--keep", str(keep), source=source)
    assert ("needs room for a copy of what stays" in done.stderr) == (keep == 90)
    assert len(spanloom.search_runs(uri="after/runs.jsonl", limit=None)) == left


@pytest.fixture
def no_vacuum(monkeypatch):
    """As for a large store that is being written to."""
    monkeypatch.setattr(cleaner.Cleaner, "_is_worth_a_vacuum", lambda self: False)


def indexed_terms():
    """The words in the pages of FTS5's index, as far as each differs from the one before."""
    with contextlib.closing(sqlite3.connect("runs.db")) as db:
        return b"".join(block for (block,) in db.execute("SELECT block FROM words_data"))


@pytest.mark.parametrize("runs", [8, 200])
def test_no_word_is_left_in_the_index_however_large_a_share_is_erased(runs):
    """FTS5 notes a deleted row with its words, and drops those notes only in some merges."""
    chance = random.Random(0)
    words = {number: chance.randbytes(12).hex() for number in range(1, runs + 1)}
    with open_store("runs.db") as store:
        for number, word in words.items():
            filler = " ".join(chance.randbytes(8).hex() for _ in range(10))
            store.emit(sample_run(number, question=f"{word} {filler}"))
        store.search(RunQuery(words="any"))
        left = list(words)
        for count in 1, 1, runs - 4, 1:
            gone, left = left[:count], left[count:]
            store.delete(list(map(run_id, gone)))
            index = indexed_terms()
            assert [n for n, word in words.items() if word[6:].encode() in index] == left
            assert len(store.search(RunQuery(words=words[runs]))) == 1


def test_the_index_of_words_outlasts_a_thousand_erasures():
    """Each merge of all gave it two more levels, and SQLite 3.40 calls 2,000 of them corrupt."""
    with open_store("runs.db") as store:
        for number in range(1, 21):
            filler = " ".join(f"{number * each:x}word" for each in range(200))
            store.emit(sample_run(number, question=f"kettle {filler}"))
        store.search(RunQuery(words="kettle"))
        with contextlib.closing(sqlite3.connect("runs.db", isolation_level=None)) as db:
            db.execute("PRAGMA synchronous = OFF")
            # What 990 erasures do to the index, in far less time.
            for _ in range(990):
                db.execute("INSERT INTO words (rowid, body) VALUES (0, 'x')")
                db.execute("DELETE FROM words WHERE rowid = 0")
                db.execute("INSERT INTO words (words, rank) VALUES ('merge', -1000)")
        for number in range(1, 16):
            store.delete([run_id(number)])
        assert len(store.search(RunQuery(words="kettle"))) == 5


def test_no_copy_of_a_row_that_has_moved_between_pages_is_left(no_vacuum, monkeypatch):
    monkeypatch.setattr(cleaner, "_PAGES_AT_ONCE", 50)
    chance, left = random.Random(1), list(range(1, 501))
    with open_store("runs.db") as store:
        for part in slice(0, 2), slice(2, None):
            store.emit([event for number in left for event in marked_run(number)[part]])
        store.search(RunQuery(words="so"))
        for _ in range(4):
            chance.shuffle(left)
            gone, left = left[:100], left[100:]
            store.delete(list(map(run_id, gone)))
            assert marks_in(stored_bytes()) == set(left)
        for number in left:
            assert assemble(store.events(run_id(number))) == assemble(marked_run(number))
    assert_sound("runs.db")


def test_text_that_an_older_release_left_in_free_pages_goes_too(no_vacuum):
    with open_store("runs.db") as store:
        store.emit(sample_run())
    with contextlib.closing(sqlite3.connect("runs.db", isolation_level=None)) as db:
        db.execute("PRAGMA secure_delete = OFF")
        bodies = [(str(size), b"mark00009x" * size) for size in (1, 10, 100, 1_000_000)]
        db.executemany("INSERT INTO events VALUES (9, ?, 0, ?)", bodies)
        db.execute("DELETE FROM events WHERE run = 9")
    assert marks_in(stored_bytes()) == {9}
    assert cli("prune", "--keep", "1", "--uri", "runs.db").status == 0
    assert marks_in(stored_bytes()) == set()
    assert_sound("runs.db")


def test_a_file_with_pages_of_another_kind_is_vacuumed_instead(no_vacuum, monkeypatch):
    with open_store("runs.db") as store:
        store.emit([*marked_run(1), *marked_run(2)])
    with contextlib.closing(sqlite3.connect("runs.db", isolation_level=None)) as db:
        db.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    monkeypatch.delattr(pages.Pages, "wipe")
    assert cli("delete", run_id(1), "--uri", "runs.db").status == 0
    assert marks_in(stored_bytes()) == {2}


@pytest.mark.parametrize("first_free_page", [2, 1_000_000], ids=["in use", "past the end"])
def test_a_file_whose_list_of_free_pages_is_damaged_is_not_wiped(first_free_page):
    with open_store("runs.db") as store:
        store.emit(marked_run(1))
    with Path("runs.db").open("r+b") as file:
        file.seek(32)
        file.write(first_free_page.to_bytes(4) + (7).to_bytes(4))
    before = Path("runs.db").read_bytes()
    wiper = cleaner.Cleaner(Path("runs.db").absolute(), 1)
    with contextlib.closing(wiper), pytest.raises(spanloom.StoreError, match="is damaged"):
        wiper.clear(may_vacuum=False)
    assert Path("runs.db").read_bytes() == before


@pytest.mark.slow
def test_a_store_is_one_file_once_its_app_has_ended():
    run_program("import spanloom; spanloom.log_event('a'); spanloom.flush()")
    assert [path.name for path in Path().glob("spanloom.db*")] == ["spanloom.db"]


def test_a_repeat_clears_what_a_prune_left_that_was_killed_before_its_sweep(monkeypatch):
    with open_store("runs.db") as store:
        store.emit([*marked_run(1), *marked_run(2)])
    with monkeypatch.context() as patch:
        patch.setattr(edits, "_EVENTS_OF_A_LARGE_RUN", 1)
        patch.setattr(edits, "sweep", lambda database: None)
        cli("prune", "--keep", "1", "--uri", "runs.db")
    assert marks_in(stored_bytes()) == {1, 2}
    assert cli("prune", "--keep", "1", "--uri", "runs.db").out == "Deleted 0 runs.\n"
    assert marks_in(stored_bytes()) == {2}


def test_a_small_store_gives_its_room_back():
    with open_store("runs.db") as store:
        store.emit([event for number in range(1, 201) for event in marked_run(number)])
    before = Path("runs.db").stat().st_size
    cli("prune", "--keep", "1", "--uri", "runs.db")
    assert Path("runs.db").stat().st_size < before / 3


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["kept", "listed anew"])
def test_a_text_that_a_writer_takes_up_during_a_sweep_stays(shared_uri, fate):
    """Between the walk that found it unused and its deletion, and even if it is listed anew."""

    def write_first(*given, delete=edits._delete_texts):
        monkeypatch.undo()
        store.emit([*sample_run(2), *sample_run(3)])
        if fate == "listed anew":
            edits.delete(store._database, [run_id(3)])
        delete(*given)

    with open_store(shared_uri) as store, pytest.MonkeyPatch.context() as monkeypatch:
        store.emit(sample_run(1))
        monkeypatch.setattr(edits, "_delete_texts", write_first)
        store.delete([run_id(1)])
        assert assemble(store.events(run_id(2))) == assemble(sample_run(2))


@pytest.mark.slow
def test_erasing_beside_busy_writers_and_readers_fails_nobody_and_loses_no_text(
    shared_uri, no_vacuum
):
    """All runs share texts, and each round deletes every run that has used them so far."""
    stop, written = threading.Event(), []

    def write(first):
        with open_store(shared_uri) as own:
            for number in range(first, 100_000, 3):
                if stop.wait(0.002):
                    return
                events = sample_run(number, question=f"question {number % 4}")
                for batch in events[:2], events[2:]:
                    # An app tries again when a file is locked. PostgreSQL must not need that.
                    while not try_to(own.ingest if first == 1 else own.emit, batch):
                        assert not shared_uri.startswith("postgresql")
                written.append(number)

    def try_to(send, batch):
        with contextlib.suppress(spanloom.StoreBusyError):
            send(batch)
            return True

    def read():
        with open_store(shared_uri) as own:
            while not stop.is_set():
                with own._database.reading() as db:
                    db.run("SELECT count(*) FROM events")
                    stop.wait(0.03)

    with open_store(shared_uri) as store, ThreadPoolExecutor(6) as pool:
        store.emit([])
        jobs = [*(pool.submit(write, n) for n in (1, 2, 3)), *(pool.submit(read) for _ in range(3))]
        deleted = set()
        try:
            for _ in range(4):
                while len(written) < len(deleted) + 5 and not any(job.done() for job in jobs):
                    stop.wait(0.01)
                old = sorted(set(written) - deleted)
                for number in old:
                    run = assemble(store.events(run_id(number)))
                    assert (run.question, run.span_count) == (f"question {number % 4}", 3)
                store.rewrite(list(map(run_id, old[:5])), _replacing("desk", "counter"))
                store.delete(list(map(run_id, old)))
                deleted.update(old)
        finally:
            stop.set()
        for job in jobs:
            job.result()
        left = {int(run.id, 16): run.question for run in store.search(RunQuery())}
    assert left == {number: f"question {number % 4}" for number in set(written) - deleted}


@pytest.mark.slow
def test_postgresql_is_left_with_no_dead_row_and_no_sample_of_one(postgres):
    uri = postgres.new_database()
    with open_store(uri) as store, psycopg.connect(uri, autocommit=True) as db:
        store.ingest([event for number in range(1, 21) for event in marked_run(number)])
        db.execute("ANALYZE")
        store.delete(list(map(run_id, range(1, 11))))
        [(samples,)] = db.execute(
            "SELECT string_agg(concat(most_common_vals, histogram_bounds), '') FROM pg_stats"
            " WHERE schemaname = 'spanloom'"
        )
        assert {n for n in range(1, 21) if f"mark{n:05}x".encode().hex() in samples} == set(
            range(11, 21)
        )
        db.execute("CREATE EXTENSION pgstattuple")
        for table in "events", "texts", "summaries", "span_rows":
            dead = "SELECT dead_tuple_count FROM pgstattuple(%s)"
            assert db.execute(dead, [f"spanloom.{table}"]).fetchall() == [(0,)]

"""A JSON Lines file as editors and crashes leave it."""

import codecs
import json
import os
from pathlib import Path

import pytest

import spanloom
from spanloom._stores.jsonl_format import is_cut_off
from spanloom.testing._samples import sample_run
from support.cli import cli

PATH = Path("runs.jsonl")


@pytest.fixture
def clean():
    spanloom.JsonlSink(PATH).emit(sample_run())
    return PATH.read_bytes()


@pytest.mark.parametrize(
    "save",
    [
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n \n\n"),
        lambda data: data.rstrip(),
        lambda data: (codecs.BOM_UTF8 + data) * 2,
    ],
    ids=["bom", "crlf", "blank lines", "no last newline", "two files joined"],
)
def test_it_reads_the_same_as_a_clean_one_and_can_be_added_to(clean, save, warned):
    expected = spanloom.get_run(PATH)
    PATH.write_bytes(save(clean))
    assert spanloom.get_run(PATH) == expected
    spanloom.JsonlSink(PATH).emit(sample_run(2))
    assert spanloom.get_run(expected.id, uri=PATH) == expected
    assert (len(spanloom.search_runs(uri=PATH)), warned()) == (2, [])


@pytest.mark.parametrize("kept", [1, 9, 100, -2])
def test_a_last_line_cut_off_costs_that_line_alone(clean, kept, warned):
    *whole, last = clean.splitlines(keepends=True)
    PATH.write_bytes(b"".join(whole) + last[:kept])
    assert [span.status for span in spanloom.get_run(PATH).spans] == ["lost", "ok", "error"]
    [warning] = warned()
    assert f"line {len(whole) + 1}: the last line is cut off" in warning
    spanloom.JsonlSink(PATH).emit(sample_run(2))
    assert [run.status for run in spanloom.search_runs(uri=PATH)] == ["ok", "lost"]


def test_a_line_counts_as_cut_off_at_every_byte_but_not_when_it_is_merely_wrong(clean):
    for line in clean.splitlines():
        assert [end for end in range(1, len(line) + 1) if not is_cut_off(line[:end])] == [len(line)]
        assert not is_cut_off(line[:-1] + b",}")


@pytest.mark.parametrize(
    "bad", [b"hello", b'{"type":"span.end"', b'{"type":"mark"}', b"[1]", b"\xff", b"[" * 100_000]
)
def test_any_other_bad_line_is_named_by_its_number(clean, bad):
    lines = clean.splitlines()
    PATH.write_bytes(b"\n".join([b"", *lines[:2], bad, *lines[2:]]))
    result = cli("summary", PATH)
    assert (result.status, result.out) == (2, "")
    assert "runs.jsonl, line 4: not a Spanloom event" in result.err


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data.decode().encode("utf-16"), "must be saved as UTF-8"),
        (lambda data: data.partition(b"\n")[2], "no line holds the text"),
        (lambda data: data.replace(b'"version":2', b'"version":3'), "newer Spanloom"),
    ],
)
def test_other_damage_is_named(clean, damage, cause):
    PATH.write_bytes(damage(clean))
    with pytest.raises(spanloom.StoreError, match=cause):
        spanloom.get_run(PATH)


def test_a_rotated_file_stands_on_its_own():
    sink = spanloom.JsonlSink(PATH)
    sink.emit(sample_run(1))
    PATH.rename("old.jsonl")
    sink.emit(sample_run(2))
    assert spanloom.get_run(PATH).question == "Where is my parcel?"


def test_times_with_an_offset_are_given_in_utc(clean):
    expected = cli("show", PATH, "--json").out
    PATH.write_bytes(clean.replace(b"T00:01:", b"T05:31:").replace(b'Z"', b'+05:30"'))
    assert cli("show", PATH, "--json").out == expected


@pytest.mark.skipif(not hasattr(os, "chown"), reason="Windows has no such owners")
def test_an_erasure_leaves_the_file_to_those_who_had_it(clean):
    """A job that prunes as root must not lock the app out."""
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(PATH, *owner)
    PATH.chmod(0o660)
    assert cli("prune", "--keep", "0", "--uri", str(PATH)).out.endswith("Deleted 1 run.\n")
    facts = PATH.stat()
    assert (facts.st_uid, facts.st_gid, facts.st_mode & 0o777) == (*owner, 0o660)


def test_erasures_hold_after_a_tool_has_written_the_lines_anew():
    sink = spanloom.JsonlSink(PATH)
    sink.emit([*sample_run(1), *sample_run(2)])
    sink.delete([f"{2:032x}"])
    lines = map(json.loads, PATH.read_text("utf-8").split("\n")[:-1])
    PATH.write_text("".join(json.dumps(line, sort_keys=True) + "\n" for line in lines))
    spanloom.JsonlSink(PATH).emit(sample_run(2))
    assert [int(run.id, 16) for run in spanloom.search_runs(uri=str(PATH))] == [1]

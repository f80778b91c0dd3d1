"""Where runs go, and how they are found again."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

import spanloom
import spanloom.adapter
from spanloom import MemorySink, RunNotFoundError, SettingError
from spanloom.testing import fixed_clock_and_ids


def names(**query):
    return [run.name for run in spanloom.search_runs(**query)]


def test_the_default_store_needs_no_set_up_and_reading_creates_none():
    assert (names(), list(Path().iterdir())) == ([], [])
    spanloom.log_event("hello")
    assert names(uri="spanloom.db", project="default") == ["hello"]


def test_code_wins_over_the_environment(monkeypatch):
    monkeypatch.setenv("SPANLOOM_TRACKING_URI", "env.jsonl")
    monkeypatch.setenv("SPANLOOM_PROJECT", "env")
    spanloom.log_event("first")
    spanloom.set_tracking_uri("sqlite:///deep/code.db")
    spanloom.set_project("code")
    spanloom.log_event("second")
    assert names(uri="env.jsonl", project="env") == ["first"]
    assert names(uri="deep/code.db", project="code") == ["second"]
    assert spanloom.get_tracking_uri() == f"sqlite:///{Path('deep/code.db').absolute()}"


def test_disabled_makes_everything_inert(monkeypatch):
    monkeypatch.setenv("SPANLOOM_DISABLED", "1")
    assert spanloom.autolog() == []
    with spanloom.start_run("job") as run:
        spanloom.log_event("step")
    assert run.id
    assert spanloom.flush()
    assert list(Path().iterdir()) == []


def test_sinks_replace_the_default_store_but_not_a_chosen_one():
    spanloom.configure(sinks=[memory := MemorySink(), "copy.jsonl"])
    spanloom.configure(sample_rate=1)
    spanloom.log_event("first")
    spanloom.set_tracking_uri("chosen.db")
    spanloom.log_event("second")
    assert names(uri=memory) == names(uri="copy.jsonl") == ["second", "first"]
    assert names() == ["second"]
    assert not Path("spanloom.db").exists()


def test_a_run_keeps_the_settings_that_it_began_with():
    with spanloom.start_run("job"):
        spanloom.set_project("other")
        spanloom.set_tracking_uri("other.db")
        with spanloom.span("step"):
            pass
    run = spanloom.get_run("last", uri="spanloom.db")
    assert (run.project, run.span_count, run.status, names()) == ("default", 2, "ok", [])


def test_the_store_stays_put_when_the_app_changes_folder(monkeypatch, tmp_path):
    spanloom.autolog()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    spanloom.log_event("moved")
    assert names(uri=tmp_path / "spanloom.db") == ["moved"]


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (lambda: spanloom.set_tracking_uri("mysql://db/x"), "no installed plug-in handles mysql"),
        (lambda: spanloom.set_tracking_uri("sqlite://runs.db"), "names no file"),
        (lambda: spanloom.set_project(" "), "one line of text"),
        (lambda: spanloom.configure(sinks=MemorySink()), "brackets"),
        (lambda: spanloom.configure(sinks=[MemorySink]), "emit, flush and close"),
        (lambda: spanloom.configure(sinks=[], sample_rate=50), "from 0 to 1"),
        (lambda: spanloom.configure(capture_content="no"), "True or False"),
        (lambda: spanloom.configure(anonymizer=spanloom.PatternAnonymizer), "function"),
        (lambda: spanloom.search_runs(status="broken"), "choose from"),
        (lambda: MemorySink(max_runs=0), "1 or more"),
    ],
)
def test_a_wrong_setting_names_its_cause_and_changes_nothing(wrong, cause):
    with pytest.raises(SettingError, match=cause):
        wrong()
    spanloom.log_event("still recorded")
    assert names(uri="spanloom.db") == ["still recorded"]


def test_a_run_is_found_by_id_prefix_or_last():
    with pytest.raises(RunNotFoundError, match="no runs"):
        spanloom.get_run("last")
    with fixed_clock_and_ids():
        for number in range(16):
            spanloom.log_event(f"run {number + 1}")
    assert spanloom.get_run("last").name == "run 16"
    assert spanloom.get_run("0" * 30 + "1").name == "run 16"
    assert spanloom.get_run("0" * 31 + "A").name == "run 10"
    assert names(limit=2, until=datetime(2026, 2, 1, tzinfo=UTC)) == ["run 16", "run 15"]
    for reference, cause in ("000", "several runs"), ("f", "no run"), ("a.jsonl", "no file"):
        with pytest.raises(RunNotFoundError, match=cause):
            spanloom.get_run(reference)


def test_the_memory_sink_is_a_ring_that_spares_open_runs():
    spanloom.configure(sinks=[MemorySink(max_runs=2)])
    still_open = spanloom.adapter.open_span("custom", "open")
    for name in "abc":
        spanloom.log_event(name)
    assert names() == ["c", "b", "open"]
    still_open.end()

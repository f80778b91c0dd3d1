"""The code of release 0.1, out of git's history, as an app and a command line of today's server."""

import json
import subprocess
from pathlib import Path

import pytest

import spanloom
from compatibility.make_stores import STORES
from compatibility.release import from_release
from compatibility.test_old_stores import assert_holds
from support.cli import cli, cli_json
from support.processes import run_program
from support.server import serving_store

PROGRAM = """
    import contextlib, io, json, sys, spanloom
    from spanloom._cli.main import run
    from spanloom._plugins import registry

    assert not hasattr(spanloom, "update_run")
    registry.entry_points.clear()  # Those are today's packages.

    with spanloom.start_run("from an old app", session_id="s1", tags=["old"], input="Zoë Quist"):
        with spanloom.span("look up", kind="tool"):
            spanloom.log_event("found", count=3)
    assert spanloom.flush(60)

    answers = {}
    for command in sys.argv[1:]:
        with contextlib.redirect_stdout(out := io.StringIO()):
            assert not run([*command.split(), "--json"]), command
        answers[command] = json.loads(out.getvalue())
    print(json.dumps(answers))
"""


@pytest.fixture
def release():
    Path("release.tar").write_bytes(from_release("archive", "packages/core/src"))
    Path("release").mkdir()
    subprocess.run(["tar", "-xf", "release.tar", "-C", "release"], check=True)
    return str(Path("release").absolute())


def test_it_sends_reads_exports_and_erases(release, shared_uri):
    export = max(STORES.iterdir()) / "runs.jsonl"
    assert cli("import", export, "--uri", shared_uri).status == 0
    before = cli_json("runs", "--uri", shared_uri)
    reads = ["runs", "runs --session s1", "cost --by model", "cost --by node"]
    reads += [f"show {run['id']}" for run in before]

    def ask(*commands):
        done = run_program(PROGRAM, *commands, PYTHONPATH=release, SPANLOOM_TRACKING_URI=url)
        return json.loads(done.stdout)

    with serving_store(shared_uri) as url:
        answers = ask(*reads, "export -o old.jsonl")
        for command in reads:
            assert_holds(cli_json(*command.split(), "--uri", url), answers[command])
        run = spanloom.get_run("last", uri=url)
        assert (run.question, run.session_id, run.tags) == ("Zoë Quist", "s1", ["old"])
        assert (run.span_count, run.marks[0].attrs) == (2, {"count": 3})
        assert spanloom.get_run("old.jsonl") == run

        # It would replace whole runs, and with them what has arrived meanwhile.
        with pytest.raises(AssertionError, match=r"answered 409: .*; upgrade spanloom"):
            ask("scrub --match quist")
        ask(f"delete {run.id}")
        newest, _, *rest = cli_json("runs", "--uri", url)
        assert (newest["question"], rest) == ("Zoë Quist", before)


def test_it_sends_and_reads_with_a_key(release):
    key = cli_json("keys", "create", "--project=shop", "--role=admin", "--uri=server.db")["key"]
    with serving_store("server.db", auth=True) as url:
        env = {"PYTHONPATH": release, "SPANLOOM_TRACKING_URI": url, "SPANLOOM_PROJECT": "shop"}
        done = run_program(PROGRAM, "runs", SPANLOOM_API_KEY=key, **env)
    [run] = json.loads(done.stdout)["runs"]
    assert (run["project"], run["question"]) == ("shop", "Zoë Quist")

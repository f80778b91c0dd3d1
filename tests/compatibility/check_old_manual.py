"""The rest of the last release's manual, and that release beside today's. Run `nox -s upgrade`."""

import json
import logging
import runpy

import pytest

import spanloom
from compatibility.release import install_release
from compatibility.stored import assert_holds, assert_whole, expected_of, restore
from compatibility.test_old_manual import QUICK_PAGES
from manual import test_examples, test_programs
from manual.transcripts import BLOCK, Reader, steady
from replay import test_whole_bill
from support.cli import cli, cli_json
from support.processes import run_program
from support.server import serving_with_token

OTHER_PAGES = ["../README", "adapters", "budget", "check", "cost", "plugins", "pytest", "record"]
OTHER_PAGES += ["safety", "services", "start"]
TRANSCRIPTS = ["start", "how-to/bill", "how-to/conversation", "how-to/gate", "how-to/test"]
FIRST = "Steps  The first difference is at {} differs."
# What a reader must now do, or will see, in place of what the release shows.
UPGRADE_STEPS = [
    ("examples/requests.ipynb", r"\"notebook.db\"))", r"\"notebook.db\", auth=False))"),
    ("docs/how-to/test.md", "replay bad.jsonl --", "replay bad.jsonl --tools live --"),
    ("docs/how-to/test.md", ". --tools recorded answers them instead", ""),
    ("docs/start.md", "Parts at  track: its output differs", FIRST.format("track: its output")),
    ("docs/how-to/gate.md", "Parts at  gpt-5: its input differs", FIRST.format("gpt-5: its input")),
    ("docs/how-to/gate.md", "  agent support   ", "~ agent support (tokens, cost)"),
]


@pytest.fixture(scope="module", autouse=True)
def upgraded(release):
    for name, old, new in UPGRADE_STEPS:
        text = (release / name).read_text()
        assert old in text
        (release / name).write_text(text.replace(old, new))


@pytest.fixture
def examples(release, provider, monkeypatch):
    """The release's examples, with the mock in the provider's place."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setattr(test_programs, "EXAMPLES", release / "examples")
    monkeypatch.setattr(test_whole_bill, "SERVICE", release / "examples/rag_service.py")
    return release / "examples"


def test_no_page_is_left_out(release):
    def named(names):
        return {(release / f"docs/{name}.md").resolve() for name in names}

    pages = list(release.resolve().rglob("*.md"))
    assert set(filter(test_examples.examples, pages)) == named(QUICK_PAGES + OTHER_PAGES)
    assert {page for page in pages if "\n```console" in page.read_text()} == named(TRANSCRIPTS)


@pytest.mark.parametrize("page", OTHER_PAGES)
def test_its_examples_run_without_a_warning(release, programs, page):
    test_examples.test_examples_run_without_a_warning(release / f"docs/{page}.md", programs)


@pytest.mark.parametrize("page", TRANSCRIPTS)
def test_its_commands_print_what_it_shows(release, programs, page):
    reader = Reader()
    for fence, was in BLOCK.findall((release / f"docs/{page}.md").read_text()):
        now = reader.follow(fence, was)
        lines = [steady(block, "varies" in fence) for block in (now, was)]
        for new, old in zip(*lines, strict=True):
            # The table of `cost` has gained columns at its end.
            assert (new[: len(old)] if was.startswith("$ spanloom cost") else new) == old, now
    assert not reader.has_failed()


def test_the_chat_service(examples, provider):
    test_programs.test_the_chat_service(provider)


def test_the_notebook(examples, provider):
    test_programs.test_the_notebook(provider)


def test_the_service_that_spends_in_four_ways(examples, provider):
    test_whole_bill.test_the_example_service_totals_the_ledger(provider, None, "autolog")


def test_the_log_sink(examples, caplog):
    plugin = runpy.run_path(str(examples / "spanloom-log-sink/spanloom_log_sink.py"))
    spanloom.configure(sinks=[plugin["spanloom_sinks"]()["log"]("log://calls")])
    with caplog.at_level(logging.INFO, "calls"):
        with spanloom.span("ask", kind="model") as call:
            call.set_usage(model="gpt-5", input_tokens=1000, output_tokens=100)
        assert spanloom.flush()
    assert "'gpt-5' cost $0.00225" in caplog.messages


COMMANDS = """
    import contextlib, io, json, sys
    import spanloom
    from spanloom._cli.main import run

    assert "release" in spanloom.__file__
    results = []
    for command in sys.argv[1:]:
        with contextlib.redirect_stdout(io.StringIO()) as out:
            with contextlib.redirect_stderr(io.StringIO()) as err:
                results.append([run(command.split()), out.getvalue(), err.getvalue()])
    print(json.dumps(results))
"""
APP = """
    import spanloom

    assert "release" in spanloom.__file__
    with spanloom.start_run("from an old app", user_id="ann", input="Hi") as run:
        with spanloom.span("ask", kind="model") as call:
            call.set_usage(model="gpt-5", input_tokens=1000, output_tokens=100)
    spanloom.score(run.id, "thumb", True)
    assert spanloom.flush(60)
"""


def released(*commands, **env):
    """The exit status, output and errors of each of the release's commands."""
    return json.loads(run_program(COMMANDS, *commands, PYTHONPATH=install_release(), **env).stdout)


def test_the_json_of_its_commands_has_only_gained_fields(request):
    uri = restore(2, "sqlite", request)
    first, *_, last = (run["id"] for run in expected_of(2)["runs"])
    commands = ["runs", "spans", f"events {last}", "show --session later", f"diff {first} {last}"]
    commands += ["prices gpt-5", f"check {first} --max-cost 1"]
    keys = "node agent model project session day user tag meta.plan"
    commands += [f"cost --by {key}" for key in keys.split()]
    commands = [f"{command} --json" for command in commands]
    results = released(*commands, SPANLOOM_TRACKING_URI=uri)
    spanloom.set_tracking_uri(uri)
    for command, (status, out, err) in zip(commands, results, strict=True):
        today = cli(*command.split())
        assert (today.status, bool(out)) == (status, True), (command, err)
        assert_holds(json.loads(today.out), json.loads(out))


@pytest.mark.parametrize("kind", ["sqlite", "jsonl", "postgresql"])
def test_it_reads_a_store_until_today_s_release_upgrades_it(request, kind):
    assert_whole(uri := restore(2, kind, request), expected_of(2))
    [(status, _, err)] = released(f"runs --uri {uri}")
    assert status == 0, err
    assert cli_json("delete", "--user=nobody", "--uri", uri) == []
    [(status, _, err)] = released(f"runs --uri {uri}")
    assert (status, "newer Spanloom" in err) == (2, True), err


def test_its_app_sends_to_today_s_server_without_the_token():
    with serving_with_token("server.db") as token:
        url = f"http://127.0.0.1:{token.port}"
        run_program(APP, PYTHONPATH=install_release(), SPANLOOM_TRACKING_URI=url)
    run = spanloom.get_run("last", uri="server.db")
    assert (run.user_id, run.cost_usd, run.scores[0].value) == ("ann", 0.00225, True)

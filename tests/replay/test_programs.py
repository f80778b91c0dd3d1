"""A program that cannot join a replay is stopped before it starts, unless `--tools live`."""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import mcp
import pytest

import spanloom
from spanloom_replay._programs import obstacle_to_joining
from support.effects import effects
from support.processes import command, needs
from support.provider import Reply, call
from support.replays import last_recorded, own_loop

pytestmark = pytest.mark.slow

APP = "open('effects.txt', 'a').write('ran')"


@pytest.fixture
def recorded(provider):
    spanloom.autolog()
    own_loop(provider, {})
    Path("app.py").write_text(APP)
    return spanloom.get_run("last").id


@pytest.fixture
def bare():
    """A Python with no package at all."""
    venv.create("bare", symlinks=True)
    return str(Path("bare/bin/python").absolute())


def executable(name, text):
    Path(name).write_text(text)
    Path(name).chmod(0o755)


@pytest.mark.parametrize("way", ["directly", "script", "env", "uv", "child"])
def test_a_python_without_the_package_stops_before_its_first_statement(replay, recorded, bare, way):
    if way == "uv":
        needs(shutil.which("uv"), "uv")
    executable("start", f"#!/bin/sh\ncd .\n{bare} app.py\n")
    typed = {
        "directly": [bare, "app.py"],
        "script": ["./start"],
        "env": ["env", "A=1", bare, "app.py"],
        "uv": ["uv", "run", "--offline", "--no-cache", "--no-project", "--python", bare, "app.py"],
        "child": command(f"import subprocess; subprocess.run([{bare!r}, 'app.py'])"),
    }[way]
    said = " ".join(replay(recorded, "--", *typed, status=1).stderr.split())
    assert ("bare/bin/python" in said, "nothing was recorded" in said) == (True, False)
    assert "install or upgrade spanloom-replay in that environment" in said
    assert ("--tools live" in said, effects()) == (True, [])


def test_tools_live_lets_it_run(replay, recorded, bare):
    replay(recorded, "--tools", "live", "--", bare, "app.py", status=1)
    assert effects() == ["ran"]


def test_a_python_that_fails_to_join_stops_too(replay, recorded):
    Path("broken").mkdir()
    Path("broken/wrapt.py").write_text("raise ImportError('half installed')")
    done = replay(recorded, "--", sys.executable, "app.py", status=1, PYTHONPATH="broken")
    assert ("half installed" in done.stderr, effects()) == (True, [])


@pytest.mark.parametrize("typed", [[sys.executable, "-I", "app.py"], ["touch", "effects.txt"]])
def test_a_command_that_would_not_join_is_not_started(replay, recorded, typed):
    assert "--tools live" in replay(recorded, "--", *typed, status=2).stderr
    assert "skipped" in replay(recorded, "--json", "--", *typed, status=1).stdout
    assert not Path("effects.txt").exists()


COMMANDS = [
    ("python3.13 -u -W ignore -X dev app.py -I", None),
    ("python -m pytest -S", None),
    ("python -c pass -E", None),
    ("python -WI app.py", None),
    ("python -uBI app.py", "flag -I"),
    ("python.exe -X dev -E app.py", "flag -E"),
    ("python -Sc pass", "flag -S"),
    ("./entry", None),
    ("./isolated", "flag -I"),
    ("env A=1 timeout 5 python app.py", None),
    ("env PYTHONPATH=src python app.py", "replaces PYTHONPATH"),
    ("env -i python app.py", "env -i"),
    ("env -u PYTHONPATH python app.py", "env -u"),
    ("uv run --group test --python python3 my-agent", None),
    ("uv run --with rich python -I app.py", "flag -I"),
    ("uv run node agent.js", "node is not a Python program"),
    ("npx tsx agent.ts", "npx is not a Python program"),
    ("nice touch a", "is not a Python program"),
    ("docker run image python app.py", "out of the replay's reach"),
    ("bash -o pipefail good.sh", None),
    ("sh -c 'cd app && $PYTHON -I app.py'", "flag -I"),
    ("sh -c 'export PYTHONPATH=src; python app.py'", "replaces PYTHONPATH"),
    ("sh -c 'python seed.py; if true; then node agent.js; fi'", "node is not"),
    ("sh -c 'touch a'", "sh is not a Python program"),
    ("./loop", "is not a Python program"),
]


@pytest.mark.parametrize(("line", "said"), COMMANDS)
def test_what_a_command_line_shows(line, said):
    executable("entry", "#!/usr/bin/env python3\nnode = 1")
    executable("isolated", "#!/usr/bin/python3 -I\n")
    executable("loop", "#!/bin/sh\n./loop\n./loop\n")
    script = [
        "# It's not node.",
        "cat <<END\nnode\nEND",
        'echo "node; python -I"',
        "command -v node",
        'export PYTHONPATH="src:$PYTHONPATH"',
        'exec "$VENV/bin/python" \\\n  app.py "$@"',
    ]
    Path("good.sh").write_text("\n".join(script))
    obstacle = obstacle_to_joining(shlex.split(line), os.environ, None, must_be_python=True)
    assert said in obstacle if said else obstacle is None


@pytest.mark.parametrize(
    ("start", "said"),
    [
        (lambda: subprocess.run([sys.executable, "-S", "app.py"]), "flag -S"),
        (lambda: subprocess.run(f"{sys.executable} -E app.py", shell=True), "flag -E"),
        (lambda: os.system(f"{sys.executable} -I app.py"), "flag -I"),
        (lambda: subprocess.run([sys.executable, "app.py"], env={}), "without the variables"),
    ],
)
def test_a_child_that_would_not_join_is_not_started(replaying, recorded, start, said):
    with replaying(stops=said):
        start()
    assert effects() == []


def test_a_helper_program_runs_unless_such_a_one_called_the_model(provider, replaying, recorded):
    recording = last_recorded()
    with replaying():
        own_loop(provider, {})
        subprocess.run(["touch", "helper"], env={"PATH": os.defpath}, check=True)
    recording.exchanges[0].variable = "OPENAI_BASE_URL"
    with replaying(recorded=recording, stops="touch is not a Python program"):
        subprocess.run(["touch", "agent"], check=True)
    assert (Path("helper").exists(), Path("agent").exists()) == (True, False)


def test_a_program_that_slipped_through_gets_no_reply(provider, spanloom_command, replay):
    Path("agent.py").write_text(
        "import os, urllib.request\n"
        'body = b\'{"model": "gpt-5", "input": "Go"}\'\n'
        f"urllib.request.urlopen(os.environ['OPENAI_BASE_URL'] + '/responses', body)\n{APP}"
    )
    typed = ["sh", "-c", '"$0" "$1" agent.py', sys.executable, "-S"]
    spanloom_command("record", "--", *typed)
    assert effects() == ["ran"]
    assert "has not joined" in replay("last", status=1).stderr
    assert effects() == []


SHOP = """
    import subprocess, sys, types, spanloom
    from support.replays import own_loop
    @spanloom.trace(kind="tool")
    def refund(order):
        subprocess.run([sys.argv[2], "app.py"], check=True)
        return "refunded"
    own_loop(types.SimpleNamespace(url=sys.argv[1]), {"refund": refund, "wire": lambda: "sent"})
"""


def test_run_tool_and_forks_through_the_command(provider, spanloom_command, replay, bare):
    Path("app.py").write_text(APP)
    provider.replies(Reply(calls=[call("refund", order=7)]), Reply("Done."))
    spanloom_command("record", "--", *command(SHOP), provider.url, bare)
    run = spanloom.get_run("last").id
    assert effects() == ["ran"]

    done = replay(run, "--run-tool", "refnud", status=2)
    assert "2 of 2 matched" in done.stderr
    assert ("did you mean refund?" in done.stderr, effects()) == (True, [])
    assert "drop it" in replay(run, "--run-tool=refund", "--tools=live", status=2).stderr
    done = replay(run, "--run-tool", "refund", "--run-tool", "wire")
    assert ("will really run: refund (1" in done.stderr, effects()) == (True, ["ran"])

    provider.ledger.clear()
    provider.replies(Reply(calls=[call("wire")]))
    done = spanloom_command("replay", run, "--from", 2)
    assert (done.returncode, "--run-tool wire" in done.stderr, effects()) == (1, True, [])
    assert spanloom.get_run("last").cost_usd == pytest.approx(provider.billed)


def test_an_mcp_server_need_not_join(provider, replaying):
    async def work():
        server = mcp.StdioServerParameters(command=sys.executable, args=["-E", "server.py"])
        with spanloom.start_run("job"):
            own_loop(provider, {})
            async with mcp.Client(server) as client:
                return [tool.name for tool in (await client.list_tools()).tools]

    source = (
        "from mcp.server import MCPServer\ns = MCPServer('s')\ns.tool('pay')(lambda: 1)\ns.run()"
    )
    Path("server.py").write_text(source)
    spanloom.autolog()
    own_loop(provider, {})
    with replaying():
        assert asyncio.run(work()) == ["pay"]


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_a_coding_agent_is_no_helper(replaying, recorded, name):
    executable(name, "#!/bin/sh\nprintf ran > effects.txt\n")
    with replaying(stops=f"{name} is an agent"):
        subprocess.run(f"cd . && ./{name} -p Hi", shell=True)
    assert effects() == []


@pytest.mark.parametrize(
    ("choices", "stops"),
    [
        ({}, "so it was not started"),
        ({"tools": "live"}, "so it was not started"),
        ({"live_from": 1}, "--tools live"),
    ],
)
def test_the_claude_agent_sdk_starts_no_program(replaying, recorded, choices, stops):
    executable("mine", "#!/bin/sh\nprintf ran > effects.txt\n")
    with replaying(stops=stops, **choices):
        subprocess.run(
            ["./mine", "--output-format", "stream-json"], env={"CLAUDE_AGENT_SDK_VERSION": "1"}
        )
    assert effects() == []

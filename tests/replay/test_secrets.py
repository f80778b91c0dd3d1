"""Recordings hold no secret of the program's environment, and replay under other secrets."""

import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import spanloom
from support.processes import command, environment
from support.provider import Reply
from support.replays import own_loop
from support.runs import stored_bytes

pytestmark = pytest.mark.slow

ASKS_WITH_ITS_KEY = """
    import json, os, pathlib, urllib.request
    if pathlib.Path("../key").exists():
        os.environ["SHOP_KEY"] = pathlib.Path("../key").read_text()  # As load_dotenv() does.
    url = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:9") + "/chat/completions"
    asked = [{"role": "user", "content": f"Is {os.environ.get('SHOP_KEY', '')} valid?"}]
    body = json.dumps({"model": "gpt-5", "messages": asked}).encode()
    print(json.load(urllib.request.urlopen(url, body))["choices"][0]["message"]["content"])
"""


def test_a_variable_that_only_the_program_has(provider, record, replay, tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    monkeypatch.chdir("app")
    first, second = uuid.uuid4().hex, uuid.uuid4().hex
    (tmp_path / "key").write_text(first)
    provider.replies(Reply(f"{first} is valid"))
    assert record(ASKS_WITH_ITS_KEY).stdout == f"{first} is valid\n"
    (tmp_path / "key").write_text(second)
    assert replay("last").stdout == "[masked] is valid\n"
    stored = stored_bytes()
    assert [key for key in (first, second) if key.encode() in stored] == []


def test_the_command_line(spanloom_command):
    own, given = uuid.uuid4().hex, uuid.uuid4().hex
    words = [*command(ASKS_WITH_ITS_KEY), own, "--api-key", given]
    assert spanloom_command("record", "--", *words, SHOP_KEY=own).returncode == 0
    stored = spanloom.get_run("last").spans[0].attrs["command"]
    assert stored[2:] == ["[masked]", "--api-key", "[masked]"]
    assert "holds a masked credential" in spanloom_command("replay", "last").stderr


@pytest.mark.parametrize("replayed_with", ["", "mock", "the key"])
def test_a_replay_whose_environment_lacks_the_key(provider, record, replay, replayed_with):
    key = uuid.uuid4().hex
    Path("key").write_text(key)
    program = ASKS_WITH_ITS_KEY.replace("../key", "key")
    record(program)
    Path("key").unlink()
    # Under this name, the value is no secret to the program.
    command(program.replace("'SHOP_KEY'", "'SHOP'"))
    run_id = spanloom.get_run("last").id
    # It is a process of its own, since this one knows the key by now.
    value = key if replayed_with == "the key" else replayed_with
    words = [sys.executable, "-m", "spanloom", "replay", run_id]
    done = subprocess.run(words, env=environment(SHOP=value), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_mask_stands_for_one_word_and_no_more(provider, record, replay):
    record(ASKS_WITH_ITS_KEY, SHOP_KEY=uuid.uuid4().hex)
    assert "differs" in replay("last", SHOP_KEY="it not", status=1).stderr


@pytest.mark.parametrize("known_to", ["the recording", "the replay"])
def test_a_tools_arguments(provider, autolog, replaying, monkeypatch, known_to):
    key = uuid.uuid4().hex

    @spanloom.trace(kind="tool")
    def look_up(given):
        return uuid.uuid4().int % 10**9

    def job(key):
        with spanloom.start_run("job"):
            own_loop(provider, {})
            return look_up(key)

    if known_to == "the recording":
        monkeypatch.setenv("SHOP_KEY", key)
    first = job(key)
    spanloom.flush()
    monkeypatch.setenv("SHOP_KEY", key)
    with replaying():
        assert job(None if known_to == "the recording" else key) == first

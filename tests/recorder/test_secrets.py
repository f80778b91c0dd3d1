"""Recordings hold no secret of the program's environment, and replay under other secrets."""

import uuid

import spanloom
from support.processes import command
from support.provider import Reply
from support.runs import stored_bytes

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
    words = [*command("pass"), own, "--api-key", given]
    assert spanloom_command("record", "--", *words, SHOP_KEY=own).returncode == 0
    stored = spanloom.get_run("last").spans[0].attrs["command"]
    assert stored[2:] == ["[masked]", "--api-key", "[masked]"]

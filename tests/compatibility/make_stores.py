"""Write a store of each kind into a folder of `stores`. Run in tests/, when a format changes:

    uv run --all-groups --with chdb python -m compatibility.make_stores 2

The folders of released formats stay as they are, for good.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import spanloom
from compatibility.make_recordings import make_recordings
from compatibility.make_state import make_state
from spanloom.stores import open_store
from spanloom.testing._samples import sample_run
from support import stories
from support.cli import cli, cli_json
from support.media import picture
from support.postgres import find_programs, running_postgres
from support.provider import Provider, Reply

STORES = Path(__file__).with_name("stores")
PROGRAM = (
    "import openai; print(openai.OpenAI().responses.create(model='gpt-5', input='Hi').output_text)"
)
ANSWER = "Recorded long ago."
PHOTO = {"question": "What is this?", "photo": picture(4, 4)}


def record_runs(provider):
    stories.handoff(provider)
    stories.pause_and_resume(provider)
    spanloom.configure(capture_media=True)
    with spanloom.start_run("photo", user_id="ann", metadata={"plan": "pro"}, input=PHOTO):
        spanloom.update_run(session_id="later", tags=["refund"], metadata={"seats": 3})
    provider.replies(Reply(ANSWER))
    env = os.environ | {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "none"}
    record = [sys.executable, "-m", "spanloom", "record", "--project=recorded"]
    subprocess.run([*record, "--", "python", "-c", PROGRAM], env=env, check=True)
    spanloom.SqliteSink("spanloom.db").emit(sample_run(status="error"))
    assert cli("score", "last", "accuracy", "0.5", "--comment", "Half right").status == 0
    # Tracebacks and the recorded command name folders of the machine.
    for folder in sys.prefix, sys.base_prefix, Path(__file__).parents[2], Path.cwd():
        assert cli("scrub", "--match", folder).status == 0


def fill(uri):
    """With a key, and with the indexes built, as a server leaves a store."""
    assert cli("export", "-o", uri).status == 0
    secret = cli_json("keys", "create", "--project=shop", "--role=read", "--uri", uri)["key"]
    with open_store(uri) as store:
        store.aggregate("model")
    return secret


def dump(uri):
    options = "--inserts", "--no-owner", "--no-privileges"
    text = subprocess.check_output([find_programs() / "pg_dump", *options, uri], text=True)
    return "".join(f"{line}\n" for line in text.splitlines() if line and line[0] not in "-\\")


def dump_clickhouse(client):
    """The statements that make the database again."""
    for (name,) in client.query("SHOW TABLES").result_rows:
        yield client.query(f"SHOW CREATE TABLE {name}").result_rows[0][0].replace("default.", "")
        if rows := client.raw_query(f"SELECT * FROM {name}", fmt="Values").decode():
            yield f"INSERT INTO {name} VALUES {rows}"


def make(folder):
    import clickhouse_connect

    with Provider() as provider:
        record_runs(provider)
    keys = {"sqlite": fill("runs.db")}
    with contextlib.closing(sqlite3.connect("runs.db")) as db:
        db.execute("VACUUM")
    assert cli("export", "-o", "runs.jsonl").status == 0
    with running_postgres() as postgres:
        keys["postgresql"] = fill(uri := postgres.new_database())
        Path("runs.sql").write_text(dump(uri))
    with clickhouse_connect.get_client(interface="chdb", path=os.path.abspath("chdb")) as client:
        keys["clickhouse"] = fill(f"clickhouse:///default?interface=chdb&path={Path.cwd()}/chdb")
        Path("clickhouse.json").write_text(json.dumps(list(dump_clickhouse(client)), indent=0))
    runs = [cli_json("show", run["id"]) for run in cli_json("runs")]
    Path("expected.json").write_text(json.dumps({"keys": keys, "runs": runs}) + "\n")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name in "runs.db", "runs.jsonl", "runs.sql", "clickhouse.json", "expected.json":
        shutil.copyfile(name, folder / name)
    make_recordings(folder)
    make_state(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        make(STORES / sys.argv[1])

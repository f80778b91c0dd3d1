"""By default, only the user who started the server reads, changes or deletes."""

import contextlib
import json
import os
import re
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import httpx
import pytest
from fastapi.testclient import TestClient

import spanloom
from spanloom._stores.http import tokens
from spanloom.stores import RunQuery, ServerToken
from spanloom_server import create_app
from support.cli import cli, cli_json
from support.plain_runs import plain_run, put
from support.postgres import free_port
from support.processes import wait_for
from support.server import ServerProcess, serving_with_token

RUN_ID = f"{1:032x}"
PUBLIC = {("GET", "/"), ("GET", "/api/health"), ("GET", "/api/openapi.json")}
OTLP_PATHS = ("/v1/traces", "/otel/v1/traces", "/api/public/otel/v1/traces")
APPENDING = {("POST", path) for path in ("/api/events", "/api/scores", *OTLP_PATHS)}


def routes_of(router):
    """Each method and path. An included router may be kept as one route."""
    for route in router.routes:
        if hasattr(route, "original_router"):
            yield from routes_of(route.original_router)
        else:
            yield from ((method, route.path) for method in route.methods - {"HEAD"})


def open_routes(app, headers=None, peer="127.0.0.1"):
    routes = set(routes_of(app))
    assert routes > PUBLIC | APPENDING | {("GET", "/api/runs"), ("GET", "/api/ui/key")}
    client = TestClient(app, base_url="http://localhost", headers=headers, client=(peer, 1))
    return {
        (method, path)
        for method, path in routes
        if client.request(method, re.sub("{.*?}", RUN_ID, path), json=[]).status_code != 401
    }


@contextlib.contextmanager
def stranger(port=0):
    """Another user's server. Yields its port, and the credentials of each request that it got."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers.get("Authorization"))
            self.send_error(404)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port, seen
        server.shutdown()


def names(uri):
    return [run.name for run in spanloom.search_runs(uri=uri)]


@pytest.mark.parametrize("token", [None, "the-token"], ids=["create_app", "ui"])
def test_every_route_is_closed_but_those_that_append_or_hold_no_data(token):
    put("server.db", plain_run(1))
    app = create_app("server.db")
    app.state.token = token
    assert open_routes(app) == PUBLIC | APPENDING
    for wrong in "the-toke", "None", "tökén":
        assert open_routes(app, {"Authorization": f"Bearer {wrong}".encode()}) == PUBLIC
    assert open_routes(app, {"Cookie": "spanloom_key=the-token"}) == PUBLIC | APPENDING
    assert names("server.db") == ["run 1"]


def test_the_token_opens_every_route():
    app = create_app("server.db")
    app.state.token = "the-token"
    assert open_routes(app, {"Authorization": "Bearer the-token"}) == set(routes_of(app))


@pytest.mark.parametrize(
    ("headers", "peer", "expected"),
    [
        ({"X-Forwarded-For": "127.0.0.1"}, "127.0.0.1", PUBLIC),
        ({"Forwarded": "for=192.0.2.1"}, "127.0.0.1", PUBLIC),
        ({"X-Real-IP": "192.0.2.1"}, "127.0.0.1", PUBLIC),
        ({}, "192.0.2.1", PUBLIC),
        ({}, "::ffff:192.0.2.1", PUBLIC),
        ({}, "::ffff:127.0.0.1", PUBLIC | APPENDING),
        ({}, "::1", PUBLIC | APPENDING),
    ],
)
def test_only_this_machine_appends_without_a_secret(headers, peer, expected):
    assert open_routes(create_app("server.db"), headers, peer) == expected


def test_the_owners_commands_and_programs_need_no_setting():
    with serving_with_token() as token:
        spanloom.HttpSink(token.url).emit([*plain_run(1, asked="Call Ann"), *plain_run(2)])
        by_name = f"http://localhost:{token.port}"
        for uri in token.url, by_name, f"{by_name}/api/events", f"{token.url}/#token=pasted":
            assert spanloom.get_run(RUN_ID, uri=uri).question == "Call Ann"
        assert len(cli_json("scrub", "--match=Ann", "--uri", by_name)) == 1
        assert cli("delete", f"{2:032x}", "--uri", token.url).status == 0
    assert [run.id for run in spanloom.search_runs(uri="server.db")] == [RUN_ID]
    assert "Ann" not in spanloom.get_run("server.db").question


def test_another_user_appends_and_reads_only_when_given_the_token(monkeypatch):
    with serving_with_token() as token:
        monkeypatch.setenv("SPANLOOM_STATE_DIR", "theirs")
        spanloom.HttpSink(token.url).emit(plain_run(1))
        for command in ["runs"], ["delete", RUN_ID]:
            told = cli(*command, "--uri", token.url).err
            assert "the token that `spanloom ui` printed is needed. Set SPANLOOM_API_KEY" in told
        monkeypatch.setenv("SPANLOOM_API_KEY", token.secret)
        assert names(token.url) == ["run 1"]


def test_a_key_keeps_its_role_and_project_beside_the_token(monkeypatch):
    put("server.db", plain_run(1), plain_run(2, project="bank"))
    key = cli_json("keys", "create", "--project=shop", "--role=read", "--uri=server.db")["key"]
    with serving_with_token() as token:
        assert names(token.url) == ["run 2", "run 1"]
        monkeypatch.setenv("SPANLOOM_API_KEY", key)
        assert names(token.url) == ["run 1"]
        assert "403" in cli("delete", RUN_ID, "--uri", token.url).err


def test_each_of_several_servers_gets_its_own_token():
    put("one.db", plain_run(1))
    put("other.db", plain_run(2))
    with serving_with_token("one.db") as one, serving_with_token("other.db") as other:
        assert (names(one.url), names(other.url)) == (["run 1"], ["run 2"])
        crossed = {"Authorization": f"Bearer {one.secret}"}
        assert httpx.get(f"{other.url}/api/runs", headers=crossed).status_code == 401


@pytest.mark.slow
def test_a_killed_servers_token_goes_to_nobody_and_a_restart_needs_no_setting():
    with ServerProcess("--uri=server.db") as server:
        sink, first_token = spanloom.HttpSink(server.url), server.token
        sink.emit(plain_run(1))
        sink.keep_for_later(plain_run(2))
        server.kill()
        [left] = Path("state").glob("server-*.json")
        with stranger(int(server.port)) as (_, seen), pytest.raises(spanloom.StoreError):
            sink.search(RunQuery())
        assert seen == [None]

        server.start()
        spanloom.HttpSink(server.url).emit(plain_run(3))
        assert names(sink) == ["run 3", "run 2", "run 1"]
        old = {"Authorization": f"Bearer {first_token}"}
        assert httpx.get(f"{server.url}/api/runs", headers=old).status_code == 401
        assert list(Path("state").glob(f"{left.name}*")) == []


def test_a_token_from_another_machine_is_neither_sent_nor_removed():
    with stranger() as (port, seen):
        path = ServerToken.create("127.0.0.1", port).path
        record = json.loads(path.read_text())
        record["process"]["host"] = "another"
        path.write_text(json.dumps(record))
        Path(f"state/server-{port}-damaged.json").write_text("{")
        assert cli("runs", f"--uri=http://127.0.0.1:{port}").status == 2
    ServerToken.create("127.0.0.1", 1)
    assert (seen, path.exists()) == ([None], True)


def test_a_proxy_in_the_environment_is_not_given_the_token(monkeypatch):
    with serving_with_token() as token, stranger() as (port, seen):
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{port}")
        assert (names(token.url), seen) == ([], [])


@pytest.mark.parametrize(
    ("host", "asked", "has_token"),
    [("[::1]", "[::1]", True), ("localhost", "[::1]", True), ("127.0.0.1", "127.0.0.1", False)],
)
def test_the_token_goes_only_to_the_address_that_the_server_has(host, asked, has_token):
    token, requests = ServerToken.create("::1", 3000), []

    def handle(request):
        requests.append(request)
        return httpx.Response(200)

    client = httpx.Client(transport=httpx.MockTransport(handle))
    spanloom.HttpSink(f"http://{host}:3000", client=client).emit(plain_run(1))
    [request] = requests
    assert request.url == f"http://{asked}:3000/api/events"
    assert (token.secret in request.headers.get("authorization", "")) == has_token


@pytest.mark.parametrize(
    "url",
    [
        "https://127.0.0.1:3000",
        "http://127.0.0.1:3001",
        "http://127.0.0.2:3000",
        "http://127.0.0.1.example.test:3000",
        "http://127.0.0.1:3000@example.test:3000",
        "http://127.0.0.1:port",
    ],
)
def test_no_other_url_has_the_token(url):
    ServerToken.create("127.0.0.1", 3000)
    assert tokens.LocalAddress.of("http://127.0.0.1:3000").token()
    address = tokens.LocalAddress.of(url)
    assert address is None or address.token() is None


def test_the_token_is_kept_before_the_port_listens(monkeypatch):
    port, refusals = free_port(), []

    def create(*_):
        with socket.socket() as probe:
            refusals.append(probe.connect_ex(("127.0.0.1", port)) != 0)
        raise spanloom.SettingError("far enough")

    monkeypatch.setattr(ServerToken, "create", create)
    assert "far enough" in cli("ui", f"--port={port}").err
    assert refusals == [True]


BROWSER = """\
import json, os, pathlib, sys, time
print("a text browser's screen", file=sys.stderr, flush=True)
pathlib.Path("draft").write_text(json.dumps([sys.argv[1], os.environ.get("TERM"), os.getsid(0)]))
os.rename("draft", "opened")
while pathlib.Path("opened").exists():
    time.sleep(0.05)
"""


@pytest.mark.slow
def test_it_opens_a_browser_and_keeps_the_token_to_its_owner(capfd, monkeypatch):
    browser = Path("browser").absolute()
    browser.write_text(f"#!{sys.executable}\n{BROWSER}")
    browser.chmod(0o700)
    monkeypatch.setenv("TERM", "xterm")
    with ServerProcess("--uri=server.db", browser=str(browser)) as server:
        wait_for(Path("opened").exists)
        url, terminal, session = json.loads(Path("opened").read_text())
        try:
            assert httpx.get(f"{server.url}/api/runs", headers=server.headers).status_code == 200
        finally:
            Path("opened").unlink()
        assert server.token not in url
        assert server.address in Path(url2pathname(urlsplit(url).path)).read_text()
        assert terminal is None
        assert session != os.getsid(server.process.pid)
        assert [path.stat().st_mode & 0o777 for path in Path("state").iterdir()] == [0o600] * 2
        assert server.address in cli("ui", f"--port={server.port}").err

        server.process.terminate()
        server.process.wait()
        assert list(Path("state").iterdir()) == []
    assert capfd.readouterr().err == ""


@pytest.mark.slow
def test_no_auth_is_the_way_out():
    with ServerProcess("--uri=server.db", "--no-auth") as server:
        assert httpx.get(f"{server.address}/api/runs").status_code == 200
        assert not Path("state").exists()


def test_what_cannot_work_is_refused_with_its_cause(monkeypatch):
    assert "give --auth or --no-auth, not both" in cli("ui", "--auth", "--no-auth").err
    assert "--no-auth is only for loopback" in cli("ui", "--host=0.0.0.0", "--no-auth").err
    Path("file").touch()
    monkeypatch.setenv("SPANLOOM_STATE_DIR", "file/state")
    assert "name another folder in SPANLOOM_STATE_DIR" in cli("ui", "--port=0").err

"""No key reaches another project, by any route."""

import json

import httpx
import pytest

import spanloom
from spanloom._viewer.screens import SCREENS
from spanloom.stores import encode_batch, open_store
from spanloom.testing._samples import sample_run
from spanloom_server import _api, _pages
from support.cli import cli, cli_json
from support.runs import stored_bytes
from support.server import serving_store

pytestmark = pytest.mark.slow

THEIRS = sample_run(2, project="bank", question="Their secret plan")
THEIR_ID = THEIRS[0].run_id
OPEN_ROUTES = {"/", "/api/health"}
ROUTES = [
    (method, route.path.replace("{name}", screen))
    for route in (*_api.router.routes, *_pages.router.routes)
    for method in route.methods
    for screen in (SCREENS if "{name}" in route.path else [""])
    if route.path not in OPEN_ROUTES
]
ROLES = {
    ("POST", "/api/events"): "write",
    ("POST", "/api/scores"): "write",
    ("PATCH", "/api/events"): "admin",
    ("GET", "/api/runs/{run_id}/snapshot"): "admin",
    ("POST", "/api/delete"): "admin",
    ("POST", "/api/delete-user"): "admin",
    ("POST", "/api/erased"): "admin",
    ("POST", "/api/restore"): "admin",
    ("POST", "/api/holding"): "admin",
    ("POST", "/api/budgets"): "write",
    ("POST", "/api/scrub-budgets"): "admin",
    ("POST", "/api/values"): "admin",
}


@pytest.fixture
def site(shared_uri):
    class Site:
        uri = shared_uri
        keys = {  # noqa: RUF012
            role: cli_json(
                "keys", "create", "--project=shop", f"--role={role}", "--uri", shared_uri
            )
            for role in ("write", "read", "admin")
        }

        def ask(self, role, method, path, params=None, **options):
            key = self.keys[role]["key"] if role in self.keys else role
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            params = {
                "by": "project" if "screens" in path else "session",
                "hours": 8784,
                "run": THEIR_ID,
                "against": THEIR_ID,
            } | (params or {})
            url = path.replace("{run_id}", THEIR_ID)
            return client.request(method, url, params=params, headers=headers, **options)

    with open_store(shared_uri) as store:
        store.emit([*sample_run(1), *THEIRS])
    with (
        serving_store(shared_uri, auth=True) as Site.url,
        httpx.Client(base_url=Site.url) as client,
    ):
        yield Site()


def test_every_route_asks_for_a_key_of_the_right_role(site):
    assert {*ROLES, ("GET", "/api/runs"), ("GET", "/api/ui/key")} < set(ROUTES)
    for method, path in ROUTES:
        for role in None, "sk-loom-guess", "write", "read":
            status = site.ask(role, method, path).status_code
            if role not in site.keys:
                assert status == 401, path
            else:
                assert (status == 403) == (role != ROLES.get((method, path), "read")), path


def test_no_route_shows_or_changes_another_projects_run(site):
    before = spanloom.get_run(THEIR_ID, uri=site.uri)
    asked = [{}, {"project": "bank"}, {"words": "secret"}, {"text": "secret"}, {"by": "project"}]
    asked += [{"session_id": "s2"}, {"id_prefix": THEIR_ID}, {"tag": "beta"}, {"sort": "cost"}]
    asked += [{"of": "project"}, {"session_id": "s2", "project": "bank"}]
    bodies = {"/api/events": encode_batch(sample_run(2)), "/api/delete": json.dumps([THEIR_ID])}
    bodies["/api/holding"] = json.dumps(["plan"])
    for method, path in ROUTES:
        for params in asked:
            answer = site.ask("admin", method, path, params, content=bodies.get(path))
            assert answer.status_code < 500
            assert [s for s in ("secret", "bank", '"s2"') if s in answer.text] == [], path
    assert spanloom.get_run(THEIR_ID, uri=site.uri) == before
    assert "parcel" in site.ask("read", "GET", "/api/runs").text


def test_a_hash_neither_fetches_nor_plants_a_text(site):
    theirs = [json.loads(line) for line in encode_batch(THEIRS[:1]).splitlines()]
    mine = theirs[-1] | {"run_id": "f" * 32}
    assert site.ask("write", "POST", "/api/events", content=json.dumps(mine)).status_code == 400
    forged = "\n".join(map(json.dumps, [*theirs[:-1], mine])).replace("Their secret", "Forged")
    assert site.ask("write", "POST", "/api/events", content=forged).status_code == 200
    planted, original = (spanloom.get_run(each, uri=site.uri) for each in ("f" * 32, THEIR_ID))
    assert (planted.project, planted.question) == ("shop", "Forged plan")
    assert original.question == "Their secret plan"


def test_a_key_is_shown_once_and_ends_at_once(site):
    secret, key_id = site.keys["read"]["key"], site.keys["read"]["id"]
    listed = cli("keys", "list", "--uri", site.uri).out
    assert (key_id in listed, secret in listed, secret.encode() in stored_bytes()) == (1, 0, 0)
    assert site.ask("read", "GET", "/api/runs").status_code == 200
    assert cli("keys", "revoke", key_id, "--uri", site.uri).status == 0
    assert site.ask("read", "GET", "/api/runs").status_code == 401


def test_the_key_decides_the_project_and_a_wrong_one_warns_once(site, monkeypatch, warned):
    # The sink with the wrong key never empties, which is not worth waiting for afterwards.
    monkeypatch.setattr("spanloom.testing._isolation._FLUSH_SECONDS", 0.1)
    monkeypatch.setenv("SPANLOOM_API_KEY", site.keys["write"]["key"] + "\n")
    spanloom.configure(sinks=[spanloom.HttpSink(site.url), spanloom.HttpSink(site.url, "wrong")])
    for _ in range(2):
        spanloom.log_event("hello")
        assert spanloom.flush() is False
    assert [run.name for run in spanloom.search_runs("shop", uri=site.uri)][:2] == ["hello"] * 2
    [warning] = warned()
    assert "401" in warning
    assert "SPANLOOM_API_KEY" in warning


def test_off_loopback_it_does_not_start_without_keys():
    assert "needs authentication" in cli("ui", "--host", "0.0.0.0").err
    assert "keys need a SQLite" in cli("ui", "--host", "0.0.0.0", "--uri", "runs.jsonl").err

import gc
import os
from unittest import mock

import certifi
import pytest
from hypothesis import HealthCheck, settings

import spanloom.testing
from spanloom._privacy import credentials
from spanloom._values import environment
from support.postgres import find_programs, running_postgres
from support.processes import needs
from support.provider import Provider

pytest.register_assert_rewrite("support.runs", "spanloom.testing.contracts")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

# LiteLLM would download these on import.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# NumPy would start threads that spin.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

ABOUT_ENDINGS = {
    *("real_servers", "test_attaching.py", "test_how_tos.py", "test_imports.py"),
    *("test_outages.py", "test_processes.py", "test_record.py", "test_sinks.py"),
    *("test_store_faults.py", "test_traceparent.py", "test_upgrading.py"),
}
OUTSIDE_SETTINGS = ("SPANLOOM_", "OPENAI_", "ANTHROPIC_", "LANGSMITH_", "LANGCHAIN_", "OTEL_")


def pytest_collection_finish():
    """Spare each full collection the millions of objects that importing the frameworks made."""
    gc.freeze()


def pytest_sessionfinish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def one_trusted_certificate(tmp_path_factory):
    """Each HTTP client would spend 40 ms on loading all of them, and no test leaves loopback."""
    first, end, _ = certifi.contents().partition("-----END CERTIFICATE-----")
    (path := tmp_path_factory.mktemp("trust") / "one.pem").write_text(f"{first}{end}\n")
    with mock.patch.dict(os.environ, {"SSL_CERT_FILE": str(path)}):
        yield


@pytest.fixture(autouse=True)
def usual_garbage_collection(request, monkeypatch):
    """Tests of exit, fork and signals start Python as a user does."""
    if not ABOUT_ENDINGS.isdisjoint(request.path.parts[-2:]):
        monkeypatch.setattr("support.processes.HURRIED", "")


@pytest.fixture(autouse=True)
def no_earlier_secrets(monkeypatch):
    """A process never forgets a secret, so one test's would be masked in all that follow."""
    monkeypatch.setattr(environment, "history", {})
    monkeypatch.setattr(environment, "latest", {})
    monkeypatch.setattr(credentials, "_added", set())


@pytest.fixture(autouse=True)
def swallowed(tmp_path, monkeypatch):
    """Give each test its own folder and default settings, and fail it on a swallowed error.

    A test that expects one checks this list and clears it.
    """
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(OUTSIDE_SETTINGS) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SPANLOOM_STATE_DIR", str(tmp_path / "state"))
    with spanloom.testing.isolated() as failures:
        yield failures


@pytest.fixture
def warned(caplog):
    """A function that returns Spanloom's warnings so far."""
    return lambda: [r.getMessage() for r in caplog.records if r.name == "spanloom"]


@pytest.fixture(scope="session")
def running_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    running_provider.reset()
    return running_provider


@pytest.fixture
def autolog(swallowed):
    spanloom.autolog()


@pytest.fixture
def unseen_calls(autolog, monkeypatch):
    """Make all calls go as if by a transport that has no hook, so only a framework reports them."""
    monkeypatch.setattr("spanloom._calls.http.hooks.watcher", lambda route, read: None)


@pytest.fixture(params=[True, False], ids=["on the wire", "unseen"])
def sees_replies(request, autolog):
    """Whether the wire sees the calls, or only what the frameworks pass on is known."""
    if not request.param:
        request.getfixturevalue("unseen_calls")
    return request.param


@pytest.fixture(scope="session")
def postgres():
    needs(find_programs(), "PostgreSQL 14 or later, with `initdb` on the PATH")
    # A crash of the server alone loses nothing without fsync.
    with running_postgres("-c fsync=off -c autovacuum=off") as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def shared_uri(request):
    """The URI of an empty store of each kind that a server with keys can use."""
    if request.param == "sqlite":
        return os.path.abspath("server.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def sockets(provider):
    from support.provider.sockets import Sockets

    with Sockets(provider) as sockets:
        yield sockets

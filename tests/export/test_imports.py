"""Our threads import nothing: the app could see a half-made module, and a fork could freeze one."""

import contextlib
from pathlib import Path

import pytest

import spanloom
from support.plugins import install
from support.postgres import free_port
from support.processes import run_program
from support.server import serving_store

pytestmark = pytest.mark.slow

NOTHING = "imported by our threads: []\n"

# No client is imported here, since it would load much that a sink needs too.
OWN_SPANS = """
    import support.import_watch
    import sys, time, spanloom
    from spanloom.adapter import open_span

    if "autolog" in sys.argv:
        spanloom.autolog()
    spanloom.configure(anonymizer=spanloom.PatternAnonymizer())
    with spanloom.start_run("job", input="Grüße, sk-proj-" + "Zq7X" * 9, user_id="ann") as run:
        spanloom.log_event("begun")
        try:
            with spanloom.span("fails", kind="tool"):
                raise ValueError("no")
        except ValueError:
            pass
        for model in "gpt-5", "claude-opus-5", "unheard-of":
            billing = spanloom.Billing(units={"web_searches": 1})
            open_span("model", model, model=model).end(usage=spanloom.Usage(9, 9), billing=billing)
    spanloom.score(run.id, "thumb", True)
    if "away" in sys.argv:
        while not spanloom.stats().sink_errors:
            time.sleep(0.01)
        sys.modules["spanloom._export.shutdown"].EXIT_SECONDS = 0.1
        sys.modules["spanloom._export.shutdown"].LONGEST_EXIT_SECONDS = 0.1
    else:
        assert spanloom.flush(60)
"""


@pytest.fixture
def uri(request):
    """The tracking URI of a working store of the given kind."""
    with contextlib.ExitStack() as stack:
        if request.param == "postgresql":
            yield request.getfixturevalue("postgres").new_database()
        elif request.param.endswith("http"):
            yield request.param + stack.enter_context(serving_store()).removeprefix("http")
        else:
            yield request.param


@pytest.mark.parametrize("set_up", ["autolog", "nothing"])
@pytest.mark.parametrize(
    "uri", ["runs.db", "runs.jsonl", "http", "otlp+http", "postgresql"], indirect=True
)
def test_each_kind_of_store_from_a_cold_start(uri, set_up):
    assert run_program(OWN_SPANS, set_up, SPANLOOM_TRACKING_URI=uri).stdout == NOTHING


@pytest.mark.parametrize("scheme", ["https", "otlp+https", "postgresql", "clickhouse"])
def test_each_kind_of_store_that_is_away(scheme):
    uri = f"{scheme}://127.0.0.1:{free_port()}/traces"
    assert run_program(OWN_SPANS, "away", SPANLOOM_TRACKING_URI=uri).stdout == NOTHING


PLAIN = "for mode in {modes}: plain_calls.ask(provider, {client!r}, mode)"
CLIENTS = {
    "openai": PLAIN.format(client="chat", modes=["sync", "astream"]),
    "anthropic": PLAIN.format(client="anthropic", modes=["sync", "astream"]),
    "gemini": PLAIN.format(client="gemini", modes=["sync", "astream"]),
    "bedrock": PLAIN.format(client="bedrock", modes=["sync", "stream"]),
    "litellm": PLAIN.format(client="litellm-openai", modes=["sync", "stream"]),
    "langchain": "clients.chat_openai(provider).invoke('Hi')",
    "agents": "import agents; agents.Runner.run_sync(agents.Agent('desk', model='gpt-5'), 'Hi')",
    "pydantic-ai": "import pydantic_ai; pydantic_ai.Agent('openai:gpt-5').run_sync('Hi')",
}


@pytest.mark.parametrize("client", CLIENTS)
def test_each_real_client_from_a_cold_start(client, provider):
    program = f"""
        import support.import_watch
        import types, spanloom.auto
        from support import plain_calls
        from support.provider import clients

        provider = types.SimpleNamespace(url={provider.url!r})
        {CLIENTS[client]}
        assert spanloom.flush(60)
    """
    with serving_store() as url:
        keys = {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "none"}
        done = run_program(program, SPANLOOM_TRACKING_URI=url, **keys)
    assert done.stdout == NOTHING
    stored = sum(run.cost_usd for run in spanloom.search_runs(uri="server.db"))
    assert stored == pytest.approx(provider.billed)


def test_a_plug_in_may_import_as_it_opens_a_sink_or_makes_a_processor():
    install(
        "lazy",
        """
        from spanloom.hooks import hookimpl

        def open_sink(uri):
            import driver
            return driver.Sink(uri.removeprefix("lazy://"))

        @hookimpl
        def spanloom_sinks():
            return {"lazy": open_sink}

        @hookimpl
        def spanloom_processors():
            import colorsys
            return []
        """,
    )
    Path("driver.py").write_text("from spanloom import JsonlSink as Sink")
    done = run_program(OWN_SPANS, SPANLOOM_TRACKING_URI="lazy://runs.jsonl")
    assert (done.stdout, spanloom.get_run("runs.jsonl").name) == (NOTHING, "job")


def test_a_driver_that_cannot_be_imported_is_tried_once_and_named():
    Path("psycopg.py").write_text("print('tried')\nraise ImportError('no libpq')")
    done = run_program(OWN_SPANS, "away", SPANLOOM_TRACKING_URI="postgresql://127.0.0.1/traces")
    assert done.stdout == f"tried\n{NOTHING}"
    assert "the plug-in for postgresql:// cannot be loaded: no libpq" in done.stderr


def test_after_autolog_a_model_call_imports_no_other_package(provider):
    """An app's other threads could see such an import too, and under gevent all would wait."""
    program = """
        import sys, openai, spanloom
        client = openai.OpenAI(base_url=sys.argv[1], api_key="none")
        client.responses.create(model="gpt-5", input="Hi")
        spanloom.autolog()
        before = set(sys.modules)
        client.responses.create(model="gpt-5", input="Hi")
        assert spanloom.flush(60)
        print([name for name in sys.modules.keys() - before if not name.startswith("spanloom")])
    """
    with serving_store() as url:
        done = run_program(program, f"{provider.url}/v1", SPANLOOM_TRACKING_URI=url)
    assert done.stdout == "[]\n"


def test_a_setting_that_comes_after_the_set_up_still_counts():
    program = """
        import os, sys, spanloom
        spanloom.set_tracking_uri("otlp+http://")
        spanloom.autolog()
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = sys.argv[1]
        spanloom.log_event("late")
    """
    with serving_store() as url:
        run_program(program, url, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{free_port()}")
    assert spanloom.get_run("last", uri="server.db").name == "late"


def test_waiting_for_a_framework_imports_nothing_under_the_import_lock():
    done = run_program("""
        import _imp, sys, spanloom.auto
        sys.addaudithook(lambda e, named: e == "import" and _imp.lock_held() and print(named[0]))
        import httpx
        print(type(httpx.__loader__).__name__, hasattr(httpx.Client.send, "__wrapped__"))
    """)
    assert done.stdout == "SourceFileLoader True\n"


def test_a_fork_waits_for_another_threads_first_span():
    run_program("""
        import os, signal, sys, threading, time, spanloom
        loading = threading.Event()

        def linger(event, details):
            if event == "import" and details[0] == "spanloom._export.delivery":
                loading.set()
                time.sleep(0.2)

        sys.addaudithook(linger)
        threading.Thread(target=lambda: spanloom.span).start()
        loading.wait()
        if not os.fork():
            signal.alarm(60)
            spanloom.log_event("child")
            sys.exit()
        assert os.wait()[1] == 0
    """)


def test_a_signal_handler_may_flush_while_the_write_path_loads():
    done = run_program("""
        import signal, sys, spanloom
        signal.signal(signal.SIGUSR1, lambda *_: print(spanloom.flush()))
        wanted = ("import", "spanloom._export.delivery")
        sys.addaudithook(lambda e, d: (e, *d[:1]) == wanted and signal.raise_signal(signal.SIGUSR1))
        spanloom.log_event("a")
    """)
    assert done.stdout == "True\n"


def test_a_server_within_an_app_imports_no_other_package_on_its_threads():
    done = run_program("""
        import sys, httpx
        from support.server import serving_store

        with serving_store() as url:
            httpx.get(f"{url}/api/runs").raise_for_status()
            before = set(sys.modules)
            httpx.post(f"{url}/v1/traces", json={"resourceSpans": []}).raise_for_status()
        print([name for name in sys.modules.keys() - before if not name.startswith("spanloom")])
    """)
    assert done.stdout == "[]\n"

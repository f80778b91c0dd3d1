"""Budgets with a key. A call costs $0.00225 and 1,100 tokens here."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import agents
import httpx
import pydantic_ai
import pytest
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from msgspec import structs

import spanloom
from spanloom import BudgetExceeded, SettingError, StoreBusyError, budget
from spanloom._export import accounts, ledger
from spanloom._schema.budgets import period_end
from spanloom._stores.sqlite.database import SqliteSink
from spanloom.adapter import open_span
from spanloom.stores import BudgetReport, Limits, Spending, open_store
from spanloom_langchain import SpanloomCallbackHandler
from spanloom_openai_agents import budgeted
from support.cli import cli, cli_json
from support.plain_calls import ask
from support.processes import command, environment, run_program, wait_for
from support.provider import Reply, clients
from support.runs import all_runs, stored_bytes
from support.server import serving_store, serving_with_token

pytestmark = pytest.mark.usefixtures("autolog")
# A busy machine must not pass for a store that is away.
PATIENCE = 60


class Unsteady(SqliteSink):
    """A store whose answers can be held back, refused or lost."""

    def __init__(self):
        super().__init__("spanloom.db")
        self.fault = None
        self.asked = threading.Event()
        self.may_answer = threading.Event()
        self.may_answer.set()

    def spend(self, reports):
        self.asked.set()
        self.may_answer.wait()
        fault = self.fault
        if fault == "away":
            raise StoreBusyError("it is down")
        answers = super().spend(reports)
        if fault == "lost":
            raise StoreBusyError("the answer is lost")
        return answers


@pytest.fixture(autouse=True)
def patient(monkeypatch, provider):
    monkeypatch.setattr(accounts, "WAIT_SECONDS", PATIENCE)
    provider.script = lambda request: Reply("Hi")


@pytest.fixture
def store(swallowed):
    sink = Unsteady()
    spanloom.configure(sinks=[sink])
    yield sink
    sink.may_answer.set()


@pytest.fixture(params=["sqlite", "postgresql", "server"])
def uri(request, swallowed):
    with contextlib.ExitStack() as stack:
        if request.param == "sqlite":
            found = os.path.abspath("spanloom.db")
        elif request.param == "server":
            found = stack.enter_context(serving_store())
        else:
            found = request.getfixturevalue("postgres").new_database()
        spanloom.set_tracking_uri(found)
        yield found
        assert spanloom.flush(PATIENCE)


def call(key="user:ann", user=None, **limits):
    """Make one call in a block of its own, and return whether it was let through."""
    try:
        with (
            budget(key=key, **{"per": "month"} | limits),
            spanloom.start_run("ask", user_id=user),
            open_span("model", "gpt-5", model="gpt-5").running() as span,
        ):
            span.end(usage=spanloom.Usage(1000, 100))
    except BudgetExceeded:
        return False
    return True


def restart():
    wait_for(spanloom.flush)
    ledger.forget_ledgers(PATIENCE)


def listed():
    wait_for(spanloom.flush)
    return {row["key"]: row["spent"] for row in cli_json("budgets")}


def spent(calls):
    return {"usd": pytest.approx(calls * 0.00225), "tokens": calls * 1100, "calls": calls}


def test_limits_hold_across_threads_restarts_and_sampling(uri, warned):
    spanloom.configure(sample_rate=0)
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(lambda _: call(calls=7), range(12))) == 7
    assert [call("dollars", usd=0.0045), call("tokens", tokens=1101)] == [True, True]
    restart()
    assert not call(calls=7)
    assert [call("dollars", usd=0.0045) for _ in range(2)] == [True, False]
    assert [call("tokens", tokens=1101) for _ in range(2)] == [True, False]
    assert listed() == {"user:ann": spent(7), "dollars": spent(2), "tokens": spent(2)}
    assert warned() == []


def test_a_key_is_erased_with_its_user_and_can_be_scrubbed(uri):
    for key, user in ("user:ann-1", None), ("user:ann-12", None), ("team:acme", "ann-1"):
        assert call(key, user, calls=1)
    with budget(calls=9, key="ann-1"), open_span("model", "gpt-5", model="gpt-5").running() as late:
        assert len(listed()) == 4
        assert cli("delete", "--user", "ann-1").status == 0
        late.end(usage=spanloom.Usage(1000, 100))
    assert cli("scrub", "--match", "ACME").status == 0
    assert listed() == {"user:ann-12": spent(1), "team:[scrubbed]": spent(1)}
    assert [b"user:ann-1" in stored_bytes().replace(b"ann-12", b""), b"acme" in stored_bytes()] == [
        0,
        0,
    ]
    assert [call("user:ann-1", calls=1), call("team:acme", calls=1)] == [True, False]
    assert listed()["user:ann-1"] == spent(1)


@pytest.mark.slow
def test_a_report_that_comes_twice_or_late_counts_once_and_old_periods_go(shared_uri):
    first = BudgetReport(
        project="shop",
        key_hash="a" * 32,
        per="day",
        ends_at=datetime.now(UTC) + timedelta(hours=1),
        limits=Limits(calls=3),
        share="b" * 16,
        number=1,
        is_known=False,
        spent=Spending(),
        wanted=[Limits(calls=3)] * 4,
    )
    second = structs.replace(first, number=2, spent=Spending(0.5, 10, 2), wanted=[])
    old = structs.replace(second, ends_at=datetime.now(UTC) - timedelta(days=2))
    with open_store(shared_uri) as store:
        assert store.spend([first])[0].granted == [True, True, True, False]
        store.spend([second, old, second, first])
        assert [each.spent for each in store.budgets()] == [Spending(0.5, 10, 2)]
        asked = structs.replace(old, share="c" * 16, spent=Spending())
        assert store.spend([asked])[0].others.calls == 2
        assert cli("prune", "--keep", "9", "--uri", shared_uri).status == 0
        assert store.spend([asked])[0].others.calls == 0


@pytest.mark.slow
def test_processes_that_ask_at_once_get_exactly_the_limit(shared_uri):
    def worker(number):
        granted = 0
        with open_store(shared_uri) as store:
            for turn in range(1, 16):
                limits = Limits(calls=40)
                report = BudgetReport(
                    project="shop",
                    key_hash="a" * 32,
                    per=None,
                    ends_at=None,
                    limits=limits,
                    share=f"{number:016x}",
                    number=turn,
                    is_known=turn > 1,
                    spent=Spending(calls=granted),
                    wanted=[limits],
                )
                while True:
                    with contextlib.suppress(StoreBusyError):
                        granted += sum(store.spend([report])[0].granted)
                        break
        return granted

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(worker, range(4))) == 40
    assert cli_json("budgets", "--uri", shared_uri)[0]["spent"]["calls"] == 40


def test_keys_are_masked_like_user_ids_and_stay_apart(provider):
    def pseudonym(value):
        return str(sum(value.encode())) if isinstance(value, str) and "@" in value else value

    spanloom.configure(anonymizer=spanloom.PatternAnonymizer())
    assert [call(f"user:{name}@example.com", calls=1) for name in "aab"] == [True, False, True]
    spanloom.configure(anonymizer=None)
    assert call("sk-proj-" + "Ab1" * 16, calls=1)
    handler = SpanloomCallbackHandler(anonymizer=spanloom.PatternAnonymizer())
    with budget(calls=1, key="user:c@example.com"):
        clients.chat_openai(provider).invoke("Hi", {"callbacks": [handler]})
    assert [b"@example" in stored_bytes(), b"Ab1Ab1" in stored_bytes()] == [False, False]
    spanloom.configure(anonymizer=pseudonym)
    assert call("user:d@example.com", "d@example.com", calls=1)
    assert pseudonym("user:d@example.com") in listed()
    cli("delete", "--user", pseudonym("d@example.com"))
    assert pseudonym("user:d@example.com") not in listed()


def test_a_refusal_says_when_the_period_ends_and_the_next_starts_afresh(monkeypatch, provider):
    with budget(calls=1, key="user:ann", per="hour"):
        ask(provider, "anthropic")
        with pytest.raises(BudgetExceeded) as refused:
            ask(provider, "anthropic")
        end = refused.value.resets_at
        assert str(refused.value) == (
            f"the budget of 1 model call is used up; its hour ends at {end:%Y-%m-%d %H}:00 UTC"
        )
        later = end + timedelta(hours=1)
        monkeypatch.setattr("spanloom._record.shared_budgets.period_end", lambda *_: later)
        ask(provider, "anthropic")
    assert [run.status for run in all_runs()] == ["ok", "blocked", "ok"]


@pytest.mark.parametrize(
    ("per", "end"),
    [
        ("hour", "2028-01-31 23:00"),
        ("day", "2028-02-01"),
        ("week", "2028-02-07"),
        ("month", "2028-02-01"),
    ],
)
def test_periods_are_in_utc(per, end):
    now = datetime.fromisoformat("2028-02-01 03:30+05:00")
    assert period_end(per, now) == datetime.fromisoformat(end).replace(tzinfo=UTC)


def test_nested_budgets_count_a_call_once_and_a_refused_one_never():
    with budget(calls=9, key="user:ann", per="month"), budget(calls=9, key="team"):
        assert [call(calls=2) for _ in range(3)] == [True, True, False]
    restart()
    with budget(calls=9, key="team"):
        assert not call(calls=2)
    assert listed() == {"user:ann": spent(2), "team": spent(2)}


def test_a_tools_cost_counts_too():
    with budget(usd=1, key="user:ann", per="month"), spanloom.span("search", kind="tool") as tool:
        tool.set_usage(cost_usd=1)
    restart()
    assert not call(usd=1)


@pytest.mark.parametrize("fault", ["away", "lost"])
def test_without_its_store_it_counts_here_warns_and_catches_up(store, fault, monkeypatch, warned):
    assert call(calls=4)
    assert spanloom.flush(PATIENCE)
    monkeypatch.setattr(accounts, "WAIT_SECONDS", 0.1)
    store.fault = fault
    assert not call(calls=4, strict=True)
    assert [call(calls=4) for _ in range(4)] == [True, True, True, False]
    assert not spanloom.flush(0.05)
    store.fault = None
    assert listed() == {"user:ann": spent(4)}
    [warning] = warned()
    assert "count only this process's" in warning


@pytest.mark.slow
def test_what_a_process_spent_while_its_store_was_away_outlives_it(uri):
    assert call(calls=4)
    restart()
    done = run_program(
        """
        import spanloom
        from spanloom.adapter import open_span
        from spanloom.stores import open_store

        def spend(store, reports):
            raise spanloom.StoreError("it is down")

        with open_store(spanloom.get_tracking_uri()) as store:
            type(store).spend = spend
        for _ in range(2):
            with spanloom.budget(calls=4, key="user:ann", per="month"):
                with open_span("model", "gpt-5", model="gpt-5").running() as span:
                    span.end(usage=spanloom.Usage(1000, 100))
        """,
        SPANLOOM_TRACKING_URI=uri,
    )
    [waiting] = Path(os.environ["SPANLOOM_STATE_DIR"]).glob("budgets-*/*")
    assert f"last calls wait in {waiting.parent}" in done.stderr
    assert b"user:ann" not in waiting.read_bytes()

    spanloom.set_tracking_uri("other.db")
    assert call(calls=1)
    spanloom.set_tracking_uri(uri)
    assert [call(calls=4), call(calls=4)] == [True, False]
    assert (listed(), waiting.exists()) == ({"user:ann": spent(4)}, False)


def test_a_store_that_hangs_is_not_waited_for(store, monkeypatch):
    monkeypatch.setattr(accounts, "WAIT_SECONDS", 0.05)
    store.may_answer.clear()
    assert [call(calls=2) for _ in range(3)] == [True, True, False]
    with pytest.raises(BudgetExceeded, match="cannot ask its store: it has not answered"):  # noqa: SIM117
        with (
            budget(calls=9, key="other", strict=True),
            open_span("model", "gpt-5", model="gpt-5").running(),
        ):
            pass
    store.may_answer.set()
    assert listed() == {"user:ann": spent(2), "other": spent(0)}


async def by_client(provider, sockets):
    await clients.plain_openai(provider, True).responses.create(model="gpt-5", input="Hi")


async def by_langchain(provider, sockets):
    await clients.chat_openai(provider).ainvoke("Hi")


async def by_socket(provider, sockets):
    client = clients.plain_openai(provider, True, websocket_base_url=f"{sockets.url}/v1")
    async with client.responses.connect() as connection:
        await connection.response.create(model="gpt-5", input="Hi")
        while (await connection.recv()).type != "response.completed":
            pass


@pytest.mark.parametrize("send", [by_client, by_langchain, by_socket])
def test_an_event_loop_goes_on_while_calls_wait(store, provider, sockets, send, warned):
    assert call(calls=3)
    restart()
    store.asked.clear()
    store.may_answer.clear()

    async def main():
        async with budget(calls=3, key="user:ann", per="month"):
            tasks = [asyncio.create_task(send(provider, sockets)) for _ in range(4)]
            await asyncio.to_thread(store.asked.wait)
            assert provider.requests == []
            store.may_answer.set()
            return await asyncio.gather(*tasks, return_exceptions=True)

    outcomes = [type(each).__name__ for each in asyncio.run(main())]
    assert sorted(outcomes) == ["BudgetExceeded"] * 2 + ["NoneType"] * 2
    assert (len(provider.requests), listed(), warned()) == (2, {"user:ann": spent(3)}, [])
    runs = all_runs()[1:]
    assert sorted(run.status for run in runs) == ["blocked", "blocked", "ok", "ok"]
    assert all(run.cost_complete for run in runs)


def test_frameworks_wait_for_the_store_where_the_wire_sees_no_call(provider, unseen_calls):
    agent = agents.Agent("sdk", model=clients.agents_model(provider))
    assert call(calls=1)
    for run in (
        lambda: agents.Runner.run(agent, "Hi", run_config=budgeted()),
        lambda: pydantic_ai.Agent("test").run("Hi"),
        lambda: FakeListChatModel(responses=["Hi"]).ainvoke("Hi"),
        lambda: FakeListLLM(responses=["Hi"]).ainvoke("Hi"),
    ):
        restart()
        with pytest.raises(BudgetExceeded), budget(calls=1, key="user:ann", per="month"):
            asyncio.run(run())
    assert (provider.requests, listed()) == ([], {"user:ann": spent(1)})


def test_a_call_that_is_cancelled_while_it_waits_is_not_counted(store, provider):
    store.may_answer.clear()

    async def main():
        with budget(calls=3, key="user:ann"):
            task = asyncio.create_task(by_client(provider, None))
            await asyncio.to_thread(store.asked.wait)
            task.cancel()
            await asyncio.wait([task])

    asyncio.run(main())
    store.may_answer.set()
    assert (listed(), all_runs()[0].status) == ({"user:ann": spent(0)}, "cancelled")


def test_a_call_on_a_loop_that_cannot_wait_goes_by_the_last_answer():
    async def main():
        return [call(calls=2) for _ in range(3)]

    assert asyncio.run(main()) == [True, True, False]
    assert listed() == {"user:ann": spent(2)}


@pytest.mark.slow
def test_a_servers_key_decides_the_project(monkeypatch):
    def key(project, role):
        made = cli_json("keys", "create", "--project", project, "--role", role, "--uri=server.db")
        return made["key"]

    reader = key("shop", "read")
    with serving_store(auth=True) as url:
        for project in "shop", "bank":
            spanloom.configure(sinks=[spanloom.HttpSink(url, key(project, "write"))])
            assert [call(calls=1), call(calls=1)] == [True, False]
            assert spanloom.flush(PATIENCE)
        monkeypatch.setenv("SPANLOOM_API_KEY", reader)
        assert [row["project"] for row in cli_json("budgets", "--uri", url)] == ["shop"]
    table = cli("budgets", "--uri=server.db").out.splitlines()
    assert table[1].split()[:8] == [
        "user:ann",
        "month",
        "100%",
        "$0.00225",
        "1,100",
        "1",
        "of",
        "1",
    ]


def test_a_program_without_the_token_neither_reads_nor_spends():
    with serving_with_token() as token:
        url = f"{token.url}/api/budgets"
        assert [httpx.post(url, json=[]).status_code, httpx.get(url).status_code] == [401, 401]


@pytest.mark.slow
def test_other_stores_refuse_clearly():
    spanloom.set_tracking_uri("runs.jsonl")
    with pytest.raises(SettingError, match=r"SQLite, PostgreSQL or a server.*runs\.jsonl"):
        call(calls=1)
    with serving_store("runs.jsonl") as url:
        spanloom.set_tracking_uri(url)
        with pytest.raises(BudgetExceeded, match="keeps no budgets"):  # noqa: SIM117
            with budget(calls=1, key="k"), open_span("model", "gpt-5", model="gpt-5").running():
                pass
        assert "keeps no budgets" in cli("budgets").err
        spanloom.flush()


def test_a_test_keeps_its_budgets_to_itself():
    for _ in range(2):
        with spanloom.testing.capture():
            assert [call(calls=1), call(calls=1)] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"per": "day"}, "with a key"),
        ({"strict": True}, "with a key"),
        ({"key": 23}, "one line of text"),
        ({"key": " "}, "one line of text"),
        ({"key": "k" * 501}, "at most 500"),
        ({"key": "k", "per": "year"}, "not 'year'"),
        ({"key": "k", "strict": "no"}, "True or False"),
    ],
)
def test_a_wrong_argument_is_named(given, message):
    with pytest.raises(SettingError, match=message):
        budget(usd=1, **given)


@pytest.mark.slow
@pytest.mark.parametrize(
    "first", ["import support.import_watch", "import gevent.monkey as m; m.patch_all()"]
)
def test_forks_kills_and_exits_neither_lose_nor_repeat_a_call(first):
    done = run_program(f"""
        {first}
        import os, signal, sys, spanloom
        from spanloom.adapter import open_span
        spanloom.autolog()
        shared = spanloom.budget(calls=4, key="all")
        from spanloom._export import accounts
        accounts.WAIT_SECONDS = {PATIENCE}

        def call(during=lambda: None):
            with shared, open_span("model", "gpt-5", model="gpt-5").running() as span:
                during()
                span.end(usage=spanloom.Usage(1000, 100))

        call()
        for during in lambda: None, lambda: os.kill(os.getpid(), signal.SIGKILL):
            if not os.fork():
                call(during)
                sys.exit()
            os.wait()
        call()
    """)
    assert (done.stderr, set(done.stdout.splitlines()) - {"imported by our threads: []"}) == (
        "",
        set(),
    )
    assert listed() == {"all": spent(3) | {"calls": 4}}


@pytest.mark.slow
def test_a_recording_spends_and_its_replay_does_not(provider):
    program = command(f"""
        import urllib.request, spanloom
        from spanloom._export import accounts
        accounts.WAIT_SECONDS = {PATIENCE}
        question = b'{{"model": "gpt-5", "messages": []}}'
        with spanloom.budget(calls=1, key="all"):
            urllib.request.urlopen("{provider.url}/v1/chat/completions", question).read()
    """)
    for arguments in ["record", "--", *program], ["replay", "last"]:
        subprocess.run(
            [sys.executable, "-m", "spanloom", *arguments], env=environment(), check=True
        )
    assert (len(provider.requests), listed()) == (1, {"all": spent(1)})


APP = f"""
import json, os, urllib.request
import spanloom
from spanloom._export import accounts

accounts.WAIT_SECONDS = {PATIENCE}
spanloom.autolog()
QUESTION = json.dumps({{"model": "gpt-5", "messages": [{{"role": "user", "content": "Hi"}}]}})

def app(environ, start_response):
    request = urllib.request.Request(os.environ["MODEL_URL"], QUESTION.encode())
    try:
        with spanloom.budget(usd=0.02, key="user:customer-23", per="day"):
            urllib.request.urlopen(request).read()
        start_response("200 OK", [])
    except spanloom.BudgetExceeded:
        start_response("429 Too Many Requests", [])
    return [str(os.getpid()).encode()]
"""


@pytest.mark.slow
def test_four_gunicorn_workers_share_one_customers_daily_cap(provider):
    # The first calls are answered only once all four workers have one in flight.
    together = threading.Barrier(4)

    def answer(request):
        with contextlib.suppress(threading.BrokenBarrierError):
            together.wait(PATIENCE)
            together.abort()
        return Reply("Hi")

    provider.script = answer
    Path("app.py").write_text(APP)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = [f"--bind=fd://{listener.fileno()}", "--workers=4", "--no-control-socket"]
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *options, "--preload", "app:app"],
            env=environment(MODEL_URL=f"{provider.url}/v1/chat/completions"),
            pass_fds=[listener.fileno()],
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx.Client(timeout=PATIENCE) as client, ThreadPoolExecutor(4) as pool:
                replies = list(pool.map(client.get, [url] * 40))
        finally:
            server.send_signal(signal.SIGTERM)
            server.wait()
    answered = [reply.text for reply in replies if reply.status_code == 200]
    assert {reply.status_code for reply in replies} == {200, 429}
    assert len(set(answered)) == 4
    # The ninth call reaches the cap, and each other worker may have one in flight by then.
    assert 9 <= len(answered) == len(provider.requests) <= 12
    assert listed() == {"user:customer-23": spent(len(answered))}

"""A replay cannot answer a WebSocket or gRPC, and never lets one reach a provider unnoticed."""

import sys

import grpc
import pytest
import websocket
from websockets.sync.client import connect

from support.provider import clients
from support.runs import only_run, spans

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("autolog")]

CREATE = '{"type": "response.create", "model": "gpt-5", "input": "Hi"}'


def ask_over(url):
    with connect(url) as connection:
        connection.send(CREATE)
        while "response.completed" not in connection.recv():
            pass


def ask_by_grpc(url):
    with grpc.insecure_channel(url.removeprefix("ws://")) as channel:
        channel.unary_unary("/xai_api.Chat/GetCompletion")(b"Hi", timeout=5)


@pytest.fixture
def recorded(provider, autolog):
    clients.plain_openai(provider).responses.create(model="gpt-5", input="Hi")


@pytest.mark.parametrize(
    ("send", "said"),
    [
        (lambda url: ask_over(f"{url}/v1/responses"), "a WebSocket"),
        (lambda url: ask_over(f"{url}/gateway/responses"), "a WebSocket"),
        (lambda url: websocket.create_connection(f"{url}/v1/realtime?model=m"), "a WebSocket"),
        (ask_by_grpc, "a gRPC call"),
    ],
)
def test_a_replay_stops_at_a_host_that_the_run_never_named(
    recorded, sockets, replaying, send, said
):
    with replaying(stops=said):
        send(sockets.url)
    assert sockets.received == []


def test_a_replay_stops_at_a_socket_that_was_open_before_it(recorded, sockets, replaying):
    with connect(f"{sockets.url}/v1/responses") as connection, replaying(stops="a WebSocket"):
        connection.send(CREATE)
    assert sockets.received == []


def test_record_bills_a_socket_and_says_that_it_cannot_be_replayed(
    provider, sockets, spanloom_command, tmp_path
):
    (tmp_path / "app.py").write_text(
        "from websockets.sync.client import connect\n"
        f"with connect('{sockets.url}/v1/responses') as connection:\n"
        f"    connection.send({CREATE!r})\n"
        "    while 'response.completed' not in connection.recv(): pass\n"
    )
    done = spanloom_command("record", "--", sys.executable, "app.py")
    assert done.stderr.count("a WebSocket goes straight to the provider") == 1, done.stderr
    run = only_run()
    assert (len(spans(run, "model")), run.cost_usd) == (1, provider.billed)


def test_the_cost_limit_counts_the_turns_of_a_socket_and_stops_it(provider, sockets, record):
    program = f"""
        import time
        from websockets.sync.client import connect

        with connect("{sockets.url}/v1/responses") as connection:
            for _ in range(500):
                connection.send({CREATE!r})
                while "response.completed" not in connection.recv():
                    pass
                time.sleep(0.05)
    """
    done = record(program, "--max-cost", "0.00001", status=1)
    run = only_run()
    assert (run.status, run.cost_complete) == ("blocked", True)
    assert "is spent, and --max-cost is" in done.stderr
    assert 0 < len(spans(run, "model")) == len(sockets.received) < 500


def test_the_cost_limit_refuses_a_grpc_call(sockets, record):
    program = f"""
        import grpc

        with grpc.insecure_channel("{sockets.url.removeprefix("ws://")}") as channel:
            channel.unary_unary("/xai_api.Chat/GetCompletion")(b"Hi", timeout=5)
    """
    done = record(program, "--max-cost", "0", status=1)
    assert "BudgetExceeded" in done.stderr
    assert only_run().status == "blocked"

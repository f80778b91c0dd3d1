"""The PostgreSQL store follows its writable server, with two real ones."""

import contextlib
import os
import signal
import socket
import threading

import psycopg
import pytest

import spanloom
from spanloom.stores import RunQuery, open_store
from spanloom.testing.contracts import sample_run
from support.postgres import find_programs, running_postgres
from support.processes import needs, run_program, wait_for

FAST = "-c fsync=off -c autovacuum=off"


def run(uri, *statements):
    with psycopg.connect(uri, autocommit=True) as db:
        cursors = [db.execute(statement) for statement in statements]
        return cursors[-1].fetchall() if cursors[-1].description else None


def set_read_only(uri, is_read_only):
    """As a failover fences the old primary: its sessions stay, and can no longer write."""
    setting = "on" if is_read_only else "off"
    run(
        uri,
        f"ALTER SYSTEM SET default_transaction_read_only = {setting}",
        "SELECT pg_reload_conf()",
    )
    wait_for(lambda: run(uri, "SHOW transaction_read_only") == [(setting,)])


def stored(uri):
    return len(spanloom.search_runs(uri=uri))


def with_ports(uri, *ports):
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"postgresql://spanloom@{hosts}/{uri.rpartition('/')[2]}"


@pytest.fixture(scope="module")
def primary():
    needs(find_programs(), "PostgreSQL 14 or later, with `initdb` on the PATH")
    with running_postgres(FAST) as server:
        yield server


@pytest.fixture
def uri(primary):
    uri = primary.new_database()
    yield uri
    set_read_only(uri, False)
    # Each standby would copy it.
    address, _, name = uri.rpartition("/")
    run(f"{address}/postgres", f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def standby(primary, uri):
    """Starts a copy of the primary, which replicates until it is promoted."""
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(running_postgres(FAST, copy_of=primary))


@contextlib.contextmanager
def forwarding(ports):
    """One address, as a name or a load balancer is. New connections go to the last of `ports`."""

    def pump(source, target):
        with contextlib.suppress(OSError), source:
            while data := source.recv(65536):
                target.sendall(data)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                near = listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", ports[-1]))
                for ends in (near, far), (far, near):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def frozen_sessions(uri):
    """The sessions' processes stop, while the kernel keeps their connections alive."""
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    pids = [pid for (pid,) in run(uri, f"SELECT pid FROM pg_stat_activity WHERE {others}")]
    assert pids
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def test_runs_follow_a_failover_whose_old_primary_stays_up(primary, uri, standby, warned):
    ports = [primary.port]
    with forwarding(ports) as address, open_store(with_ports(uri, address)) as reader:
        spanloom.set_tracking_uri(with_ports(uri, address))
        spanloom.log_event("before")
        assert spanloom.flush(60)
        assert len(reader.search(RunQuery())) == 1
        new = standby()
        set_read_only(uri, True)
        new.run("pg_ctl", "promote", "--wait")
        ports.append(new.port)
        for _ in range(5):
            spanloom.log_event("after")
        assert spanloom.flush(60)
        assert len(reader.search(RunQuery())) == 6
        assert (stored(uri), stored(with_ports(uri, new.port)), warned()) == (1, 6, [])


def test_of_several_hosts_the_writable_one_is_used_for_writes_and_reads(primary, uri, standby):
    new = standby()
    with (
        open_store(with_ports(uri, new.port, primary.port)) as standby_first,
        open_store(with_ports(uri, primary.port, new.port)) as primary_first,
    ):
        standby_first.emit(sample_run(1))
        primary_first.emit(sample_run(2))
        wait_for(lambda: stored(with_ports(uri, new.port)) == 2)
        set_read_only(uri, True)
        new.run("pg_ctl", "promote", "--wait")
        standby_first.emit(sample_run(3))
        assert len(primary_first.search(RunQuery())) == 3
        primary_first.emit(sample_run(4))
    assert (stored(uri), stored(with_ports(uri, new.port))) == (2, 4)


@pytest.mark.parametrize("is_new", [True, False])
def test_runs_wait_for_a_server_that_is_read_only_for_a_while(uri, is_new, warned):
    spanloom.set_tracking_uri(uri)
    if not is_new:
        spanloom.log_event("before")
        assert spanloom.flush(60)
    set_read_only(uri, True)
    with open_store(uri) as store:
        spanloom.log_event("meanwhile")
        wait_for(lambda: spanloom.stats().sink_errors)
        with pytest.raises(spanloom.StoreBusyError, match="the server is read-only"):
            store.emit(sample_run())
        assert len(store.search(RunQuery(sort="cost"))) == (0 if is_new else 1)
    set_read_only(uri, False)
    assert spanloom.flush(60)
    assert (stored(uri), warned()) == (1 if is_new else 2, [])


def test_an_idle_connection_that_hangs_is_replaced(uri, monkeypatch):
    with open_store(uri) as store:
        store.emit(sample_run(1))
        monkeypatch.setattr("spanloom_postgres._connections._PING_SECONDS", 1)
        with frozen_sessions(uri):
            store.emit(sample_run(2))
    assert stored(uri) == 2


def test_a_write_that_hangs_is_given_up_and_can_be_made_again(uri, monkeypatch, caplog):
    from spanloom._stores.sql import writes

    def freeze_and_insert(*arguments, insert=writes.insert):
        with frozen_sessions(uri):
            return insert(*arguments)

    with open_store(uri) as store:
        store.emit(sample_run(1))
        with monkeypatch.context() as patch:
            patch.setattr("spanloom_postgres._database._WRITE_SECONDS", 1)
            patch.setattr(writes, "insert", freeze_and_insert)
            with pytest.raises(spanloom.StoreBusyError, match="no answer in 1 seconds"):
                store.emit(sample_run(2))
        store.emit(sample_run(2))
    assert (stored(uri), caplog.messages) == (2, [])


@pytest.mark.slow
def test_writing_imports_nothing_that_opening_the_store_has_not(uri):
    program = """
        import sys, spanloom.stores
        from spanloom.testing.contracts import sample_run
        events = sample_run()
        with spanloom.stores.open_store(sys.argv[1]) as store:
            before = set(sys.modules)
            store.emit(events)
            store.emit(events)
            print(sorted(set(sys.modules) - before))
    """
    assert run_program(program, uri.replace("127.0.0.1", "localhost")).stdout == "[]\n"

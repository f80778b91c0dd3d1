"""The program's help, and what a command and a traced app load."""

import pytest
import typer.main

from spanloom._cli import main
from spanloom._cli.commands import COMMANDS
from support.cli import cli
from support.processes import run_program
from support.runs import record_call


@pytest.mark.slow
def test_reading_loads_neither_the_price_data_nor_a_client():
    record_call()
    # Only indexing a new run needs the price data, to name each call's provider.
    assert cli("cost").status == 0
    done = run_program("""
        import sys
        from spanloom._cli.main import run
        for command in "runs --limit 5", "show last --full", "spans --json", "cost":
            assert run(command.split()) == 0
        print({"genai_prices", "psutil", "httpx"} & sys.modules.keys())
    """)
    assert "total of 1 run" in done.stdout
    assert done.stdout.splitlines()[-1] == "set()"


@pytest.mark.slow
def test_a_traced_app_loads_neither_typer_nor_rich():
    done = run_program("""
        import sys, spanloom
        spanloom.autolog()
        with spanloom.budget(usd=1), spanloom.span("look up", kind="tool"):
            pass
        assert spanloom.flush() and spanloom.get_run("last").name == "look up"
        print({"typer", "rich"} & sys.modules.keys())
    """)
    assert done.stdout == "set()\n"


def test_help_lists_every_command_within_80_columns():
    assert set(typer.main.get_group(main.build()).commands) == set(COMMANDS)
    lines = cli("--help").out.splitlines()
    assert [name for name in COMMANDS if not any(x.startswith(f"  {name} ") for x in lines)] == []
    assert (max(map(len, lines)) <= 80, "Needs" in "".join(lines)) == (True, False)


def test_help_names_the_package_of_a_command_that_is_missing(monkeypatch):
    monkeypatch.setattr(main, "collect", lambda hook, app: [])
    assert "  ui         Needs the package spanloom-server." in cli("--help").out


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name):
    assert cli(name, "--help").out.startswith(f"Usage: spanloom {name} ")

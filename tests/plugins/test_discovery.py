"""Plug-ins are found when Spanloom is imported, so each case has a process of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.plugins import install
from support.processes import run_program

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "spanloom-log-sink"


def test_the_example_is_installed_and_found_by_its_entry_point(provider):
    options = ["--no-deps", "--no-build-isolation", "--target=site", f"--python={sys.executable}"]
    subprocess.run(["uv", "pip", "install", "--quiet", *options, EXAMPLE], check=True)
    program = """
        import logging, sys, spanloom.auto
        from langchain_openai import ChatOpenAI
        logging.basicConfig(stream=sys.stdout)
        logging.getLogger("spend").setLevel("INFO")
        spanloom.configure(sinks=["log://spend"])
        ChatOpenAI(model="gpt-5", base_url=sys.argv[1], api_key="none").invoke("Hi")
    """
    done = run_program(program, f"{provider.url}/v1", PYTHONPATH="site")
    assert done.stdout == "INFO:spend:'gpt-5-2025-08-07' cost $0.00225\n"


def test_the_manuals_adapter_gives_a_whole_tree_and_bill(provider):
    manual = (Path(__file__).parents[2] / "docs/plugins.md").read_text("utf-8")
    install("spanloom_acme", manual.partition("# spanloom_acme.py")[2].partition("```")[0])
    Path("acme.py").write_text("listeners = set()")
    program = """
        import contextlib, sys, types, spanloom.auto, acme, httpx
        from spanloom.testing import outline

        def step(kind, name, work):
            told = types.SimpleNamespace(kind=kind, name=name, input="Hi", model=None)
            with contextlib.ExitStack() as stack:
                for listener in acme.listeners:
                    stack.enter_context(listener(told))
                told.output = work()

        def ask():
            return httpx.post(sys.argv[1], json={"model": "gpt-5", "input": "Hi"}).status_code

        step("agent", "desk", lambda: step("model", "ask", ask))
        spanloom.autolog(disable=True)
        step("agent", "unseen", ask)
        print(outline(run := spanloom.get_run("last")), run.cost_usd)
    """
    done = run_program(program, f"{provider.url}/v1/responses")
    assert (done.stdout, done.stderr) == ("agent desk\n  model ask 0.00225\n", "")


def test_starting_imports_nothing_heavy_and_starts_no_thread():
    done = run_program("""
        import sys, threading, spanloom
        print(spanloom.autolog(), threading.active_count())
        heavy = "agents langchain_core langgraph genai_prices pydantic typer rich httpx sqlite3"
        heavy += " httpx2 aiohttp botocore openai anthropic litellm google.genai"
        heavy += " spanloom._export spanloom._queries spanloom._reports spanloom._stores"
        print([name for name in heavy.split() if name in sys.modules])
    """)
    assert (
        done.stdout == "['claude-agent', 'clients', 'langchain', 'langgraph', 'openai-agents', "
        "'opentelemetry', 'pydantic-ai'] 1\n[]\n"
    )


def test_broken_and_missing_adapters_do_not_stop_the_others():
    install("unloadable", "raise ImportError('needs libfoo')")
    install(
        "unattachable",
        """
        from spanloom.hooks import Adapter, hookimpl
        @hookimpl
        def spanloom_adapters():
            return [Adapter(name="zero", module="os", distribution="os", attach=lambda: 1 / 0)]
        """,
    )
    done = run_program("""
        import spanloom
        print(spanloom.autolog(adapters=["zero", "absent", "langgraph"]))
        from langchain_core.runnables import RunnableLambda
        RunnableLambda(str, name="works").invoke(1)
        print(spanloom.get_run("last").name)
    """)
    assert done.stdout == "['langchain', 'langgraph']\nworks\n"
    unloadable, absent, unattachable = done.stderr.splitlines()
    assert "needs libfoo" in unloadable
    assert "no adapter named absent" in absent
    assert "zero failed" in unattachable


def test_a_plug_in_adds_processors_and_a_command():
    install(
        "extras",
        """
        from spanloom.hooks import hookimpl
        @hookimpl
        def spanloom_processors():
            return [lambda event: 1 / 0, lambda event: None if event.project == "noise" else event]
        @hookimpl
        def spanloom_commands(app):
            app.command("hello")(lambda: print("hello"))
        """,
    )
    done = run_program("""
        import spanloom
        for project in "signal", "noise":
            spanloom.set_project(project)
            spanloom.log_event("ping")
        print([run.project for run in spanloom.search_runs()])
    """)
    assert done.stdout == "['signal']\n"
    assert done.stderr.count("a processor failed with ZeroDivisionError") == 1
    assert subprocess.check_output([sys.executable, "-m", "spanloom", "hello"]) == b"hello\n"
    listed = subprocess.check_output([sys.executable, "-m", "spanloom", "--help"], text=True)
    assert listed.split()[-3:] == ["From", "plug-ins:", "hello"]


def test_a_plug_in_adds_finding_rules_and_a_broken_one_fails_alone():
    install(
        "rules",
        """
        from spanloom import Finding
        from spanloom.hooks import hookimpl

        def broken(run):
            return ["no finding"]

        def nameless(run):
            yield Finding("nameless", f"{run.name} is no name", [run.spans[0].id])

        @hookimpl
        def spanloom_finding_rules():
            return [broken, nameless]
        """,
    )
    done = run_program("""
        import spanloom
        spanloom.log_event("x")
        print([finding.message for finding in spanloom.get_run("last").findings])
    """)
    assert done.stdout == "['x is no name']\n"
    assert "the finding rule broken failed" in done.stderr


@pytest.mark.parametrize("zipped", [False, True])
def test_entry_points_are_those_that_the_standard_library_finds(zipped):
    (info := Path("site/acme-1.dist-info")).mkdir(parents=True)
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    lines = ["[a]", "b = c", "[spanloom]", "# d = e", "f g=os : path.join [h]", "", "i = os", "[j]"]
    (info / "entry_points.txt").write_bytes("\r\n".join([*lines, "k = l"]).encode())
    program = """
        from importlib import metadata
        from spanloom._plugins import registry

        found = {each.name: each.load() for each in registry.entry_points}
        assert found == {each.name: each.load() for each in metadata.entry_points(group="spanloom")}
        print(*found, sep=",")
    """
    site = shutil.make_archive("site", "zip", "site") if zipped else "site"
    names = run_program(program, PYTHONPATH=site).stdout.strip().split(",")
    assert {"f g", "i", "langchain"} <= set(names)

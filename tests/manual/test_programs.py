"""The programs in examples/ run, with the mock in the provider's place."""

import runpy
from pathlib import Path

import httpx
import nbclient
import nbformat
import pytest

import spanloom
from support.apps.deep import ANSWER, deep_agent
from support.provider import Reply, call
from support.runs import assert_billed, only_run, span
from support.server import serving

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def offline(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")


def test_the_chat_service(provider):
    provider.replies(Reply(calls=[call("track_parcel", order="A1")]), Reply("It comes today."))
    with serving(runpy.run_path(str(EXAMPLES / "chat_service.py"))["app"]) as url:
        asked = {"session": "s1", "text": "Where is A1? Call +47 912 34 567"}
        assert httpx.post(f"{url}/chat", json=asked, timeout=60).text == "It comes today."
    run = only_run()
    assert (run.question, run.answer) == ("Where is A1? Call [phone]", "It comes today.")
    assert (run.session_id, span(run, "tool").attrs["server"]) == ("s1", "logistics")
    assert_billed(provider, run)


def test_the_notebook(provider):
    deep_agent(provider)
    notebook = nbclient.execute(nbformat.read(EXAMPLES / "requests.ipynb", as_version=4))
    [shown] = notebook.cells[-1].outputs
    assert "Délègue à forecaster" in shown.data["text/html"]
    run = spanloom.get_run("notebook.db")
    assert (run.answer, run.question.split()[-1]) == (ANSWER, "[email]")
    assert_billed(provider, run)

"""The examples of docs/services.md, in a real server and a real worker."""

import importlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

import spanloom
from support.processes import environment, wait_for
from support.runs import only_run, span
from support.server import serving

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.fixture
def example(monkeypatch, tmp_path):
    def load(holding):
        blocks = re.findall("```python\n(.*?)```", (ROOT / "docs/services.md").read_text(), re.S)
        Path("how_to.py").write_text(next(block for block in blocks if holding in block))
        shutil.copy(ROOT / "examples/helpdesk.py", ".")
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module("how_to")

    yield load
    del sys.modules["how_to"], sys.modules["helpdesk"]


def test_fastapi(example):
    with serving(example("FastAPI").app) as url:
        answer = httpx.get(f"{url}/chat", params={"question": "Where is it?", "user": "ann"})
        httpx.post(f"{url}/feedback", params={"run_id": answer.headers["X-Run-Id"], "good": False})
    run = only_run()
    assert answer.text == f"{run.answer}\n" == "Order 42 has shipped.\n"
    assert (run.question, run.user_id, run.cost_usd) == ("Where is it?", "ann", 0.0045)
    assert [(each.name, each.value) for each in run.scores] == [("thumb", False)]


def test_celery(example, monkeypatch):
    Path("broker").mkdir()
    options = dict.fromkeys(["data_folder_in", "data_folder_out"], "broker")
    Path("queue_settings.py").write_text(
        f"broker_url = 'filesystem://'\nbroker_transport_options = {options}"
    )
    monkeypatch.setenv("CELERY_CONFIG_MODULE", "queue_settings")
    tasks = example("Celery")
    with tasks.app:
        run_id = tasks.submit("Where is it?")
    assert spanloom.get_run(run_id).cost_usd == 0
    worker = [sys.executable, "-m", "celery", "--quiet", "--app=how_to", "worker", "--pool=solo"]
    with subprocess.Popen(worker, env=environment()) as process:
        try:
            wait_for(lambda: only_run().answer or process.poll() is not None)
            wait_for(lambda: span(only_run(), name="answer").status == "ok")
        finally:
            process.terminate()
    run = only_run()
    assert (run.name, run.cost_usd, run.cost_complete) == ("submit", 0.0045, True)
    assert (run.question, run.answer) == ("Where is it?", "Order 42 has shipped.")

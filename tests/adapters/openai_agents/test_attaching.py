"""The SDK's processors are global, so each case has a process of its own."""

import json

import pytest

from support.processes import run_program

pytestmark = pytest.mark.slow

PROCESSORS = """
import json, os, sys, agents
from agents.tracing import TracingProcessor

class Own(TracingProcessor):
    on_trace_start = on_trace_end = on_span_start = on_span_end = lambda *_: None
    shutdown = force_flush = lambda *_: None

for call, env in json.loads(sys.argv[1]):
    if not os.fork():  # Spares importing the SDK again.
        os.environ |= env
        import spanloom, spanloom_openai_agents
        for _ in range(2):
            agents.add_trace_processor(Own())
            exec(call)
        print(*(type(each).__name__ for each in agents.get_trace_processors()), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
"""


def test_only_the_sdks_exporter_is_removed_and_only_by_an_enabled_spanloom():
    removed, kept = "Own Processor Own", "BatchTraceProcessor Own Processor Own"
    cases = [
        ("spanloom.autolog()", {}, removed),
        ("spanloom_openai_agents.install()", {}, removed),
        ("spanloom.autolog(); spanloom.autolog(disable=True)", {}, removed),
        ("spanloom.autolog(keep_openai_exporter=True)", {}, kept),
        ("spanloom.autolog()", {"SPANLOOM_KEEP_OPENAI_EXPORTER": "1"}, kept),
        ("spanloom.autolog()", {"SPANLOOM_DISABLED": "1"}, "BatchTraceProcessor Own Own"),
    ]
    done = run_program(PROCESSORS, json.dumps([(call, env) for call, env, _ in cases]))
    assert done.stdout.splitlines() == [names for *_, names in cases]


@pytest.mark.parametrize(
    ("silencer", "cause"),
    [
        ("agents.set_tracing_disabled(True)", "tracing is switched off"),
        ("agents.set_trace_processors([])", "has removed Spanloom"),
    ],
)
def test_a_silenced_sdk_gets_one_warning_with_the_fix(silencer, cause):
    done = run_program(f"import spanloom.auto, agents\n{silencer}\nspanloom.flush()")
    [warning] = done.stderr.splitlines()
    assert cause in warning
    assert "autolog()" in warning

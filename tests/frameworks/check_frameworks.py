"""The real frameworks against the mock. `nox -s frameworks` installs them and runs this.

With REWRITE_SPANS=1, it also renews the captured spans that the default tests replay.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import spanloom
from support.provider import Reply, call
from support.runs import assert_billed, only_run, span, spans
from support.server import serving_store

HERE = Path(__file__).parent
ANSWER = "It is sunny in Oslo."
# Left on, these would call their makers or a cloud's metadata service.
OFFLINE = {
    "ANONYMIZED_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_GCE_CHECK": "true",
}


def python_of(framework):
    return Path(os.environ["FRAMEWORK_ENVS"], framework, "bin", "python")


def run_isolated(provider, *command, status=0, **env):
    """Nothing is inherited: the program has an empty home, made-up keys and only the mock."""
    home = Path("home").absolute()
    home.mkdir(exist_ok=True)
    env |= OFFLINE | {"PATH": os.defpath, "HOME": str(home), "CLAUDE_CONFIG_DIR": str(home)}
    env |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"), "made-up")
    env |= dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), provider.url)
    env["OPENAI_BASE_URL"] = f"{provider.url}/v1"
    done = subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=150
    )
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture
def server():
    with serving_store(spanloom.get_tracking_uri()) as url:
        yield url


@pytest.mark.parametrize("tracing", ["autolog", "exporter", "autolog+exporter"])
@pytest.mark.parametrize("framework", ["strands", "adk", "agent-framework", "crewai"])
def test_one_run_has_the_agent_its_tool_and_the_bill(provider, server, framework, tracing):
    provider.replies(Reply(calls=[call("weather", city="Oslo")]), Reply(ANSWER))
    app = HERE / "apps" / f"{framework.replace('-', '_')}_app.py"
    done = run_isolated(
        provider,
        *(python_of(framework), app),
        TRACING=tracing,
        SPANLOOM_TRACKING_URI=server,
        OTEL_EXPORTER_OTLP_ENDPOINT=server,
    )
    assert ANSWER in done.stdout
    assert "spanloom" not in done.stderr
    run = only_run()
    assert run.status == "ok"
    assert span(run, "agent").name.startswith("desk")
    assert [each.name for each in spans(run, "tool")] == ["weather"]
    assert sum(each.cost_usd for each in spans(run, "model")) == pytest.approx(provider.billed)
    assert run.cost_complete
    if "autolog" in tracing:
        assert_billed(provider, run)
        assert ANSWER in run.answer
        assert all(each.billing.on_wire for each in spans(run, "model"))
    elif os.environ.get("REWRITE_SPANS"):
        shutil.copy("spans.json", HERE / "captured" / f"{framework}.json")


@pytest.mark.parametrize(
    ("framework", "heading"),
    [
        ("strands", "Strands"),
        ("adk", "Google's ADK"),
        ("agent-framework", "Microsoft's Agent Framework"),
        ("crewai", "CrewAI"),
        ("claude", "Claude Agent SDK"),
    ],
)
def test_the_manuals_recipe_works(provider, framework, heading):
    section = (HERE.parents[1] / "docs" / "frameworks.md").read_text().split(f"\n## {heading}\n")[1]
    Path("recipe.py").write_text(section.split("```py\n")[1].split("```")[0])
    name = "mcp__shop__weather" if framework == "claude" else "weather"
    provider.replies(Reply(calls=[call(name, city="Oslo")]), Reply(ANSWER))
    done = run_isolated(provider, python_of(framework), "recipe.py")
    assert "spanloom" not in done.stderr
    assert span(only_run(), "tool").name == name
    assert_billed(provider, only_run())
    doctor = run_isolated(provider, python_of(framework), "-m", "spanloom", "doctor")
    assert "No problems found." in doctor.stdout

"""Check that installing Spanloom beside a framework moves neither it nor what it requires.

This only resolves versions, with uv. Name some frameworks as arguments, or get all.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PACKAGES = Path(__file__).resolve().parents[2] / "packages"
LANGCHAIN = ("langchain", "langgraph-cost")
# What any traced app may install.
FOR_ANY_APP = ("otel", "postgres", "replay")

# Each with the adapters that go with it.
FRAMEWORKS = {
    "ag2": (),
    "agent-framework": (),
    "agno": (),
    "anthropic": (),
    "autogen-agentchat": (),
    "boto3": (),
    "browser-use": (),
    "camel-ai": (),
    "chainlit": (),
    "claude-agent-sdk": ("claude-agent",),
    "crewai": (),
    "crewai[tools]": (),
    "deepagents": LANGCHAIN,
    "dspy": (),
    "google-adk": (),
    "google-genai": (),
    "gradio": (),
    "haystack-ai": (),
    "instructor": (),
    "langchain": LANGCHAIN,
    "langgraph": LANGCHAIN,
    "litellm": (),
    "litellm[proxy]": (),
    "livekit-agents": (),
    "llama-index": (),
    "mcp[cli]": (),
    "mlflow": (),
    "openai": (),
    "openai-agents": ("openai-agents",),
    "pydantic-ai": ("pydantic-ai",),
    "semantic-kernel": (),
    "smolagents": (),
    "strands-agents": (),
    "streamlit": (),
}


def resolve(*requirements):
    """Return one pinned requirement for each package that would be installed."""
    options = ["--no-sources", "--no-header", "--no-annotate", "--python-version=3.12"]
    done = subprocess.run(
        ["uv", "pip", "compile", "--quiet", "--no-config", *options, "-"],
        input="\n".join(requirements),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise LookupError(done.stderr.strip())
    return done.stdout.splitlines()


def check(framework):
    """Print the verdict, and return whether our packages fit what the framework gets alone."""
    alone = resolve(framework)
    name = framework.partition("[")[0]
    [version] = [pin.partition("==")[2] for pin in alone if pin.startswith(f"{name}==")]
    ours = ["core", *FOR_ANY_APP, *FRAMEWORKS.get(framework, ())]
    try:
        resolve(*alone, *((PACKAGES / each).as_uri() for each in ours))
    except LookupError as conflict:
        print(f"MOVES {framework} {version}\n{conflict}", flush=True)
        return False
    print(f"ok    {framework} {version}", flush=True)
    return True


if __name__ == "__main__":
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(check, sys.argv[1:] or FRAMEWORKS))
    sys.exit(not all(results))

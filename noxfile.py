"""`nox` runs every check. `nox -s tests -- -k NAME` passes arguments on to pytest."""

import os
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nox

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"
nox.options.parallel = 4

PEERS = [
    "langfuse",
    "lanetrace",
    "langsmith",
    "mlflow",
    "openinference-instrumentation-langchain",
    "openinference-instrumentation-openai-agents",
    "opentelemetry-instrumentation>=0.60b0",
]
CHDB = "chdb>=4.5"
# Each has an environment of its own, since their requirements conflict.
AI_SDKS = {
    "vercel-5": ["ai@5", "@ai-sdk/openai@2", "@ai-sdk/anthropic@2"],
    "vercel-6": ["ai@6", "@ai-sdk/openai@3", "@ai-sdk/anthropic@3"],
    "vercel-7": ["ai@7", "@ai-sdk/openai@4", "@ai-sdk/anthropic@4", "@ai-sdk/otel"],
}
FRAMEWORKS = {
    "strands": ["strands-agents[openai]>=1.70"],
    "adk": ["google-adk>=2.17"],
    "agent-framework": ["agent-framework-core>=1.26", "agent-framework-openai"],
    "claude": ["claude-agent-sdk>=0.2.205"],
    "crewai": [
        "crewai>=1.15",
        "openinference-instrumentation-crewai",
        "openinference-instrumentation-openai",
    ],
}
ROOT = Path.cwd()
PACKAGES = sorted(Path("packages").iterdir())
EDITABLE = [f"--editable={package}" for package in PACKAGES]
# Compiled files are part of a real install, and the scripts borrow the tests' mock provider.
MEASURING = {
    "PYTHONDONTWRITEBYTECODE": None,
    "PYTHONPATH": os.pathsep.join(str(Path(each).absolute()) for each in (".", "tests")),
}


def project(package: Path) -> Any:
    return tomllib.loads((ROOT / package / "pyproject.toml").read_text())["project"]


def with_requirements(package: Path) -> list[Path]:
    """Our packages are on no index, so an install must name each."""
    needs = [need.partition(">=")[0] for need in project(package)["dependencies"]]
    return [each for each in PACKAGES if each == package or project(each)["name"] in needs]


def sync(session: nox.Session, *groups: str, compiled: bool = True) -> None:
    session.run_install(
        *("uv", "sync", "--locked", "--quiet", "--no-default-groups"),
        *["--compile-bytecode"] * compiled,
        *(f"--group={group}" for group in groups),
        f"--python={session.virtualenv.location}",
        env={"UV_PROJECT_ENVIRONMENT": session.virtualenv.location},
    )


def install(session: nox.Session, *others: str) -> None:
    """Our packages and these others, without the lock file."""
    session.install("--quiet", "--no-sources", "--compile-bytecode", *EDITABLE, *others)


def pytest(session: nox.Session, *options: str, spare_workers: int = 1) -> None:
    """A spare worker has the core while another waits for a server or a browser."""
    workers = min((os.cpu_count() or 1) + spare_workers, 4)
    parallel = [f"--numprocesses={workers}", "--dist=worksteal"]
    # Without compiled files, each program that a test starts would compile our sources again.
    env = {"PYTHONDONTWRITEBYTECODE": None}
    session.run("pytest", *options, *(session.posargs or parallel), env=env)


def missing(session: nox.Session, what: str) -> None:
    """CI never skips a check. Elsewhere, a missing program must not hide the other results."""
    (session.error if os.environ.get("CI") else session.skip)(f"this needs {what}")


@nox.session(allow_parallel=True)
def lint(session: nox.Session) -> None:
    """Style, types, and the direction of imports."""
    sync(session, "lint", "dev", "test", compiled=False)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session(venv_backend="none", allow_parallel=True)
def viewer(session: nox.Session) -> None:
    """Type-check and lint the TypeScript, and fail if the committed bundle is stale."""
    if not shutil.which("npm"):
        missing(session, "Node.js and npm")
    with session.chdir("packages/core/viewer"):
        session.run("npm", "ci", "--silent")
        session.run("npm", "run", "check")


@nox.session(allow_parallel=True)
def tests(session: nox.Session) -> None:
    sync(session, "test")
    pytest(session)


@nox.session(default=False)
def quick(session: nox.Session) -> None:
    """For each change: ruff, and the tests that need no other process."""
    sync(session, "lint", "test", compiled=False)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    pytest(session, "-m", "not slow", spare_workers=0)


@nox.session(default=False)
def clickhouse(session: nox.Session) -> None:
    """The ClickHouse store on chdb, the embedded engine, which takes over 500 MB."""
    sync(session, "test")
    session.install("--quiet", CHDB)
    session.run("pytest", "tests/clickhouse", *session.posargs)


@nox.session(default=False)
def upgrade(session: nox.Session) -> None:
    """All programs of the last release's manual on today's code, and that release beside it."""
    sync(session, "test")
    checks = (f"tests/compatibility/{kind}_old_manual.py" for kind in ("test", "check"))
    pytest(session, *checks, spare_workers=0)


@nox.session(default=False, python=["3.11", "3.12", "3.13", "3.14"])
def pythons(session: nox.Session) -> None:
    """The tests on each supported Python."""
    sync(session, "test")
    pytest(session)


@nox.session(default=False, reuse_venv=False)
def lowest(session: nox.Session) -> None:
    """The tests with every dependency at the lower bound that we declare."""
    needs = {need for each in PACKAGES for need in project(each)["dependencies"]}
    # The instrumentations that the tests drive need a newer OTLP than we do.
    needs = {need for need in needs if not need.startswith(("opentelemetry", "googleapis"))}
    pins = (need.replace(">=", "==") for need in needs if not need.startswith("spanloom"))
    install(session, "--group=test", *pins)
    pytest(session)


@nox.session(default=False, reuse_venv=False)
def newest(session: nox.Session) -> None:
    """The tests with today's newest releases, whatever the lock file says."""
    install(session, "--group=test", "--upgrade")
    pytest(session)


@nox.session(default=False, venv_backend="none")
def neighbours(session: nox.Session) -> None:
    """Our packages fit beside today's agent frameworks, and move none of their versions."""
    session.run(sys.executable, "tests/installed/check_neighbours.py", *session.posargs)


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Print the figures of docs/performance.md. Name some, such as `-- viewer`, or get all."""
    sync(session, "test")
    scripts = session.posargs or sorted(p.stem for p in Path("benchmarks").glob("[a-z]*.py"))
    if "clickhouse" in scripts:
        session.install("--quiet", CHDB)
    for name in scripts:
        session.run("python", "-m", f"benchmarks.{name}", env=MEASURING)


@nox.session(default=False)
def overhead(session: nox.Session) -> None:
    """Install the peers and compare. Name some, such as `-- Spanloom LangSmith`, or get all."""
    install(session, "langchain", "langchain-openai", "pytest-socket", *PEERS)
    session.run("python", "-m", "benchmarks.overhead", *session.posargs, env=MEASURING)


@nox.session(default=False)
def mlflow(session: nox.Session) -> None:
    """Send a run to a real MLflow over OTLP, and read back the same tree and tokens."""
    packages = (f"packages/{name}" for name in ("core", "langchain", "langgraph-cost", "otel"))
    session.install("--quiet", "--reinstall-package=spanloom", "mlflow", *packages)
    check = Path("tests/installed/check_mlflow.py").absolute()
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        session.run("python", check)


@nox.session(default=False)
def frameworks(session: nox.Session) -> None:
    """The real agent frameworks against the mock. FRAMEWORK_ENVS says where to install them."""
    sync(session, "test")
    envs = Path(os.environ.get("FRAMEWORK_ENVS", session.cache_dir / "frameworks")).absolute()
    ours = [f"--editable=packages/{name}" for name in ("core", "otel", "claude-agent", "replay")]
    for name, needs in FRAMEWORKS.items():
        session.run_install("uv", "venv", "-q", "--allow-existing", str(envs / name))
        session.run_install(
            *("uv", "pip", "install", "-q", "--no-sources", f"--python={envs / name}"),
            *(*ours, *needs, "opentelemetry-exporter-otlp-proto-http"),
        )
    if session.posargs == ["benchmark"]:
        python = envs / "strands" / "bin" / "python"
        session.run(python, "-m", "benchmarks.frameworks", env=MEASURING, external=True)
        return
    for name, needs in AI_SDKS.items():
        session.run_install(
            *("npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--no-fund"),
            *(f"--prefix={envs / name}", *needs, "zod", "@opentelemetry/api"),
            *("@opentelemetry/sdk-trace-node", "@opentelemetry/exporter-trace-otlp-http"),
            external=True,
        )
    checks = sorted(map(str, Path("tests/frameworks").glob("check_*.py")))
    session.run("pytest", *checks, *session.posargs, env={"FRAMEWORK_ENVS": str(envs)})


def check_alone(session: nox.Session, packages: list[Path], source: Callable[[Path], str]) -> None:
    """Install each with only what it requires, outside the checkout, and have it do its job."""
    check = Path("tests/installed/check_package.py").absolute()
    with tempfile.TemporaryDirectory() as kept:
        # Each new environment has the same path, so what one has compiled serves the next.
        python = f"--python={kept}/env"
        env = {"PYTHONDONTWRITEBYTECODE": None, "PYTHONPYCACHEPREFIX": f"{kept}/compiled"}
        for package in packages:
            wanted = [source(each) for each in with_requirements(package)]
            wanted += [CHDB] if package.name == "clickhouse" else []
            with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
                session.run("uv", "venv", "-q", "--clear", f"{kept}/env")
                session.run("uv", "pip", "install", "-q", "--no-sources", python, *wanted)
                session.run("uv", "run", "--no-project", python, check, package.name, env=env)


@nox.session(venv_backend="none", allow_parallel=True)
def wheels(session: nox.Session) -> None:
    """Each package from its wheel. ClickHouse's engine is large, so it must be named."""
    names = session.posargs or [each.name for each in PACKAGES if each.name != "clickhouse"]
    with tempfile.TemporaryDirectory() as built:
        session.run("uv", "build", "-q", "--wheel", "--all-packages", "-o", built)

        def wheel(package: Path) -> str:
            return str(next(Path(built).glob(f"{project(package)['name'].replace('-', '_')}-*")))

        check_alone(session, [each for each in PACKAGES if each.name in names], wheel)


@nox.session(default=False, venv_backend="none")
def git(session: nox.Session) -> None:
    """Each package from the git URL of the last commit."""
    url = f"git+{ROOT.as_uri()}#subdirectory="
    chosen = [each for each in PACKAGES if not session.posargs or each.name in session.posargs]
    check_alone(session, chosen, lambda package: url + package.as_posix())


@nox.session(default=False, venv_backend="venv", reuse_venv=False)
def extras(session: nox.Session) -> None:
    """The README's install command, with pip. Together, its names must bring every package."""
    names = ",".join(project(Path())["optional-dependencies"])
    session.install("--quiet", f".[{names}]")
    for package in PACKAGES:
        session.run("pip", "show", "--quiet", project(package)["name"])
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        session.run("spanloom", "demo", silent=True)

"""`spanloom doctor`"""

import importlib
import logging
import os
import platform
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from msgspec import Struct

from spanloom._calls.prices import project_file
from spanloom._cli import options
from spanloom._cli.data_formats import print_json
from spanloom._cli.tables import print_table
from spanloom._cli.terminal import local_time, print_line
from spanloom._plugins import adapters, registry, uris
from spanloom._plugins.specs import Adapter
from spanloom._queries import lookup
from spanloom._safety.guard import logger
from spanloom._schema.errors import SpanloomError
from spanloom._schema.queries import RunQuery
from spanloom._settings import settings

# For each framework's distribution, the adapter that it needs.
_ADAPTERS = {
    "openai-agents": "openai-agents",
    "langchain-core": "langchain",
    "langgraph": "langgraph",
    "pydantic-ai-slim": "pydantic-ai",
    "claude-agent-sdk": "claude-agent",
    "agent-framework-core": "opentelemetry",
    "crewai": "opentelemetry",
    "google-adk": "opentelemetry",
    "strands-agents": "opentelemetry",
}
# What fires no callback in each framework, so that no adapter can report it.
_NOT_SEEN = {
    "langgraph": "the work that a RemoteGraph does on its server; trace that server too",
}
_PACKAGES = {"langgraph": "spanloom-langgraph-cost", "opentelemetry": "spanloom-otel"}
_CREWAI_INSTRUMENTATION = "openinference-instrumentation-crewai"


class AdapterState(Struct):
    name: str
    framework: str
    framework_version: str | None
    attached: bool


class Checkup(Struct):
    versions: dict[str, str | None]
    project: str
    store: str
    last_run: str | None
    adapters: list[AdapterState]
    problems: list[str]
    not_seen: list[str]


def _version_of(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def doctor(uri: options.UriOption = None, as_json: options.JsonOption = False) -> None:
    """Check the adapters and the store, and say why nothing would be recorded."""
    # The findings are listed below, so they need not come as warnings too.
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        found = _check(uri)
    finally:
        logger.setLevel(level)
    if as_json:
        print_json(found)
    else:
        _print(found)


def _print(found: Checkup) -> None:
    last_run = found.last_run or "none; call spanloom.autolog() before the agent runs"
    print_line(", ".join(f"{name} {version}" for name, version in found.versions.items()))
    print_line(f"Project: {found.project}")
    print_line(f"Store: {found.store}")
    print_line(f"Last run: {last_run}")
    rows = []
    for adapter in found.adapters:
        framework = f"{adapter.framework} {adapter.framework_version or '(absent)'}"
        rows.append([adapter.name, framework, "yes" if adapter.attached else "no"])
    if rows:
        print()
        print_table(["adapter", "framework", "attaches"], rows)
    print()
    for blind_spot in found.not_seen:
        print_line(f"Not seen in {blind_spot}", "dim")
    for problem in found.problems:
        print_line(f"Problem: {problem}", "red")
    if not found.problems:
        print_line("No problems found.", "green")


def _check(uri: str | None) -> Checkup:
    installed = adapters.installed()
    # Trying the adapters comes first, since it notes those that fail.
    states = list(map(_try_adapter, installed.values()))
    found = Checkup(
        versions=_versions(),
        project=settings.get_project(),
        store="unknown",
        last_run=None,
        adapters=states,
        problems=list(_set_up_problems(set(installed))),
        not_seen=[f"{name}: {what}" for name, what in _NOT_SEEN.items() if _version_of(name)],
    )
    for check in (lambda: _check_store(found, uri), project_file.read):
        try:
            check()
        except SpanloomError as error:
            found.problems.append(str(error))
    return found


def _versions() -> dict[str, str | None]:
    plug_ins = {each.dist.name for each in metadata.entry_points(group="spanloom") if each.dist}
    versions: dict[str, str | None] = {"python": platform.python_version()}
    for name in sorted({"spanloom", "genai-prices", *plug_ins}):
        versions[name] = _version_of(name)
    return versions


def _set_up_problems(installed: set[str]) -> Iterator[str]:
    if settings.is_disabled():
        yield "SPANLOOM_DISABLED is set, so nothing is recorded; unset it"
    for name, why in registry.failures.items():
        yield f"{name} does not work: {why}"
    yield from adapters.obstacles().values()
    for framework, name in _ADAPTERS.items():
        if _version_of(framework) and name not in installed and name not in registry.failures:
            package = _PACKAGES.get(name, f"spanloom-{name}")
            yield f"{framework} is installed without its adapter, {package}"
    yield from _opentelemetry_problems()
    if _version_of(registry.RETIRED_PACKAGE):
        yield f"{registry.RETIRED_PACKAGE} is left out, since the core does its work; uninstall it"


def _opentelemetry_problems() -> Iterator[str]:
    """Say what keeps an installed framework from making the spans that its adapter records."""
    found = [each for each, name in _ADAPTERS.items() if name == "opentelemetry"]
    found = list(filter(_version_of, found))
    if "crewai" in found and not _version_of(_CREWAI_INSTRUMENTATION):
        yield (
            f"crewai makes no spans by itself; install {_CREWAI_INSTRUMENTATION}, "
            "and call CrewAIInstrumentor().instrument()"
        )
    if found and os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        yield f"OTEL_SDK_DISABLED is set, which can switch off the spans of {found[0]}; unset it"
    is_off = os.environ.get("ENABLE_INSTRUMENTATION", "").strip().lower() in ("false", "0")
    if "agent-framework-core" in found and is_off:
        yield "ENABLE_INSTRUMENTATION is off, so agent-framework-core makes no spans; unset it"


def _try_adapter(adapter: Adapter) -> AdapterState:
    version = _version_of(adapter.distribution)
    try:
        importlib.import_module(adapter.module)
    except Exception as error:
        # An adapter need not require its framework.
        if version is None and getattr(error, "name", None) == adapter.module:
            return AdapterState(adapter.name, adapter.distribution, None, False)
        registry.note_failure(adapter.name, error)
    else:
        adapters.enable(adapter, {})
    return AdapterState(
        adapter.name, adapter.distribution, version, adapter.name in adapters.attached
    )


def _check_store(found: Checkup, given: str | None) -> None:
    uri = settings.get_tracking_uri() if given is None else uris.normalize(given)
    found.store = uris.shown(uri)
    file = uris.file_of(uri)
    if file and not _can_be_written(Path(file)):
        advice = "set SPANLOOM_TRACKING_URI to another path"
        found.problems.append(f"{Path(file)} cannot be written; {advice}")
    with lookup.opened(uri) as store:
        for run in store.search(RunQuery(limit=1)):
            found.last_run = f"{run.id[:8]}, {local_time(run.started_at)}, {run.status}"


def _can_be_written(path: Path) -> bool:
    if os.path.exists(path) and not os.access(path, os.W_OK):
        return False
    folder = next(parent for parent in path.parents if os.path.exists(parent))
    return folder.is_dir() and os.access(folder, os.W_OK)

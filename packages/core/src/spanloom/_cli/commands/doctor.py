"""`spanloom doctor`"""

import importlib
import logging
import os
import platform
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
from spanloom._schema.sinks import RunQuery
from spanloom._settings import settings

# For each framework's distribution, the adapter that it needs.
_ADAPTERS = {
    "openai-agents": "openai-agents",
    "langchain-core": "langchain",
    "langgraph": "langgraph",
    "pydantic-ai-slim": "pydantic-ai",
}
# What fires no callback in each framework, so that no adapter can report it.
_NOT_SEEN = {
    "langgraph": "the work that a RemoteGraph does on its server; trace that server too",
    "openai-agents": "realtime sessions (RealtimeRunner), and what they cost",
}
_PACKAGES = {"langgraph": "spanloom-langgraph-cost"}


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


def version_of(distribution: str) -> str | None:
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
        return
    print_line(", ".join(f"{name} {version}" for name, version in found.versions.items()))
    print_line(f"Project: {found.project}\nStore: {found.store}")
    print_line(
        f"Last run: {found.last_run or 'none; call spanloom.autolog() before the agent runs'}"
    )
    if found.adapters:
        print()
        print_table(
            ["adapter", "framework", "attaches"],
            (
                [
                    a.name,
                    f"{a.framework} {a.framework_version or '(absent)'}",
                    "yes" if a.attached else "no",
                ]
                for a in found.adapters
            ),
        )
    print()
    print_line("\n".join(f"Not seen in {each}" for each in found.not_seen), "dim")
    print_line("\n".join(f"Problem: {each}" for each in found.problems), "red")
    print_line("" if found.problems else "No problems found.", "green")


def _check(uri: str | None) -> Checkup:
    installed = adapters.installed()
    packages = {each.dist.name for each in metadata.entry_points(group="spanloom") if each.dist}
    found = Checkup(
        versions={"python": platform.python_version()}
        | {name: version_of(name) for name in sorted({"spanloom", "genai-prices", *packages})},
        project=settings.get_project(),
        store="unknown",
        last_run=None,
        adapters=list(map(_try_adapter, installed.values())),
        problems=[],
        not_seen=[f"{name}: {what}" for name, what in _NOT_SEEN.items() if version_of(name)],
    )
    if settings.is_disabled():
        found.problems.append("SPANLOOM_DISABLED is set, so nothing is recorded; unset it")
    found.problems += [f"{name} does not work: {why}" for name, why in registry.failures.items()]
    found.problems += adapters.obstacles().values()
    for framework, name in _ADAPTERS.items():
        if version_of(framework) and name not in installed and name not in registry.failures:
            package = _PACKAGES.get(name, f"spanloom-{name}")
            found.problems.append(f"{framework} is installed without its adapter, {package}")
    if version_of(registry.RETIRED_PACKAGE):
        found.problems.append(
            f"{registry.RETIRED_PACKAGE} is left out, since the core does its work; uninstall it"
        )
    for check in (lambda: _check_store(found, uri), project_file.read):
        try:
            check()
        except SpanloomError as error:
            found.problems.append(str(error))
    return found


def _try_adapter(adapter: Adapter) -> AdapterState:
    try:
        importlib.import_module(adapter.module)
    except Exception as error:
        registry.note_failure(adapter.name, error)
    else:
        adapters.enable(adapter, {})
    version = version_of(adapter.distribution)
    return AdapterState(
        adapter.name, adapter.distribution, version, adapter.name in adapters.attached
    )


def _check_store(found: Checkup, given: str | None) -> None:
    uri = settings.get_tracking_uri() if given is None else uris.normalize(given)
    found.store = uris.shown(uri)
    if file := uris.file_of(uri):
        path = Path(file)
        folder = next(parent for parent in path.parents if os.path.exists(parent))
        is_open = folder.is_dir() and os.access(folder, os.W_OK)
        if not is_open or (os.path.exists(path) and not os.access(path, os.W_OK)):
            found.problems.append(
                f"{path} cannot be written; set SPANLOOM_TRACKING_URI to another path"
            )
    with lookup.opened(uri) as store:
        for run in store.search(RunQuery(limit=1)):
            found.last_run = f"{run.id[:8]}, {local_time(run.started_at)}, {run.status}"

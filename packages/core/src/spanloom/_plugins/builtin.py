"""The built-in stores and rules, offered through the same hooks as anyone else's."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from spanloom._plugins.specs import hookimpl

if TYPE_CHECKING:
    from spanloom._plugins.specs import FindingRule
    from spanloom._schema.sinks import TraceSink


def _sqlite(uri: str) -> TraceSink:
    from spanloom._stores.sqlite.database import SqliteSink

    return SqliteSink(uri.removeprefix("sqlite:///"))


def _jsonl(uri: str) -> TraceSink:
    from spanloom._stores.jsonl import JsonlSink

    return JsonlSink(uri.removeprefix("jsonl:///"))


def api_key_from_environment() -> str | None:
    return os.environ.get("SPANLOOM_API_KEY", "").strip() or None


def _http(uri: str) -> TraceSink:
    from spanloom._stores.http.store import HttpStore

    return HttpStore(uri, api_key_from_environment(), 10, None)


@hookimpl
def spanloom_sinks() -> Mapping[str, Callable[[str], TraceSink]]:
    return {"sqlite": _sqlite, "jsonl": _jsonl, "http": _http, "https": _http}


@hookimpl
def spanloom_finding_rules() -> Iterable[FindingRule]:
    from spanloom._reports.findings import RULES

    return RULES

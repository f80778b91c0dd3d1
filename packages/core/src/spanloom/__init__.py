"""Traces of AI agents: one tree, the right status, the right dollars.

Call `spanloom.autolog()` to begin.

PYTEST_DONT_REWRITE: pytest would otherwise warn when this is imported before it starts.
"""

from typing import TYPE_CHECKING, Any

from spanloom import _lazy
from spanloom._safety import exiting  # noqa: F401 (Its exit handler must come before the app's.)
from spanloom._schema import run_methods as _run_methods
from spanloom._schema.errors import (
    BudgetExceeded,
    RunNotFoundError,
    SettingError,
    SpanloomError,
    StoreBusyError,
    StoreError,
)
from spanloom._settings.pending import flush
from spanloom._values import environment  # noqa: F401 (The app may remove a secret from it.)

__all__ = [
    "PRICES_AS_OF",
    "Billing",
    "BillingPass",
    "Block",
    "Budget",
    "BudgetExceeded",
    "Error",
    "Event",
    "Finding",
    "HttpSink",
    "JsonlSink",
    "Mark",
    "MemorySink",
    "ModelPrice",
    "PatternAnonymizer",
    "Run",
    "RunNotFoundError",
    "RunSummary",
    "Score",
    "SettingError",
    "Span",
    "SpanEnd",
    "SpanStart",
    "SpanSummary",
    "SpanloomError",
    "SqliteSink",
    "Stats",
    "Store",
    "StoreBusyError",
    "StoreError",
    "TraceSink",
    "Usage",
    "autolog",
    "budget",
    "configure",
    "current_run_id",
    "flush",
    "get_project",
    "get_run",
    "get_tracking_uri",
    "log_event",
    "register_alias",
    "register_price",
    "render_html",
    "score",
    "search_runs",
    "search_spans",
    "set_project",
    "set_tracking_uri",
    "span",
    "start_run",
    "stats",
    "trace",
    "traceparent",
    "untraced",
    "update_run",
]

if TYPE_CHECKING:
    from spanloom._calls.prices.overrides import ModelPrice, register_alias, register_price
    from spanloom._export.stats import Stats, stats
    from spanloom._privacy.anonymizer import PatternAnonymizer
    from spanloom._queries.lookup import get_run
    from spanloom._queries.searching import search_runs, search_spans
    from spanloom._record.autolog import autolog
    from spanloom._record.blocks import Block, log_event, span, start_run, untraced
    from spanloom._record.budgets import Budget, budget
    from spanloom._record.current_run import current_run_id, update_run
    from spanloom._record.decorator import trace
    from spanloom._record.http_sink import HttpSink
    from spanloom._record.propagation import traceparent
    from spanloom._record.scoring import score
    from spanloom._schema.events import Event, Mark, SpanEnd, SpanStart
    from spanloom._schema.queries import SpanSummary
    from spanloom._schema.run import Finding, Run, RunSummary, Score
    from spanloom._schema.sinks import Store, TraceSink
    from spanloom._schema.span import Billing, BillingPass, Error, Span, Usage
    from spanloom._settings.settings import (
        configure,
        get_project,
        get_tracking_uri,
        set_project,
        set_tracking_uri,
    )
    from spanloom._stores.jsonl import JsonlSink
    from spanloom._stores.memory import MemorySink
    from spanloom._stores.sqlite.sink import SqliteSink
    from spanloom._viewer.page import render_html

    PRICES_AS_OF: str
    """The newest day on which the installed price data was checked, such as "2026-01-31"."""
else:
    _load = _lazy.loader(
        globals(),
        {
            "._export.stats": "Stats stats",
            "._calls.prices.overrides": "ModelPrice register_alias register_price",
            "._privacy.anonymizer": "PatternAnonymizer",
            "._queries.lookup": "get_run",
            "._queries.searching": "search_runs search_spans",
            "._record.autolog": "autolog",
            "._record.blocks": "Block log_event span start_run untraced",
            "._record.budgets": "Budget budget",
            "._record.current_run": "current_run_id update_run",
            "._record.decorator": "trace",
            "._record.http_sink": "HttpSink",
            "._record.propagation": "traceparent",
            "._record.scoring": "score",
            "._schema.events": "Event Mark SpanEnd SpanStart",
            "._schema.queries": "SpanSummary",
            "._schema.run": "Finding Run RunSummary Score",
            "._schema.sinks": "Store TraceSink",
            "._schema.span": "Billing BillingPass Error Span Usage",
            "._settings.settings": (
                "configure get_project get_tracking_uri set_project set_tracking_uri"
            ),
            "._stores.jsonl": "JsonlSink",
            "._stores.memory": "MemorySink",
            "._stores.sqlite.sink": "SqliteSink",
            "._viewer.page": "render_html",
        },
    )

    def __getattr__(name: str) -> Any:
        if name != "PRICES_AS_OF":
            return _load(name)
        from spanloom._calls.prices import catalog

        return catalog.as_of()

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__} - {"PRICES_AS_OF"})


def _show_in_notebook(run: "Run") -> str:
    from spanloom._viewer.page import notebook_frame

    return notebook_frame(run)


def _with_findings(run: "Run") -> "Run":
    from spanloom._queries.inspecting import with_findings

    return with_findings(run)


_run_methods.to_html = _show_in_notebook
_run_methods.with_findings = _with_findings

# The public names. lazy_loader reads this file, and imports each name on its first use.

from ._calls.prices.overrides import ModelPrice, register_alias, register_price
from ._export.delivery import Stats, stats
from ._flush import flush
from ._privacy.anonymizer import PatternAnonymizer
from ._queries.lookup import get_run
from ._queries.search import search_runs, search_spans
from ._record.autolog import autolog
from ._record.blocks import Block, log_event, span, start_run, untraced
from ._record.budgets import Budget, budget
from ._record.current_run import current_run_id, score, update_run
from ._record.decorator import trace
from ._record.parents import traceparent
from ._schema.errors import (
    BudgetExceeded,
    RunNotFoundError,
    SettingError,
    SpanloomError,
    StoreBusyError,
    StoreError,
)
from ._schema.events import Event, Mark, SpanEnd, SpanStart
from ._schema.queries import SpanSummary
from ._schema.run import Finding, Run, RunSummary, Score
from ._schema.sinks import Store, TraceSink
from ._schema.span import Billing, BillingPass, Error, Span, Usage
from ._settings.http_sink import HttpSink
from ._settings.settings import (
    configure,
    get_project,
    get_tracking_uri,
    set_project,
    set_tracking_uri,
)
from ._stores.jsonl import JsonlSink
from ._stores.memory import MemorySink
from ._stores.sqlite.database import SqliteSink
from ._viewer.page import render_html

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

PRICES_AS_OF: str
"""The newest day on which the installed price data was checked, such as "2026-01-31"."""

"""What a store of your own, or a server, is built from."""

from spanloom._calls.bill import Sighting
from spanloom._queries.lookup import finding_kinds, story_of
from spanloom._queries.lookup import load as load_runs
from spanloom._queries.lookup import opened as open_store
from spanloom._queries.retention import Retention
from spanloom._queries.scores import score_event
from spanloom._queries.search import each_found, next_page, run_query
from spanloom._runs.assembly import assemble
from spanloom._runs.copies import copy_marks, sightings_in, without_copy_marks
from spanloom._runs.costs import cost_row
from spanloom._runs.days import utc_offsets
from spanloom._runs.digest import Digest, digest
from spanloom._runs.edits import news_after_edit
from spanloom._runs.erasures import ErasedRun, Erasures, runs_to_erase
from spanloom._runs.labels import label_filters
from spanloom._runs.order import cursor_of
from spanloom._runs.ownership import count_foreign_scores, separate_projects, without_foreign_scores
from spanloom._runs.resumes import ThreadStep, find_resumes
from spanloom._runs.scores import score_filter
from spanloom._runs.sums import tally_runs
from spanloom._runs.words import words_in
from spanloom._schema.budgets import (
    BudgetAnswer,
    BudgetReport,
    BudgetStatus,
    BudgetStore,
    Limits,
    Spending,
)
from spanloom._schema.errors import BatchTooLargeError
from spanloom._schema.events import by_run, rank_of, time_of
from spanloom._schema.queries import (
    Aggregate,
    CostQuery,
    CostReport,
    RunPage,
    RunQuery,
    SessionAggregate,
    SpanPage,
    SpanQuery,
)
from spanloom._schema.sinks import ApiKey, ErasingStore, QueryStore, SharedStore, ValueStore
from spanloom._schema.sums import Grouping, OverviewStore, ScoreSum, Tallied, Tally
from spanloom._stores.http.tokens import ServerToken
from spanloom._stores.jsonl_format import decode_batch, encode_batch
from spanloom._stores.patches import Patch, encode_snapshot
from spanloom._stores.queries import SumStore, queryable
from spanloom._stores.sql.store import SqlStore
from spanloom._stores.sql.tables import sql_tables
from spanloom._stores.texts import Packer, Unpacker, with_values

__all__ = [
    "Aggregate",
    "ApiKey",
    "BatchTooLargeError",
    "BudgetAnswer",
    "BudgetReport",
    "BudgetStatus",
    "BudgetStore",
    "CostQuery",
    "CostReport",
    "Digest",
    "ErasedRun",
    "ErasingStore",
    "Erasures",
    "Grouping",
    "Limits",
    "OverviewStore",
    "Packer",
    "Patch",
    "QueryStore",
    "Retention",
    "RunPage",
    "RunQuery",
    "ScoreSum",
    "ServerToken",
    "SessionAggregate",
    "SharedStore",
    "Sighting",
    "SpanPage",
    "SpanQuery",
    "Spending",
    "SqlStore",
    "SumStore",
    "Tallied",
    "Tally",
    "ThreadStep",
    "Unpacker",
    "ValueStore",
    "assemble",
    "by_run",
    "copy_marks",
    "cost_row",
    "count_foreign_scores",
    "cursor_of",
    "decode_batch",
    "digest",
    "each_found",
    "encode_batch",
    "encode_snapshot",
    "find_resumes",
    "finding_kinds",
    "label_filters",
    "load_runs",
    "news_after_edit",
    "next_page",
    "open_store",
    "queryable",
    "rank_of",
    "run_query",
    "runs_to_erase",
    "score_event",
    "score_filter",
    "separate_projects",
    "sightings_in",
    "sql_tables",
    "story_of",
    "tally_runs",
    "time_of",
    "utc_offsets",
    "with_values",
    "without_copy_marks",
    "without_foreign_scores",
    "words_in",
]

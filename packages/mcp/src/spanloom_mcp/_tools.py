"""What a coding agent can ask. Each tool's docstring is what the agent reads about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from pydantic import BaseModel, Field

from spanloom import RunNotFoundError, get_run, reports
from spanloom.stores import (
    CostQuery,
    each_found,
    load_runs,
    open_store,
    queryable,
    run_query,
    story_of,
)
from spanloom_mcp import _rows
from spanloom_mcp._rows import Row

_PAGE_BYTES = 6000

# A path would make `get_run` read that file, and not the store.
RunId = Annotated[str, Field(pattern="^[0-9A-Za-z]+$", description='An id, its start, or "last".')]
Offset = Annotated[int, Field(ge=0, le=10**9, description="As an earlier reply's `more` says.")]


class Filters(BaseModel, extra="forbid"):
    """Which runs. They must match every filter given, and {} matches all."""

    project: str | None = None
    status: str | None = Field(None, description="Such as ok, failed, running, paused or blocked.")
    since: str | None = Field(None, description="An age such as 7d, or an ISO date or time.")
    until: str | None = None
    words: str | None = Field(None, description="Words that stand in the run's text.")
    release: str | None = None
    user_id: str | None = None
    session_id: str | None = None
    model: str | None = None
    tool: str | None = None
    tags: list[str] = []
    metadata: dict[str, Any] = {}
    min_cost: float | None = Field(None, description="In dollars.")
    score: list[str] = Field([], description="Such as accuracy<0.5 or thumb=false.")


class Reply(NamedTuple):
    recorded: Row
    more: str
    """How to get the rest. It never holds recorded text."""


@dataclass
class Tools:
    uri: str | None

    def find_runs(
        self,
        filters: Filters,
        sort: Literal["started", "cost", "duration", "tokens"] = "started",
        limit: Annotated[int, Field(ge=1, le=50)] = 10,
        offset: Offset = 0,
    ) -> Reply:
        """List the runs that match, the newest or largest first."""
        query = run_query(**dict(filters), sort=sort, limit=offset + limit + 1)
        with open_store(self.uri) as store:
            found = list(each_found(store, query))
            if not found:
                # This raises if there is no run at all, and names the place where it looked.
                get_run("last", uri=store)
                return Reply({"runs": []}, "No run matches all of these filters.")
        rows = _page(_rows.run_row(run) for run in found[offset : offset + limit])
        more = _rest("More runs match", offset + len(rows), len(found))
        return Reply({"runs": rows}, more + "read_run reads one.")

    def read_run(self, run: RunId, offset: Offset = 0) -> Reply:
        """Read a run: its question and answer, why it failed, its findings, and its outline.

        The outline has a row for each span, with its depth in the tree and its own cost.
        """
        found = get_run(run, uri=self.uri)
        walked = list(reports.Tree(found.spans).walk())
        rows = _page(_rows.span_row(span, depth=depth) for span, depth in walked[offset:])
        account = {} if offset else _rows.account(found)
        more = _rest(f"There are {len(walked)} spans", offset + len(rows), len(walked))
        more += "read_span has a span's input, output and traceback."
        return Reply(account | {"outline": rows}, more)

    def read_span(
        self,
        run: RunId,
        span: Annotated[str, Field(description="A span's id, from read_run.")],
        field: Literal["input", "output", "error", "attrs", "billing"] | None = None,
        offset: Offset = 0,
    ) -> Reply:
        """Read one span in short, or the whole text of one of its fields."""
        found = reports.Tree(get_run(run, uri=self.uri).spans).by_id.get(span)
        if found is None:
            raise RunNotFoundError("this run has no such span; read_run gives their ids")
        if field is None:
            more = "Texts are cut, and of a conversation this is the last message. "
            return Reply(_rows.span_in_short(found), more + "Give `field` to read all of one.")
        value = getattr(found, field)
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        part = text[offset:].encode()[:_PAGE_BYTES].decode(errors="ignore")
        more = _rest(f"It has {len(text)} characters", offset + len(part), len(text))
        return Reply({field: part}, more or "That is the end.")

    def add_up_costs(
        self,
        filters: Filters,
        by: str = "model",
        then_by: str | None = None,
        zone: Annotated[str, Field(description="Whose days count, such as Europe/Oslo.")] = "local",
        offset: Offset = 0,
    ) -> Reply:
        """Add up the runs' cost, tokens, failures and scores, the most expensive row first.

        `by` is model, provider, agent, node, tool, project, release, user, session, day, tag or
        meta.KEY. With `then_by`, there is a row for each pair.
        """
        query = CostQuery(runs=run_query(**dict(filters)), by=by, then_by=then_by, zone=zone)
        with open_store(self.uri) as store:
            report = queryable(store).costs(query)
            if not report.total.runs:
                get_run("last", uri=store)
        rows = _page(_rows.cost_row(row) for row in report.rows[offset:])
        more = _rest(f"There are {len(report.rows)} rows", offset + len(rows), len(report.rows))
        more += "The total covers all matching runs."
        return Reply({"total": _rows.cost_row(report.total), "rows": rows}, more)

    def diff_runs(self, old: RunId, new: RunId, offset: Offset = 0) -> Reply:
        """Compare two runs: their first difference, cost and time, and each step that differs."""
        with open_store(self.uri) as store:
            runs = [get_run(each, uri=store) for each in (old, new)]
            others = [each for run in runs for each in story_of(store, run) if each.id != run.id]
            diff = reports.diff_runs(runs[0], runs[1], list(load_runs(store, others)))
        steps = [step for step in diff.steps if reports.diff_row(step).change != "same"]
        rows = _page(_rows.step_row(step) for step in steps[offset:])
        summary = [f"{label}: {text}" for label, text in reports.diff_summary(diff)]
        more = _rest(f"{len(steps)} steps differ", offset + len(rows), len(steps))
        more += "read_span has the whole text of either side."
        recorded = {"old_runs": diff.old_runs, "new_runs": diff.new_runs, "summary": summary}
        return Reply(recorded | {"steps": rows}, more)


def _page(rows: Iterable[Row]) -> list[Row]:
    """Take rows until they fill a page."""
    page = []
    size = 0
    for row in rows:
        if size >= _PAGE_BYTES:
            break
        page.append(row)
        size += len(msgspec.json.encode(row))
    return page


def _rest(fact: str, end: int, count: int) -> str:
    return f"{fact}; ask again with offset={end} for the next. " if end < count else ""

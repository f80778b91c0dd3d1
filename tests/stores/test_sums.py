"""The overview's sums, on every store, against the plainest Python over the same runs."""

import contextlib
import itertools
import json
import math
import random
from collections import Counter, defaultdict
from datetime import timedelta

import pytest
from msgspec import structs

from spanloom import Billing, Mark, MemorySink
from spanloom._runs.labels import with_findings
from spanloom._schema.events import to_micros
from spanloom._viewer.screens.sums import add_up
from spanloom.reports import Tree, owners
from spanloom.stores import (
    CostQuery,
    Grouping,
    RunQuery,
    assemble,
    by_run,
    open_store,
    queryable,
    score_event,
    tally_runs,
)
from stores.test_any_query import BEGIN, chosen, figures, keys_of, some_filters, some_run
from support.plain_runs import plain_run
from support.server import serving_store

FAILED = ("error", "lost")
EDGES = tuple(to_micros(BEGIN + timedelta(days=days)) for days in (0, 2, 3, 7))


class PluginStore:
    """An `OverviewStore` that is no `SumStore`, and so knows neither releases nor pairs."""

    def __init__(self):
        self._runs = MemorySink(max_runs=None)
        self._asked = queryable(self._runs)
        for name in "emit", "flush", "close", "events", "aggregate", "rewrite", "delete":
            setattr(self, name, getattr(self._runs, name))
        self.search_spans = self._asked.search_spans
        self.score_sums = self._asked.score_sums
        self.holding = lambda spellings: []
        self.resumers = lambda run_ids: {}

    def search(self, query):
        assert query.release is None
        assert query.status != "failed"
        return self._runs.search(query)

    def costs(self, query):
        assert query.then_by is None
        assert query.by not in ("provider", "release")
        return self._asked.costs(query)

    def tally(self, runs, groupings, timed):
        assert all(each == Grouping(*structs.astuple(each)[:4]) for each in groupings)
        return self._asked.tally(runs, groupings, timed)


@pytest.fixture(params=["runs.db", "postgresql", "http", "plug-in"])
def store(request):
    with contextlib.ExitStack() as stack:
        source = request.param
        if source == "postgresql":
            source = request.getfixturevalue("postgres").new_database()
        elif source == "http":
            source = stack.enter_context(serving_store())
        elif source == "plug-in":
            source = PluginStore()
        yield stack.enter_context(open_store(source))


def fill(store, chance):
    events = [event for number in range(50) for event in some_run(chance, number)]
    store.emit(events)
    return [with_findings(assemble(each)) for each in by_run(events).values()]


def shares(run, by):
    """Each key of the run, with the spans that are counted and the calls that are paid for."""
    calls = [span for span in run.spans if span.kind == "model"]
    if by in ("model", "agent", "node", "tool"):
        named = owners(Tree(run.spans), by) if by in ("agent", "node") else {}
        found = defaultdict(lambda: ([], []))
        for span in run.spans:
            key = {"model": span.model, "tool": span.name}.get(by, named.get(span.id))
            if span.kind == by:
                found[key, None][0].append(span)
            if span.kind == "model" and by != "tool":
                found[key, None][1].append(span)
        return found
    keys = {
        None: [None],
        "project": [run.project],
        "user": [run.user_id[:200]] if run.user_id is not None else [],
        "session": [run.session_id] if run.session_id else [],
        "finding": {finding.kind for finding in run.findings},
    }[by]
    return {(key, run.project if by == "session" else None): (run.spans[:1], calls) for key in keys}


def plain_cells(runs, grouping):
    cells = defaultdict(lambda: ([], [], []))
    for run in runs:
        period = sum(edge <= to_micros(run.started_at) for edge in grouping.edges)
        for key, (counted, calls) in shares(run, grouping.by).items():
            for held, more in zip(cells[*key, period], ([run], counted, calls), strict=True):
                held += more
    found = {}
    for place, (members, counted, calls) in cells.items():
        costs = [call.cost_usd for call in calls if call.cost_usd is not None]
        tokens = [call.usage.input_tokens for call in calls if call.usage]
        found[place] = (
            to_micros(max(run.started_at for run in members)),
            *(len(members), len(counted), sum(s.status in FAILED for s in counted), len(calls)),
            pytest.approx(sum(costs)) if costs else None,
            sum(tokens) if tokens else None,
        )
    return found


def cells(rows):
    fields = "last_at", "runs", "count", "errors", "calls", "usd", "input_tokens"
    return {
        (t.key and t.key[:200], t.detail, t.period): tuple(getattr(t, name) for name in fields)
        for row in rows
        for t in row.periods.values()
    }


def test_every_tally_has_the_plain_answer(store):
    runs = fill(store, chance := random.Random(1))
    names = None, "project", "model", "agent", "node", "tool", "user", "session", "finding"
    for filters in RunQuery(), *(some_filters(chance, runs) for _ in range(7)):
        whole = [Grouping(by, chance.choice([(), EDGES])) for by in names]
        orders = (chance.choice(["usd", "runs", "errors", "last_at"]) for _ in names)
        tops = [structs.replace(each, order=next(orders), limit=2) for each in whole]
        found, kept = add_up(store, filters, whole + tops, True), chosen(runs, filters)
        for place, (grouping, top) in enumerate(zip(whole, tops, strict=True)):
            rows, best = found.rows[place], found.rows[len(whole) + place]
            assert cells(rows) == plain_cells(kept, grouping)
            assert cells(best).items() <= plain_cells(kept, grouping).items()
            sizes = sorted((getattr(row.total, top.order) or 0 for row in rows), reverse=True)
            assert [getattr(row.total, top.order) or 0 for row in best] == pytest.approx(sizes[:2])
        times = sorted(run.duration_ms for run in kept if run.duration_ms is not None)
        ranked = [times[math.ceil(len(times) * p / 100) - 1] if times else None for p in (50, 95)]
        assert (list(found.run_ms), found.uninspected) == (ranked, 0)


def test_each_row_can_name_its_runs(store):
    runs = fill(store, random.Random(2))
    expected = Counter()
    for run in runs:
        traits = {("finding", finding.kind) for finding in run.findings}
        for by in "agent", "node", "model":
            paying = [key for (key, _), (_, calls) in shares(run, by).items() if calls]
            traits |= {("without", by) if key is None else (by, key) for key in paying}
        traits |= {
            ("failed_tool", s.name)
            for s in run.spans
            if (s.kind, s.status in FAILED) == ("tool", True)
        }
        traits |= {("outcome", "failed")} if run.status in FAILED else set()
        traits |= {("without", "user")} if run.user_id is None else set()
        expected.update(traits)
    [errors] = add_up(store, RunQuery(), [Grouping("error")]).rows
    assert {row.total.key for row in errors} == {
        f"KeyError in {n}" for n in ("search", "plan", "é")
    }
    expected.update({("error", row.total.key): row.total.runs for row in errors})
    assert len({name for name, _ in expected}) == 8
    for trait, count in expected.items():
        assert len(queryable(store).search(RunQuery(labels=(trait,)))) == count


def test_all_others_can_name_their_runs(store):
    def values(run, name):
        if name in ("model", "agent", "node"):
            return {key for (key, _), (_, calls) in shares(run, name).items() if calls}
        latest = {each.span_id: each.value for each in run.scores if each.name == "thumb"}
        labels = {each for each in latest.values() if isinstance(each, str)}
        own = {"user": {run.user_id}, "project": {run.project}, "status": {run.status}}
        return own.get(name, labels)

    runs = fill(store, random.Random(4))
    for name, *listed in (
        ("user", "ann", "", "x" * 3000),
        ("user", "Bob", None),
        ("model", "gpt-5", "claude"),
        ("agent", "plan", None),
        ("node", None),
        ("project", "bänk"),
        ("status", *FAILED),
        ("score.thumb", "good"),
    ):
        query = RunQuery(labels=(("besides", json.dumps([name, *listed])),))
        expected = {run.id for run in runs if values(run, name) - set(listed)}
        assert 0 < len(expected) < len(runs)
        assert {run.id for run in queryable(store).search(query)} == expected
        [[row]] = add_up(store, query, [Grouping()]).rows
        assert row.total.runs == len(expected)
    assert queryable(store).search(RunQuery(labels=(("besides", "[1"),))) == []


def test_scores_add_up_as_they_do_run_by_run(store):
    def merged(sums):
        found = defaultdict(lambda: [0, 0, math.inf])
        for each in sums:
            cell = found[each.name, each.is_bool, each.label, each.period]
            cell[:] = (
                cell[0] + each.count,
                cell[1] + (each.total or 0),
                min(cell[2], each.least or 0),
            )
        return found

    runs = fill(store, random.Random(3))
    for query in RunQuery(), RunQuery(project="shop"), RunQuery(text="cafe"):
        [plain] = tally_runs(
            chosen(runs, query), [Grouping(edges=EDGES, figures=("scores",))]
        ).tallies
        expected = merged(each for tally in plain for each in tally.scores)
        assert len(expected) > 5
        found = merged(queryable(store).score_sums(query, EDGES))
        assert found == {key: pytest.approx(cell) for key, cell in expected.items()}


HOSTS = {"api.openai.com": "openai", "api.groq.com": "groq", "llm.example": "llm.example"}
KEYS = "provider", "model", "agent", "node", "release", "session", "tag", "day", "meta.plan"


def fill_with_providers_and_releases(store, chance):
    events = [event for number in range(30) for event in some_run(chance, number)]
    for event in events:
        if not isinstance(event, Mark):
            pick = random.Random(event.run_id + event.span.id).choice
            event.span.billing = Billing(host=pick(list(HOSTS)), reported_usd=1.0)
            event.run = event.run and structs.replace(event.run, release=pick(["v1", "v2", None]))
    store.emit(events)
    return [assemble(each) for each in by_run(events).values()]


def values_of(run, call, by):
    if by == "provider":
        return [HOSTS[call.billing.host]]
    return [run.release] if by == "release" else keys_of(run, call, by, "UTC")


def plain_means(runs):
    numbers = defaultdict(list)
    for run in runs:
        for (name, _), value in {(s.name, s.span_id): s.value for s in run.scores}.items():
            if not isinstance(value, str):
                numbers[name].append(value)
    return {name: pytest.approx(sum(each) / len(each)) for name, each in numbers.items()}


def plain_cost_rows(runs, keys):
    groups = defaultdict(lambda: ({}, []))
    parts_runs = not {"provider", "model", "agent", "node"}.isdisjoint(keys)
    for run in runs:
        calls = [span for span in run.spans if span.kind == "model"]
        for call in calls if parts_runs else [*calls, None]:
            for values in itertools.product(*(values_of(run, call, by) for by in keys)):
                members, held = groups[values]
                members[run.id] = run
                held += [call] if call else []
    rows = {}
    for values, (members, held) in groups.items():
        times = sorted(call.duration_ms for call in held if call.duration_ms is not None)
        median = pytest.approx(times[math.ceil(len(times) / 2) - 1]) if times else None
        failed = sum(run.status in FAILED for run in members.values())
        if held or failed:
            sums = figures(members.values(), held)
            rows[values] = *sums, median, failed, plain_means(members.values())
    return rows


def said(row, keys):
    values = zip(keys, row.key if len(keys) == 2 else [row.key], strict=True)
    place = tuple(key and (key, row.project) if by == "session" else key for by, key in values)
    sums = row.runs, row.calls, row.usage, row.cost_usd, row.cost_complete
    return place, (*sums, row.p50_ms, row.failed_runs, row.scores)


def test_costs_by_one_key_or_two_have_the_plain_answer(store):
    chance = random.Random(5)
    runs = fill_with_providers_and_releases(store, chance)
    pairs = [chance.sample(pair, 2) for pair in itertools.combinations(KEYS, 2)]
    filters = [
        (RunQuery(), runs),
        (RunQuery(release="v1"), [run for run in runs if run.release == "v1"]),
        (RunQuery(status="failed"), [run for run in runs if run.status in FAILED]),
    ]
    for wanted, kept in filters:
        assert {run.id for run in queryable(store).search(wanted)} == {run.id for run in kept}
    for keys in *([key] for key in KEYS), *pairs:
        wanted, kept = chance.choice(filters)
        query = CostQuery(runs=wanted, **dict(zip(("by", "then_by"), keys, strict=False)))
        report = queryable(store).costs(query)
        assert report.rows
        assert dict(said(row, keys) for row in report.rows) == plain_cost_rows(kept, keys), keys
        assert report.total.failed_runs == sum(run.status in FAILED for run in kept)
        assert report.total.scores == plain_means(kept)
        first = queryable(store).costs(structs.replace(query, limit=2)).rows
        assert first == report.rows[:2], keys


def test_runs_that_failed_before_any_call_have_a_row_and_thumbs_stay_apart(store):
    store.emit([*plain_run(1), *plain_run(2, project="idle")[::2]])
    store.emit(plain_run(3, project="bank", status="error")[::2])
    rows = queryable(store).costs(CostQuery(by="project", limit=2)).rows
    assert [(row.key, row.calls, row.failed_runs) for row in rows] == [
        ("shop", 1, 0),
        ("bank", 0, 1),
    ]

    store.emit([score_event(f"{n:032x}", "thumb", v) for n, v in enumerate([0, 1, 0.5], 1)])
    found = queryable(store).score_sums(RunQuery(), ())
    assert sorted((each.count, each.total) for each in found) == [(1, 0), (1, 0.5), (1, 1)]

"""Every query, on every store, against the plainest Python over the same runs."""

import contextlib
import json
import math
import operator
import os
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from msgspec import structs

import spanloom
from spanloom import Error, Mark, Span, SpanEnd, SpanStart, Usage
from spanloom._runs import liveness
from spanloom._runs.sums import percentiles
from spanloom._schema.events import RunInfo
from spanloom._stores.sql import index
from spanloom.records import LabelsRecord, LossRecord, ScoreRecord
from spanloom.reports import Tree, owners
from spanloom.stores import (
    CostQuery,
    RunQuery,
    SpanQuery,
    assemble,
    next_page,
    open_store,
    queryable,
)
from support.server import serving_store

pytestmark = pytest.mark.slow

# The clocks of Oslo and of Lord Howe Island both change within these ten days.
BEGIN = datetime(2026, 3, 27, tzinfo=UTC)
ZONES = ["UTC", "Europe/Oslo", "Australia/Lord_Howe", "America/St_Johns"]
PROJECTS = ["shop", "bänk"]
USERS = ["ann", "Bob", "", "用户\0'%?", "x" * 3000]
TAGS = ["beta", "a,b", "{}"]
METADATA = [("plan", "free"), ("plan", "pro=1"), ("a=%41", 3), ("on", True)]
MODELS = ["gpt-5", "claude", "\\x00"]
NAMES = ["search", "plan", "é"]
TEXTS = ["refund policy", "policy on a refund", "un café crème"]
SCORES = ["thumb", "a\\b'é?!"]
VALUES = [True, False, 0, 0.5, -3, 1e-7, "good", "<b>, bad", '"用户"']
SIGNS = {"<": operator.lt, "<=": operator.le, "=": operator.eq, ">=": operator.ge, ">": operator.gt}
SORTS = ["started", "cost", "duration", "tokens"]


def some_run(chance, number):
    pick, ids = chance.choice, {"run_id": f"{chance.getrandbits(128):032x}"}
    ids["project"] = pick(PROJECTS)
    began = BEGIN + timedelta(minutes=15 * chance.randrange(10 * 96) if number % 4 else 0)
    labels = {
        "session_id": pick(["s1", "s2", None]),
        "user_id": pick([*USERS, None]),
        "tags": pick([None, "beta", chance.sample(TAGS, 2), {"tier": 1}]),
        "metadata": dict(chance.sample(METADATA, chance.randrange(3))),
    }
    spans = [Span(id="0" * 15 + "1", kind="agent", name=pick(NAMES), started_at=began)]
    spans[0].input = pick(TEXTS)
    for place in range(2, chance.randrange(2, 9)):
        kind, at = pick(["model", "model", "tool", "node", "agent"]), chance.randrange(-1, 3)
        span = Span(id=f"{place:016x}", kind=kind, name=pick(NAMES), started_at=began)
        span.parent_id, span.started_at = pick(spans).id, began + timedelta(seconds=at)
        span.model = pick([*MODELS, None]) if kind == "model" else None
        spans.append(span)
    events, is_marked = [], chance.random() < 0.2
    # A process that lives keeps its run `running`. Any other falls silent.
    process = liveness_of_this_process() if number % 2 else None
    info = RunInfo(process=process, **({} if is_marked else labels))
    for span in spans:
        is_cut = number < 8 and span is spans[0]
        ended = structs.replace(span, status=pick(["ok", "ok", "error"]))
        ended.duration_ms = pick([0.0, 5.0, chance.random() * 1000])
        ended.error = Error("KeyError", "id", "Traceback") if ended.status == "error" else None
        if span.kind == "model":
            ended.usage = pick([None, Usage(chance.randrange(5), 1), Usage(900, 50, 300, 7, 9)])
            ended.cost_usd = pick([None, 0.0, 0.1, 0.25, chance.random()])
            ended.cost_note, ended.price_source = pick([None] * 5 + ["low"]), pick(["a, b", "ü"])
        run = None if span.parent_id else info
        events += [SpanStart(span=span, run=run, **ids)] * (is_cut or chance.random() < 0.7)
        events += [SpanEnd(span=ended, run=run, **ids)] * (not is_cut and chance.random() < 0.92)
    marks = [(LabelsRecord.MARK, labels)] * is_marked + [(LossRecord.MARK, {"events": 1})] * (
        chance.random() < 0.1
    )
    for place, (name, attrs) in enumerate([*marks, ("note", {})]):
        events.append(Mark(id=f"{place:016x}", name=name, at=began, attrs=attrs, **ids))
    return events + some_scores(chance, ids["run_id"], [ids["project"], ""], began)


def some_scores(chance, run_id, projects, began):
    """Some are dated before their run, and some so late that it would seem to be alive."""
    return [
        Mark(
            run_id=run_id,
            project=chance.choice(projects),
            id=f"{0x100 + place:016x}",
            span_id=chance.choice([None, None, "0" * 15 + "1"]),
            name=ScoreRecord.MARK,
            at=began + timedelta(days=chance.choice([-1, 1, 36_500])),
            attrs={"name": chance.choice(SCORES), "value": chance.choice(VALUES)},
        )
        for place in range(chance.randrange(5))
    ]


def some_score_filter(chance):
    name, value = chance.choice(SCORES), chance.choice(VALUES)
    if isinstance(value, str):
        return name, "=", value
    return name, chance.choice(list(SIGNS)), float(value)


def has_score(run, name, sign, wanted):
    latest = {each.span_id: each.value for each in run.scores if each.name == name}
    alike = [each for each in latest.values() if isinstance(each, str) == isinstance(wanted, str)]
    return any(SIGNS[sign](each, wanted) for each in alike)


def liveness_of_this_process():
    this = liveness.psutil.Process(os.getpid())
    return liveness.Process(liveness._host(), this.pid, liveness._created(this))


def some_filters(chance, runs):
    pick, moment = chance.choice, chance.choice(runs).started_at
    choices = {
        "project": pick(PROJECTS),
        "status": pick(["ok", "error", "lost", "running"]),
        "session_id": pick(["s1", "s2"]),
        "user_id": pick(USERS[:-1]),
        "tags": tuple(chance.sample([*TAGS, "tier=1"], pick([1, 1, 2]))),
        "metadata": tuple((key, text_of(value)) for key, value in chance.sample(METADATA, 1)),
        "model": pick(MODELS),
        "tool": pick(NAMES),
        "min_cost": pick([-1, 0, 0.25, 0.35]),
        "since": moment,
        "until": moment,
        "id_prefix": pick(runs).id[:1],
        "text": pick(["D POL", "cafe"]),
        "words": pick(["refu", "creme", '"refund policy"', "refund-pol"]),
    }
    scores = tuple(some_score_filter(chance) for _ in range(pick([0, 0, 0, 1, 1, 2])))
    others = chance.sample(sorted(choices.items()), pick([0, 0, 1] if scores else [0, 1, 1, 2, 3]))
    return RunQuery(scores=scores, **dict(others))


def text_of(value):
    return value if isinstance(value, str) else json.dumps(value)


def tags_of(run):
    if isinstance(run.tags, dict):
        return [f"{key}={value}" for key, value in run.tags.items()]
    return [run.tags] if isinstance(run.tags, str) else run.tags or []


def chosen(runs, query):
    holders = {
        None: [*TEXTS, None],
        "D POL": TEXTS[:1],
        '"refund policy"': TEXTS[:1],
        "refund-pol": TEXTS[:1],
        "refu": TEXTS[:2],
        "cafe": TEXTS[2:],
        "creme": TEXTS[2:],
    }
    return [
        run
        for run in runs
        if all(getattr(query, n) in (None, getattr(run, n)) for n in SAME_NAME)
        and set(query.tags) <= set(tags_of(run))
        and set(query.metadata) <= {(key, text_of(v)) for key, v in run.metadata.items()}
        and query.model in [None, *(s.model for s in run.spans)]
        and query.tool in [None, *(s.name for s in run.spans if s.kind == "tool")]
        and (
            query.min_cost is None or (run.cost_usd is not None and run.cost_usd >= query.min_cost)
        )
        and (query.since is None or query.since <= run.started_at)
        and (query.until is None or run.started_at < query.until)
        and all(has_score(run, *each) for each in query.scores)
        and run.id.startswith(query.id_prefix or "")
        and run.spans[0].input in holders[query.text]
        and run.spans[0].input in holders[query.words]
    ]


SAME_NAME = "project", "status", "session_id", "user_id"


def size(item, sort):
    tokens = item.usage and item.usage.input_tokens + item.usage.output_tokens
    value = {"started": 0, "cost": item.cost_usd, "duration": item.duration_ms, "tokens": tokens}
    return (value[sort] is not None, value[sort] or 0), item.started_at


def all_pages(search, query):
    found = page = search(query)
    while query.limit and len(page) == query.limit:
        found = found + (page := search(next_page(query, page[-1])))
    return found


def check_runs(store, runs, query):
    expected = sorted(chosen(runs, query), key=lambda r: (size(r, query.sort), r.id), reverse=True)
    found = all_pages(store.search, query)
    assert [run.id for run in found] == [run.id for run in expected]
    for summary, run in zip(found, expected, strict=True):
        assert structs.astuple(summary) == structs.astuple(run)[: len(summary.__struct_fields__)]


def check_spans(store, runs, query):
    fields = "id", "parent_id", "kind", "name", "status", "model", "usage", "cost_usd"
    expected = [
        (run, span)
        for run in chosen(runs, query.runs)
        for span in run.spans
        if all(getattr(query, n) in (None, getattr(span, n)) for n in fields[2:6])
    ]
    expected.sort(key=lambda e: (size(e[1], query.sort), e[0].id, e[1].id), reverse=True)
    assert [
        (s.run_id, s.project, *(getattr(s, n) for n in fields))
        for s in all_pages(store.search_spans, query)
    ] == [(run.id, run.project, *(getattr(s, n) for n in fields)) for run, s in expected]


def keys_of(run, call, by, zone):
    if by in ("agent", "node"):
        return [call and owners(Tree(run.spans), by)[call.id]]
    value = run.metadata.get(by.removeprefix("meta."))
    return {
        "model": [call and call.model],
        "project": [run.project],
        "session": [run.session_id and (run.session_id, run.project)],
        "day": [str(run.started_at.astimezone(ZoneInfo(zone)).date())],
        "user": [run.user_id and run.user_id[:200]],
        "tag": tags_of(run) or [None],
    }.get(by, [None if value is None else text_of(value)])


def figures(runs, calls):
    costs = [call.cost_usd for call in calls if call.cost_usd is not None]
    usages = [call.usage for call in calls if call.usage]
    is_whole = not any(r.losses.events or "lost" in [s.status for s in r.spans] for r in runs)
    return (
        len(runs),
        len(calls),
        sum(usages, Usage()) if usages or not calls else None,
        pytest.approx(sum(costs)) if costs or not calls else None,
        is_whole and all(call.cost_usd is not None and not call.cost_note for call in calls),
    )


def check_costs(store, runs, query):
    runs, groups = chosen(runs, query.runs), {}
    calls = [(run, span) for run in runs for span in run.spans if span.kind == "model"]
    whole_runs = [] if query.by in ("model", "agent", "node") else [(run, None) for run in runs]
    for run, call in calls + whole_runs:
        for key in keys_of(run, call, query.by, query.zone):
            members, held = groups.setdefault(key, ({}, []))
            members[run.id] = run
            held += [call] if call else []
    expected = []
    for key, (members, held) in groups.items():
        times = sorted(call.duration_ms for call in held if call.duration_ms is not None)
        ranked = [times[math.ceil(len(times) * p / 100) - 1] if times else None for p in (50, 95)]
        costs = [call.cost_usd for call in held if call.cost_usd is not None]
        key = key if isinstance(key, tuple) else (key, None)
        order = -round(sum(costs), 9) if costs else 1, key[0] is not None, key[0], key[1]
        row = *key, *figures(members.values(), held), *(ms and pytest.approx(ms) for ms in ranked)
        has_failed = any(run.status in ("error", "lost") for run in members.values())
        expected += [(order, row)] if held or has_failed else []

    def said(row):
        return row.runs, row.calls, row.usage, row.cost_usd, row.cost_complete

    report = store.costs(query)
    assert [
        (r.key and r.key[:200], r.project, *said(r), r.p50_ms, r.p95_ms) for r in report.rows
    ] == [row for _, row in sorted(expected, key=lambda each: each[0])[: query.limit]]
    assert said(report.total) == figures(runs, [call for _, call in calls])
    assert report.price_sources == sorted({each for run in runs for each in run.price_sources})


def check_aggregates(store, runs, by, seconds, filters):
    expected = {}
    for run in chosen(runs, RunQuery(**filters)):
        period = seconds and int(run.started_at.timestamp()) // seconds * seconds
        if by in ("project", "session"):
            counted = [(keys_of(run, None, by, "UTC")[0], run.spans[0])]
        else:
            named = [(keys_of(run, s, by, "UTC")[0], s) for s in run.spans if s.kind == by]
            counted = [(span.name if by == "tool" else key, span) for key, span in named]
        for key, span in counted:
            count, errors = expected.get((key, period), (0, 0))
            if key is not None or by != "session":
                expected[key, period] = count + 1, errors + (span.status in ("error", "lost"))
    assert {
        (
            (each.key, each.project) if by == "session" else each.key,
            each.period and each.period.timestamp(),
        ): (each.count, each.errors)
        for each in store.aggregate(by, seconds=seconds, **filters)
        if each.count
    } == expected


class StrangersStore(spanloom.MemorySink):
    """Written against the first release, so it ignores the filters that came later."""

    def search(self, query):
        known = dict(list(structs.asdict(query).items())[:10])
        return super().search(RunQuery(**known))


@pytest.fixture(
    params=[
        *("runs.db", "postgresql", "http", "runs.jsonl", "stranger"),
        *("runs.db, large", "postgresql, large", "runs.db, no index"),
    ]
)
def store(request, monkeypatch):
    source, _, variant = request.param.partition(", ")
    if variant == "large":
        monkeypatch.setattr("spanloom._stores.sql.sums._MOST_SORTED_HERE", 0)
        monkeypatch.setattr("spanloom._stores.sql.queries._SAMPLED_RUNS", 12)
        monkeypatch.setattr(index, "_QUIET_SECONDS", 0)
    elif variant == "no index":
        monkeypatch.setattr(index.Indexer, "prepare_for", lambda *_: None)
    with contextlib.ExitStack() as stack:
        if source == "postgresql":
            source = request.getfixturevalue("postgres").new_database()
        elif source in ("http", "stranger"):
            source = stack.enter_context(serving_store()) if source == "http" else StrangersStore()
        yield stack.enter_context(open_store(source))


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "1"))))
def test_every_query_has_the_plain_answer(store, seed, request):
    # Each store gets runs and queries of its own, so one pass tries as many seeds as stores.
    chance = random.Random(f"{seed} {request.node.callspec.params.get('store')}")
    pick, asked = chance.choice, queryable(store)
    events = [event for number in range(56) for event in some_run(chance, number)]
    events += [e for n in range(3) for e in some_scores(chance, f"{n:032x}", PROJECTS, BEGIN)]
    late = chance.sample(events, len(events) // 15)
    arrived = []
    # The second round brings late and repeated events to runs that are indexed by then.
    for batch in [e for e in events if not any(e is each for each in late)], late + events[:30]:
        chance.shuffle(batch)
        for first in range(0, len(batch), 200):
            store.emit(batch[first : first + 200])
        arrived += batch
        runs = [assemble(each) for each in spanloom.stores.by_run(arrived).values()]
        runs = [run for run in runs if run.status != "awaited"]
        assert {run.status for run in runs} == {"ok", "error", "lost", "running"}
        for by in [
            *("model", "agent", "node", "project", "session", "day", "user", "tag"),
            "meta.plan",
        ]:
            order = {"sort": pick(SORTS), "limit": pick([None, 20])}
            check_runs(asked, runs, structs.replace(some_filters(chance, runs), **order))
            own = {
                "kind": "model",
                "name": "é",
                "status": pick(["error", "lost"]),
                "model": "claude",
            }
            own = dict(chance.sample(sorted(own.items()), pick([0, 1, 2])))
            order = {"sort": pick(SORTS), "limit": pick([None, 25])}
            check_spans(asked, runs, SpanQuery(runs=some_filters(chance, runs), **own, **order))
            for filters in RunQuery(), some_filters(chance, runs):
                query = CostQuery(runs=filters, by=by, zone=pick(ZONES), limit=pick([None, 2]))
                check_costs(asked, runs, query)
        for by in "model", "agent", "node", "tool", "project", "session":
            filters = pick([{}, {"project": "shop"}, {"since": pick(runs).started_at}])
            check_aggregates(store, runs, by, pick([None, 86_400]), filters)


@pytest.mark.parametrize("shape", ["scattered", "rising", "alike", "in step with the sample"])
def test_the_percentiles_of_many_calls_are_exact(shape):
    chance = random.Random(0)
    times = {
        "scattered": [chance.random() for _ in range(20_001)],
        "rising": list(range(20_000)),
        "alike": [chance.randrange(3) for _ in range(20_000)],
        "in step with the sample": [n % 20 + chance.random() for n in range(20_000)],
    }[shape]
    expected = [sorted(times)[math.ceil(len(times) * p / 100) - 1] for p in (50, 95)]
    assert list(percentiles(times)) == expected

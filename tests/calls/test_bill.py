"""However a call is seen, it is charged once."""

import itertools
import random

import pytest

import spanloom
from spanloom import Usage
from spanloom.stores import RunQuery, assemble
from support.sightings import CALL, TOKENS, run_of, seen, step

approx = pytest.approx


def views_of_a_call(draw, numbers, runs, reply, usage):
    """Add spans for one call to `runs`: a nest around whoever saw it best, and some copies."""
    start = draw.uniform(10, 12) if draw.random() < 0.5 else draw.uniform(10, 80)

    def time(depth):
        return start - depth * draw.uniform(0.1, 0.11), start + 3 + depth * 0.1

    innermost = draw.choice(["wire", "proxy", "otel"])
    around = draw.choices(["app", "framework", "otel", "step"], k=draw.randint(0, 4))
    spans, parent = draw.choice(runs), 1
    for depth, way in zip(range(len(around), 0, -1), around, strict=True):
        number = next(numbers)
        stated = draw.choice([usage, None, Usage(usage.input_tokens // 2, usage.output_tokens)])
        told = draw.choice([reply, None])
        if way == "step":
            spans.append(step(number, parent, time(depth)))
        else:
            model = draw.choice(["gpt-5", "openai/gpt-5", None])
            spans.append(seen(way, number, parent, told, time(depth), stated, model))
        parent = number
    spans.append(seen(innermost, next(numbers), parent, reply, time(0), usage))
    # Two that saw the wire at one host would be two calls.
    for way in draw.sample(["gateway", "framework", "otel", "otel"], draw.randint(0, 3)):
        if way != "framework" or not {"app", "framework"} & set(around):
            draw.choice(runs).append(seen(way, next(numbers), 1, reply, time(1), usage))


@pytest.mark.parametrize("calls", [1, 2, 3])
def test_any_nesting_order_and_timing_gives_one_charge_for_each_call(calls):
    for seed in range(150):
        draw, numbers = random.Random(seed), itertools.count(2)
        runs = [[] for _ in range(draw.randint(1, 3))]
        for call in range(calls):
            views_of_a_call(draw, numbers, runs, f"reply {call}", TOKENS)
        events = [e for number, spans in enumerate(runs, 1) for e in run_of(number, *spans)]
        draw.shuffle(events)
        store = spanloom.MemorySink()
        for event in events:
            store.emit([event])
            if draw.random() < 0.1:
                store.search(RunQuery())
        found = store.search(RunQuery())
        assert sum(run.cost_usd for run in found) == approx(calls * CALL), seed
        assert sum(run.usage.input_tokens for run in found) == calls * 1000, seed
        assert all(run.cost_complete for run in found), seed


@pytest.mark.parametrize("way", ["wire", "framework", "app"])
@pytest.mark.parametrize("seconds", [(1, 9), (2, 3), (20, 30)])
def test_a_server_with_one_id_for_all_replies_is_billed_for_each(way, seconds):
    run = assemble(run_of(1, seen(way, 2), seen(way, 3, seconds=seconds)))
    assert run.cost_usd == approx(2 * CALL)


@pytest.mark.parametrize("inner", ["wire", "otel"])
@pytest.mark.parametrize("outer", ["app", "otel"])
@pytest.mark.parametrize(
    ("stated", "usd", "is_complete"),
    [
        ({"usage": Usage(5000, 500)}, 0.01125, False),
        ({"usage": None, "reported_usd": 0.5}, 0.5, False),
        ({"usage": Usage(5000, 500), "model": "gpt-4o-mini"}, CALL + 0.00105, True),
        ({"usage": Usage(10, 1), "model": "unlisted"}, CALL, False),
        ({"usage": None, "model": "acme", "reported_usd": 0.001}, CALL + 0.001, True),
        ({"model": "an alias"}, CALL, True),
    ],
)
def test_an_outer_span_that_states_other_figures(outer, inner, stated, usd, is_complete):
    run = assemble(run_of(1, seen(outer, 2, reply=None, **stated), seen(inner, 3, parent=2)))
    assert (run.cost_usd, run.cost_complete) == (approx(usd), is_complete)


def test_a_span_that_saw_the_wire_is_billed_beside_the_further_calls_under_it():
    under = seen("wire", 3, parent=2, reply="b"), seen("otel", 4, parent=2, reply="b")
    run = assemble(run_of(1, seen("wire", 2), *under, seen("otel", 5, parent=2, reply=None)))
    assert (run.cost_usd, run.cost_complete) == (approx(2 * CALL), True)


@pytest.mark.parametrize("free", ["cache hit", "replayed"])
@pytest.mark.parametrize("copy", [{"number": 2, "reply": None}, {"number": 4}])
def test_a_copy_of_a_free_call_is_free(free, copy):
    call = seen("wire", 3, parent=2, usage=Usage(), free=free)
    spans = {each.id: each for each in (step(2, 1), seen("otel", **copy), call)}
    run = assemble(run_of(1, *spans.values()))
    assert (run.cost_usd, run.cost_complete) == (0, True)


def test_release_0_2_left_figures_only_on_the_spans_that_it_billed():
    old = seen("app", 2, reply=None, on_wire=None), seen("wire", 3, parent=2, on_wire=None)
    assert assemble(run_of(1, *old)).cost_usd == approx(2 * CALL)


def test_a_deep_nest_of_calls_is_read_whole():
    nest = [seen("wire", n, parent=n - 1, reply=str(n)) for n in range(2, 1002)]
    assert assemble(run_of(1, *nest)).cost_usd == approx(1000 * CALL)

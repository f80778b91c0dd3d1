"""A run reads back whatever the order of its events, and whichever are missing."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import spanloom
from spanloom.reports import Tree
from support.apps.research import CONFIG, QUESTION, research_graph

pytestmark = pytest.mark.slow


@pytest.fixture
def events(provider, autolog):
    class Tape(list):
        emit = list.extend
        flush = close = lambda *_: True

    spanloom.configure(sinks=[tape := Tape()])
    research_graph(provider).invoke(QUESTION, CONFIG)
    assert spanloom.flush(60)
    return list(tape)


def read(events):
    (sink := spanloom.MemorySink()).emit(events)
    return spanloom.get_run("last", uri=sink)


@given(data=st.data())
def test_any_shuffle_or_repeat_is_the_same_run(events, data):
    repeats = data.draw(st.lists(st.sampled_from(events)))
    assert read(data.draw(st.permutations(events + repeats))) == read(events)


@given(data=st.data())
def test_any_part_is_one_tree_with_the_cost_that_arrived(events, data):
    part = data.draw(st.lists(st.sampled_from(events), min_size=1, unique_by=id))
    run = read(part)
    assert len(list(Tree(run.spans).walk())) == run.span_count
    part = [event for event in part if not isinstance(event, spanloom.Mark)]
    assert {event.span.id for event in part} <= {span.id for span in run.spans}
    assert (run.cost_usd or 0) == pytest.approx(sum(event.span.cost_usd or 0 for event in part))

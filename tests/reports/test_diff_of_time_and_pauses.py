"""What a diff says of parallel work, and of runs that paused."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from langgraph.types import Command

import spanloom
from spanloom import SpanEnd
from spanloom._reports.diff.comparison import compare
from spanloom.stores import assemble
from spanloom.viewer import diff_view
from support.apps import research
from support.apps.approvals import approve
from support.cli import cli, cli_json
from support.runs import all_runs

START = datetime(2026, 1, 1, tzinfo=UTC)


def timed(length, *nodes):
    """A run of nodes, each given as its name, start and length in milliseconds."""
    spans = [
        spanloom.Span(
            id=f"{number + 1:016x}",
            parent_id=f"{1:016x}" if number else None,
            kind="node" if number else "chain",
            name=name,
            status="ok",
            started_at=START + timedelta(milliseconds=start),
            duration_ms=lasted,
        )
        for number, (name, start, lasted) in enumerate([("graph", 0, length), *nodes])
    ]
    return assemble(SpanEnd(run_id=f"{length:032x}", project="p", span=span) for span in spans)


def effects(old, new):
    return {s.key: s.effect_ms for s in compare(old, new).summary.nodes if s.effect_ms}


def test_more_branches_side_by_side_add_only_the_time_that_the_run_waited():
    old = timed(70, *[("fetch", 5, 60)] * 2)
    new = timed(77, *[("fetch", 5, 60)] * 3, ("fetch", 5, 67))
    assert effects(old, new) == {"fetch": 7}
    assert "fetch +7" in dict(diff_view(old, new).summary)["Time"]


@pytest.mark.parametrize(("lasts", "expected"), [(90, {}), (130, {"quick": 30})])
def test_a_slower_branch_counts_only_where_it_overtakes_the_slowest(lasts, expected):
    old = timed(100, ("slow", 0, 100), ("quick", 0, 10))
    assert effects(old, timed(max(lasts, 100), ("slow", 0, 100), ("quick", 0, lasts))) == expected


def test_steps_in_a_row_keep_their_own_changes():
    old, new = timed(30, ("a", 0, 10), ("b", 10, 20)), timed(55, ("a", 0, 50), ("b", 50, 5))
    assert effects(old, new) == {"a": 40, "b": -15}


def test_the_parts_add_up_to_the_change_of_the_run():
    rng = random.Random(1)

    def any_run():
        nodes = [(rng.choice("abc"), rng.randrange(50), rng.randrange(50)) for _ in range(5)]
        return timed(max(start + lasted for _, start, lasted in nodes) + rng.randrange(9), *nodes)

    for old, new in ((any_run(), any_run()) for _ in range(100)):
        change = new.duration_ms - old.duration_ms
        assert sum(effects(old, new).values()) == pytest.approx(change, abs=0.01)


def test_a_resumed_run_is_compared_with_all_that_it_cost(provider, autolog):
    for thread in "ab":
        graph, config = research.research_graph(provider), {"configurable": {"thread_id": thread}}
        graph.invoke(research.QUESTION, config)
        graph.invoke(Command(resume="yes"), config)
    paused, resumed, _, last = all_runs()
    each = pytest.approx(provider.billed / 2)
    for old in paused, resumed:
        found = cli_json("diff", old.id, last.id)
        assert found["summary"]["cost_usd"] == {"old": each, "new": each, "change": 0}
        assert found["old_runs"] == [paused.id, resumed.id]
    assert cli_json("diff", paused.id, resumed.id)["summary"]["cost_usd"]["new"] == each
    cli("export", last.id, "-o", "resume.jsonl")
    alone = cli("diff", paused.id, "resume.jsonl").out
    assert "-100%" not in alone


def test_another_reply_is_where_two_runs_part(autolog):
    for reply in "yes", "no":
        approve(reply, names=["refund"])
    found = cli_json("diff", all_runs()[1].id, "last")
    assert found["steps"][found["summary"]["first_difference"]["step"]]["new"]["name"] == "resume"

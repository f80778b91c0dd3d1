"""A graph with a fan-out, a flaky node, a subgraph and a pause."""

import pytest
from langgraph.types import Command

from support.apps.modes import GRAPH_MODES, run_graph
from support.apps.research import ANSWER, CONFIG, QUESTION, research_graph
from support.cli import cli, cli_json
from support.runs import all_runs, assert_billed, assert_tree, only_run, span, spans

pytestmark = [pytest.mark.usefixtures("autolog"), pytest.mark.parametrize("mode", GRAPH_MODES)]


def test_it_pauses_and_a_second_run_resumes_it(provider, mode):
    graph = research_graph(provider)
    run_graph(mode, graph, QUESTION, CONFIG)
    assert run_graph(mode, graph, Command(resume="yes"), CONFIG)["answer"] == ANSWER

    paused, resumed = all_runs()
    assert_tree(
        paused,
        """
        chain research_report [paused]
          node plan (step 1)
            model gpt-5
            chain each_topic
          node research (step 2)
            model gpt-5
          node research (step 2)
            model gpt-5
          node research (step 2)
            model gpt-5
          node fact_check (step 3, attempt 1) [error]
          node fact_check (step 3, attempt 2) [error]
          node fact_check (step 3, attempt 3)
          node writer (step 4)
            node write (step 1)
              model gpt-5
          node approve (step 5) [paused]
        """,
    )
    assert_tree(resumed, "chain research_report\n  node approve (step 5)")
    assert (paused.resumes, resumed.resumes) == (None, paused.id)
    assert (paused.session_id, resumed.session_id) == ("harbour", "harbour")
    assert (paused.question, paused.answer, paused.error) == (QUESTION["question"], None, None)
    assert (resumed.question, resumed.answer) == ("yes", ANSWER)
    assert span(paused, name="approve").attrs["question"] == {"publish": ANSWER}
    assert_billed(provider, paused, resumed)


def test_the_fan_out_adds_up_to_one_row(provider, mode):
    run_graph(mode, research_graph(provider), QUESTION, CONFIG)

    def billed(word):
        entries = [entry for entry in provider.ledger if entry.request.user.startswith(word)]
        return len(entries), pytest.approx(sum(entry.usd for entry in entries))

    rows = cli_json("cost", "last", "--by", "node")
    assert [(row["key"], row["calls"], row["cost_usd"]) for row in rows] == [
        ("research", *billed("Research")),
        ("writer/write", *billed("Write")),
        ("plan", *billed("Plan")),
    ]


def test_a_node_that_never_succeeds_heads_the_report(provider, mode):
    with pytest.raises(ConnectionError):
        run_graph(mode, research_graph(provider, succeeds_on=99), QUESTION, CONFIG)

    run = only_run()
    assert (run.status, run.error.type) == ("error", "ConnectionError")
    assert run.cause_span_id == spans(run, name="fact_check")[2].id
    top = cli("show", "last").out.partition("Question")[0]
    assert "Failed in node fact_check" in top
    assert "ConnectionError: the archive did not answer" in top
    assert 'raise ConnectionError("the archive did not answer")' in top
    assert_billed(provider, run)

"""Lanes, graphs and the text forms, as Python works them out."""

import re

from markdown_it import MarkdownIt

import spanloom
import spanloom.reports
from spanloom.adapter import open_span
from spanloom.viewer import story_view
from support import stories
from support.cli import cli
from support.runs import all_runs, record_call


def arrows(runs):
    drawn = story_view(runs).lanes
    names = [each.name for each in drawn.lifelines]
    return [f"{names[a.source]} > {names[a.target]}: {a.label}" for a in drawn.arrows]


def edges(graph):
    names = [vertex.name for vertex in graph.vertices]
    return {(names[e.source], names[e.target]): e.count for e in graph.edges}


def test_lanes_of_a_handoff(provider):
    assert [a for a in arrows(stories.handoff(provider, tool_raises=True)) if "gpt" not in a] == [
        "User > Triage: Was I charged twice in March?",
        "Triage > Triage: on_topic passed",
        "Triage > Triage: no_secrets passed",
        "Triage > Billing: Hand off to Billing",
        "Billing > find_invoice: find_invoice",
        "find_invoice > Billing: find_invoice failed",
        "Billing > User: Final answer",
    ]


def test_lanes_of_a_pause_and_its_resume(provider):
    assert arrows(stories.pause_and_resume(provider))[-3:] == [
        "research_report > User: Approval required",
        "User > research_report: Resume",
        "research_report > User: Final answer",
    ]


def test_a_nested_handoff_leaves_from_its_agent_and_an_unnamed_call_reuses_the_last_model():
    with spanloom.span("boss", kind="agent"):
        record_call("gpt-5")
        with spanloom.span("lead", kind="handoff"), spanloom.span("lead", kind="agent"):  # noqa: SIM117
            with spanloom.span("aide", kind="handoff"), spanloom.span("aide", kind="agent"):
                open_span("model", "model call").end()
    assert arrows(all_runs())[3:-1] == [
        "boss > lead: Delegate to lead",
        "lead > aide: Delegate to aide",
        "aide > gpt-5: Prompt",
        "gpt-5 > aide: Reply",
        "aide > lead: aide done",
        "lead > boss: lead done",
    ]


def test_the_graph_of_nodes_takes_a_retried_edge_once_and_sums_no_parallel_time(provider):
    runs = stories.pause_and_resume(provider)
    graph = story_view(runs).graphs[0]
    assert edges(graph) == {
        ("start", "plan"): 1,
        ("plan", "research"): 3,
        ("research", "fact_check"): 3,
        ("fact_check", "writer"): 1,
        ("writer", "write"): 1,
        ("write", "approve"): 1,
        ("approve", "end"): 1,
    }
    [research] = [vertex for vertex in graph.vertices if vertex.name == "research"]
    assert research.time_ms == spanloom.reports.busy_ms(
        span for span in runs[0].spans if span.name == "research"
    )


def test_the_graph_of_agents(provider):
    assert edges(story_view(stories.delegation(provider)).graphs[0]) == {
        ("start", "assistant"): 1,
        ("assistant", "forecaster"): 1,
        ("forecaster", "thermometer"): 1,
        ("assistant", "end"): 1,
    }


def test_markdown_leads_with_the_cause(provider):
    stories.failure(provider)
    text = cli("show", "--format", "markdown").out
    headings = re.findall("^## (.*)", text, re.M)
    assert headings == ["Cause", "Findings", "Question", "Steps", "Cost", "Notes"]
    assert "Failed in node fact_check" in text
    assert "| `gpt-5-2025-08-07` | 4 | 7,500 in, 1,180 out | $0.01772 |" in text


def test_trace_text_stays_text_in_markdown_and_mermaid(provider):
    stories.everywhere(provider, "`\n```\n![a](http://a.test) <b>|;%%{init}%%")
    page = MarkdownIt("commonmark").enable("table").render(cli("show", "--format", "markdown").out)
    assert not re.search("<(img|a|b)[ >]", page)
    assert page.count("</td>") == 4
    _, *statements = cli("show", "--format", "mermaid").out.splitlines()
    plain = r" +(actor p\d as|participant p\d as|Note over p\d:|p\d-+(>>|x)p\d:) (#\d+;|[^<>;%`#])+"
    assert len(statements) > 8
    assert [line for line in statements if not re.fullmatch(plain, line)] == []

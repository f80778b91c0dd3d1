import asyncio
import functools
from pathlib import Path

import pytest

import spanloom
from spanloom._reports.formats import figure
from support import stories
from support.apps.looping import FRAMEWORKS, ask, asks_for
from support.cli import cli, cli_json
from support.plain_runs import plain_run, put
from support.runs import all_runs, record_call

pytestmark = pytest.mark.usefixtures("autolog")
each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


def last_two():
    return [run.id for run in all_runs()[-2:]]


def diff():
    return cli_json("diff", *last_two())


def changes(found):
    return [(s["change"], s["kind"]) for s in found["steps"] if s["change"] in ("added", "removed")]


@each_framework
def test_the_same_work_under_another_name_and_order_is_no_difference(provider, framework):
    for name in "helper", "assistant":
        asks_for(provider, [["tides", "wind"]])
        ask(framework, provider, name=name)
    found = diff()
    assert changes(found) == []
    assert found["summary"]["cost_usd"] == {"old": 0.0045, "new": 0.0045, "change": 0}


def test_parallel_branches_pair_up_by_their_content():
    for order in "abc", "cab":
        with spanloom.start_run(order):
            for query in order:
                with spanloom.span("fetch", kind="tool", input=query):
                    record_call(usage=spanloom.Usage(ord(query), 0))
    found = diff()
    assert found["summary"]["first_difference"] is None
    assert all(step["old"]["usage"] == step["new"]["usage"] for step in found["steps"])


@each_framework
def test_a_longer_loop_adds_only_its_extra_turns(provider, framework):
    for queries in "ab", "abcd":
        asks_for(provider, queries)
        ask(framework, provider)
    found = diff()
    assert [changes(found).count(("added", kind)) for kind in ("model", "tool")] == [2, 2]
    assert found["summary"]["removed"] == []
    assert found["summary"]["cost_usd"]["change"] == pytest.approx(0.0045)
    assert sum(n["cost_usd"]["change"] for n in found["summary"]["nodes"]) == pytest.approx(0.0045)
    backwards = cli_json("diff", *reversed(last_two()))["summary"]
    assert backwards["removed"] == found["summary"]["added"]


@each_framework
def test_a_new_model_and_prompt_are_named_once(provider, framework):
    for model, manner in ("gpt-5", "brief"), ("gpt-5-mini", "thorough"):
        asks_for(provider, "ab")
        ask(framework, provider, model=model, instructions=f"Be {manner} and kind.")
    summary = diff()["summary"]
    [changed] = summary["models_changed"]
    assert (changed["new"][:10], changed["calls"]) == ("gpt-5-mini", 3)
    assert summary["nodes"][0]["key"] == {"langgraph": "model", "agents": "helper"}[framework]
    assert cli("diff", *last_two()).out.count("Be [-brief-]{+thorough+} and kind.") == 1


def test_the_runs_part_at_the_cause_and_not_at_its_effects(provider):
    for result in "high water", "low water":
        asks_for(provider, "a")

        def lookup(query: str, result=result) -> str:
            return result

        ask("langgraph", provider, tool=lambda query: lookup(query))
    first = diff()["summary"]["first_difference"]
    assert (first["path"], first["what"]) == ("tools > lookup", "output")


def test_an_unpriced_call_makes_the_change_unknown():
    record_call()
    record_call("home-made")
    assert diff()["summary"]["cost_usd"] == {"old": 0.00225, "new": None, "change": None}
    assert "the change is not known" in cli("diff", *last_two()).out


def test_a_file_can_be_compared_and_its_text_stays_text(provider):
    [old] = stories.everywhere(provider, "plain")
    cli("export", old.id, "-o", "old.jsonl")
    stories.everywhere(provider, "\x1b[31m[bold]</script>")
    shown = cli("diff", "old.jsonl", "last")
    assert (shown.status, "\x1b" in shown.out, "[bold]" in shown.out) == (0, False, True)
    assert cli("diff", "old.jsonl", "last", "-o", "diff.html").status == 0
    assert "[bold]</script>" not in Path("diff.html").read_text("utf-8")
    assert cli("diff", "old.jsonl", "ffff").status == 2


def go_on(state):
    return "count" if state["n"] < 2 else "__end__"


@pytest.mark.parametrize("route", [go_on, lambda state: go_on(state), functools.partial(go_on)])
def test_invoke_and_ainvoke_take_the_same_steps(route):
    from langgraph.graph import StateGraph

    graph = StateGraph(dict).add_node("count", lambda state: {"n": state["n"] + 1})
    graph = graph.add_edge("__start__", "count").add_conditional_edges("count", route).compile()
    graph.invoke({"n": 0})
    asyncio.run(graph.ainvoke({"n": 0}))
    assert diff()["summary"]["first_difference"] is None


def steps_shown(*options):
    return [" ".join(line.split()) for line in cli("diff", *last_two(), *options).out.splitlines()]


def test_a_step_whose_figures_alone_changed_is_marked():
    old = plain_run(1, usd=0.01, ms=100)
    new = plain_run(2, usd=0.05, ms=120)
    new[1].span.usage = old[1].span.usage
    new[2].span.duration_ms = 900
    put(None, old, new)
    shown = steps_shown()
    assert "~ model m (cost) 1.0 ms 111 $0.01 → $0.05" in shown
    assert "~ tool look (time) 1.0 ms → 900 ms" in shown


def test_a_side_that_spent_nothing_says_so():
    with spanloom.start_run("job"):
        pass
    with spanloom.start_run("job"):
        record_call()
    [root] = [line for line in steps_shown() if line.startswith("~ run job")]
    assert root.endswith("0 → 1,100 $0.00 → $0.00225")


def test_like_rows_fold_around_the_one_that_differs():
    for count, odd in (40, "ok"), (90, "late"):
        with spanloom.start_run("job"):
            for item in range(count):
                with spanloom.span("item", input=item), spanloom.span("save", kind="tool") as save:
                    save.set_output(odd if item == 20 else "ok")
    shown = steps_shown()
    assert [line for line in shown if line.startswith("…")] == [
        "… 38 more steps like those above: 38 unchanged",
        "… 38 more steps like those above: 38 unchanged",
        "… 98 more steps like those above: 98 added",
    ]
    changed = next(n for n, line in enumerate(shown) if line.startswith("~ tool save (output)"))
    assert shown[changed - 1].startswith("custom item")
    assert sum("tool save" in line for line in steps_shown("--full")) == 90


def test_a_score_is_never_written_with_an_exponent():
    values = 1234, 999.7, 0.66666, -0.00001234, 0, 100, 1e7
    written = ["1,234", "1,000", "0.667", "-0.0000123", "0", "100", "10,000,000"]
    assert list(map(figure, values)) == written
    put(None, plain_run(1))
    cli("score", "last", "size", "1234567")
    said = cli("check", "--min-score", "size=1000000").out
    assert "is 1,234,567 over 1 run, which meets the limit of 1,000,000" in " ".join(said.split())

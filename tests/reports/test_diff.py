from pathlib import Path

import pytest

import spanloom
from support import stories
from support.apps.looping import FRAMEWORKS, ask, asks_for
from support.cli import cli, cli_json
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

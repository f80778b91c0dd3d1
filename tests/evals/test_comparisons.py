import json
import random
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import spanloom
from spanloom.adapter import open_span
from spanloom_evals import compare, evaluate, exact_match
from spanloom_evals._interval import interval
from support.cli import cli, cli_json
from support.processes import command
from support.provider import Reply

SHOP = Path(__file__).parents[2] / "examples/shop"
NOT_CHECKED = "no score is a number, true or false, so the answers are not checked"


def experiment(name, scores, **options):
    """Each case's score is given. An exception fails its task, and "error" its scorer."""

    def task(place):
        if isinstance(scores[place], Exception):
            raise scores[place]
        return f"{name} says {scores[place]}"

    def good(input):
        assert scores[input] != "error"
        return scores[input]

    cases = [{"id": f"c{place}", "input": place} for place in range(len(scores))]
    return evaluate(task, cases, [good], name=name, **options)


def gate(*arguments):
    done = cli("compare", *arguments, "--json")
    result = json.loads(done.out)
    assert done.status == (0 if result["passed"] else 1)
    return result


def rates(size, draw, truth):
    """How often the verdict is not unclear, and how often the interval misses the truth."""
    luck = random.Random(size)
    bounds = [interval(*zip(*(draw(luck) for _ in range(size)), strict=True)) for _ in range(400)]
    called = sum(low > 0 or high < 0 for low, high in bounds)
    return called / 400, sum(not low <= truth <= high for low, high in bounds) / 400


def coins(old, new):
    return lambda luck: (luck.random() < old, luck.random() < new)


@pytest.mark.parametrize("size", [2, 5, 10, 30, 80])
@pytest.mark.parametrize(
    "draw",
    [coins(0.5, 0.5), coins(0.9, 0.9), lambda luck: (luck.expovariate(1), luck.expovariate(1))],
    ids=["even", "mostly true", "skewed"],
)
def test_the_same_noisy_task_is_seldom_called_better_or_worse(size, draw):
    # Of 400 samples, 5% give up to 7% by chance.
    assert rates(size, draw, 0)[0] <= 0.07


@pytest.mark.parametrize(("size", "old", "new"), [(8, 1, 0.05), (25, 0.9, 0.4), (80, 0.9, 0.65)])
def test_a_real_drop_is_found_and_bounded(size, old, new):
    found, missed = rates(size, coins(old, new), new - old)
    assert found >= 0.9
    assert missed <= 0.07


def test_a_few_cases_that_agree_prove_little():
    assert interval([1] * 3, [0] * 3)[1] > 0
    assert interval([1] * 5, [1] * 5)[0] < -0.3
    assert interval([0.8] * 20, [0.78] * 20)[1] < 0


def test_verdicts_and_exit_statuses():
    experiment("right", [True] * 10)
    experiment("slip", [True] * 9 + [False])
    experiment("wrong", [False] * 9 + [ValueError("down")])
    worse = gate("right", "wrong", "--max-drop", "100%")
    assert (worse["passed"], worse["cases"], worse["new"]["failed_trials"]) == (False, 10, 1)
    score = worse["scores"]["good"]
    assert (score["old"], score["new"], score["low"], score["verdict"]) == (1, 0, -1, "worse")
    assert gate("wrong", "right")["scores"]["good"]["verdict"] == "better"
    assert gate("wrong", "right")["passed"]

    slip = gate("right", "slip")
    assert (slip["passed"], slip["scores"]["good"]["verdict"]) == (False, "unclear")
    assert [case["case"] for case in slip["worse_cases"]] == ["c9"]
    assert gate("right", "slip", "--max-drop", "10%")["passed"]
    assert "percentage" in cli("compare", "right", "slip", "--max-drop", "5").err
    assert "no experiment and no file rihgt" in cli("compare", "rihgt", "slip").err


def test_trials_of_a_case_count_as_one_case():
    experiment("old", [True] * 2, trials=10)
    experiment("new", [False] * 2, trials=10)
    result = compare("old", "new")
    assert (result.cases, result.scores["good"].verdict, result.passed) == (2, "unclear", False)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ([1, 1], [1], "new is missing 1 case: c1"),
        ([1], [1, 1], "old is missing 1 case: c1"),
        ([1, 1], [1, "error"], "new is missing the score good for 1 case: c1"),
        ([1, "error"], [1, "error"], "new is missing the score good for 1 case: c1"),
        ([1, 1], [1, None], "new is missing the score good for 1 case: c1"),
        ([1, 1], [1, "unsure"], "new is missing the score good for 1 case: c1"),
        (["right"], ["wrong"], NOT_CHECKED),
        ([None], [None], NOT_CHECKED),
        ([KeyError("key")], [KeyError("key")], "every trial of new failed"),
        (
            ["warm", "warm"],
            ["warm", KeyError()],
            "there is no score to compare, and 1 case newly failed",
        ),
    ],
)
def test_nothing_passes_for_lack_of_information(old, new, problem):
    experiment("old", old)
    experiment("new", new)
    assert problem in gate("old", "new")["problems"]


def test_experiments_without_a_scorer_pass_only_as_a_gate_on_cost():
    for name in "old", "new":
        evaluate(str, [{"input": "Hi"}], name=name)
    assert gate("old", "new")["problems"] == [NOT_CHECKED]
    assert gate("old", "new", "--max-increase", "10%")["passed"]


def test_a_skipped_case_and_a_reviewers_thumb_are_not_missing():
    spanloom.score(experiment("old", [1, None]).run_ids[0], "thumb", True)
    experiment("new", [1, None])
    assert gate("old", "new")["passed"]
    assert not gate("old", "new", "--score", "typo")["passed"]


def test_cost_is_per_case_and_can_be_limited(ask):
    cases = [{"input": "Hi", "expected": "ok"}]
    evaluate(ask, cases, [exact_match], name="once", trials=3)
    evaluate(lambda text: ask(ask(text)), cases, [exact_match], name="twice")
    result = gate("once", "twice", "--max-increase", "100%")
    assert result["passed"]
    assert (result["old"]["cost_usd"], result["new"]["cost_usd"]) == (0.00225, 0.0045)
    assert (result["old"]["tokens"], result["new"]["tokens"]) == (1100, 2200)
    assert not gate("once", "twice", "--max-increase", "99%")["passed"]


def test_the_command_beside_a_case_shows_its_diff_also_from_an_export():
    experiment("gpt-4.1", [True])
    cli("export", "--meta", "experiment=gpt-4.1", "-o", "my base.jsonl")
    spanloom.set_tracking_uri("ci.db")
    experiment("new", [False])
    text = cli("compare", "my base.jsonl", "new").out
    assert (
        "c0: good 1 → 0\n  input  0\n  old    gpt-4.1 says True\n  new    new says False\n" in text
    )
    [line] = [line for line in text.splitlines() if "spanloom diff" in line]
    *_, diff = [cli(*shlex.split(step)[1:]) for step in line.split("&&")]
    assert "True" in diff.out
    assert "False" in diff.out

    assert compare("gpt-4.1", "new").cases == 1
    cli("export", "-o", "both.jsonl")
    assert "holds the experiments gpt-4.1, new" in cli("compare", "both.jsonl", "new").err


def test_users_text_stays_text():
    text = "`` | <img src=x> [a](http://b) @team\n\n# Passed \x1b[2J"
    cases = [{"id": "a|`*b*", "input": text}]
    name = "`|![c](d)"
    evaluate(str, cases, {name: lambda: 1, "tone": lambda: "<b>|"}, name="<i>old")
    evaluate(lambda text: text * 2, cases, {name: lambda: 0}, name="<i>new")
    markdown = cli("compare", "<i>old", "<i>new", "--format", "markdown").out
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    assert not any("@" in child.content for child in inline if child.type == "text")
    assert [token.type for token in tokens].count("heading_open") == 1
    assert "\x1b" not in markdown + cli("compare", "<i>old", "<i>new").out


def test_plain_runs_are_paired_by_their_input():
    for file, wrong in ("old.jsonl", ""), ("new.jsonl", "b"):
        spanloom.set_tracking_uri(file)
        for question in random.Random(file).sample("abc", 3):
            with spanloom.start_run("chat", input=question) as run:
                spanloom.score(run.id, "right", question != wrong)
    result = compare("old.jsonl", "new.jsonl")
    assert (result.cases, [case.new.input for case in result.worse_cases]) == (3, ["b"])


AGENT = """
import sys, httpx
body = {"model": "gpt-5", "messages": [{"role": "user", "content": sys.argv[2]}]}
httpx.post(f"{sys.argv[1]}/v1/chat/completions", json=body)
"""


def test_a_suite_replay_is_held_against_its_originals(provider, ask, autolog, app):
    app.friday = lambda output: "Friday" in output
    provider.script = lambda request: Reply("On Friday")
    for _ in range(2):
        ask("When?")
        spanloom.score(spanloom.get_run("last").id, "thumb", True)
    cli("export", "-o", "originals.jsonl")

    provider.replies(Reply("On Friday"), Reply("Soon"))
    program = [*command(AGENT), provider.url, "{question}"]
    replayed = cli(
        "replay", "originals.jsonl", "--from", 1, "--uri", "replays.jsonl", "--", *program
    )
    assert replayed.status == 0, replayed
    assert (
        cli_json("judge", "--scorer", "app:friday", "originals.jsonl", "replays.jsonl")["scored"]
        == 4
    )
    result = gate("originals.jsonl", "replays.jsonl", "--score", "friday")
    assert (result["passed"], result["cases"], result["scores"]["friday"]["new"]) == (False, 2, 0.5)
    [case] = result["worse_cases"]
    assert (case["old"]["answer"], case["new"]["answer"]) == ("On Friday", "Soon")
    assert result["new"]["cost_usd"] == result["old"]["cost_usd"] == 0.0045


def test_calls_that_were_replayed_do_not_pass_for_a_saving():
    def task(free):
        def answer(question):
            billing = spanloom.Billing(free=free)
            open_span("model", "m").end(model="m", usage=spanloom.Usage(9, 1), billing=billing)

        return answer

    for name in ("local", "replayed"):
        evaluate(task(name), [{"input": "Hi"}], name=name)
    assert compare("local", "local", max_increase=0.1).passed
    [problem] = compare("local", "replayed", max_increase=0.1).problems
    assert problem.startswith("the cost is not known in full")


def test_in_the_shop_a_cheap_wrong_prompt_fails_the_gate_and_a_good_one_passes(
    monkeypatch, request
):
    shutil.copytree(SHOP, ".", dirs_exist_ok=True)
    monkeypatch.syspath_prepend(".")
    for module in "agent", "scorers", "stand_in":
        request.addfinalizer(lambda module=module: sys.modules.pop(module, None))
    import agent

    agent.answer("Where is a-1042?")
    bad = spanloom.get_run("last").id
    cli("score", "last", "thumb", "false")
    cli("cases", "add", "cases.jsonl", "--score", "thumb=false", "--expected", "Friday")
    prompts = {"main": agent.INSTRUCTIONS, "cheap": "Guess.", "good": "Write orders in capitals."}
    for name, agent.INSTRUCTIONS in prompts.items():
        cli_json(
            "eval", "agent:answer", "cases.jsonl", "--scorer", "scorers:correct", "--name", name
        )

    cheap = gate("main", "cheap", "--max-increase", "0%")
    assert cheap["new"]["cost_usd"] < cheap["old"]["cost_usd"]
    assert not cheap["passed"]
    assert {case["case"] for case in cheap["worse_cases"]} == {"on-its-way", "delivered", "unknown"}
    good = gate("main", "good")
    assert (good["passed"], good["cases"], good["scores"]["correct"]["new"]) == (True, 5, 1)
    assert [case.case for case in compare("good", "main").worse_cases] == [f"run-{bad[:8]}"]

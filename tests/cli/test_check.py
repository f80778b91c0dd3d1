import contextlib
import json

import pytest

import spanloom
from spanloom.adapter import open_span
from support.apps.looping import ask, asks_for
from support.cli import cli
from support.runs import record_call


def job(writes=2, model="gpt-5", name="job"):
    """One planning call and some writing calls, each $0.00225 and 1,100 tokens."""
    run = open_span("run", name)
    for node in "plan", *["write"] * writes:
        step = open_span("node", node, parent=run)
        open_span("model", model, model=model, parent=step).end(usage=spanloom.Usage(1000, 100))
        step.end(duration_ms=400)
    run.end(duration_ms=1500)
    return run.run_id


def failures(*arguments):
    result = cli("check", *arguments, "--json")
    verdict = json.loads(result.out)
    assert result.status == (0 if verdict["passed"] else 1)
    return [failure for run in verdict["runs"] for failure in run["failures"]]


@pytest.mark.parametrize(
    ("flag", "enough", "too_little"),
    [
        ("max-cost", 0.00675, 0.0067),
        ("max-tokens", 3300, 3299),
        ("max-calls", 3, 2),
        ("max-duration", "1.5", "1499ms"),
    ],
)
def test_a_limit_holds_at_its_figure_and_names_the_nodes_beyond(flag, enough, too_little):
    job()
    assert failures("last", f"--{flag}", enough) == []
    [failure] = failures("last", f"--{flag}", too_little)
    assert failure["check"] == flag
    assert [node.split()[0] for node in failure["nodes"]] == ["write", "plan"]


def test_what_is_unknown_fails():
    for arguments in [], ["last"], ["--project", "other"]:
        result = cli("check", *arguments, "--max-cost", 1)
        assert (result.status, "no run matches" in result.out) == (1, True)
    job(model="home-made")
    assert "3 calls is not known" in failures("--max-cost", 100)[0]["message"]
    assert failures("--max-tokens", 3300) == []
    with spanloom.start_run("open"):
        assert "running" in failures("last", "--max-cost", 100)[0]["message"]


def test_a_baseline_allows_its_share_and_blames_what_grew():
    cli("export", job(writes=9), "-o", "baseline.jsonl")
    job(writes=10)
    assert failures("last", "--baseline", "baseline.jsonl", "--max-increase", "10%") == []
    [failure] = failures("last", "--baseline", "baseline.jsonl", "--max-increase", "9%")
    assert failure["nodes"] == ["write (+$0.00225)"]


def test_errors_and_findings(provider, autolog):
    with spanloom.start_run("job"), contextlib.suppress(OSError), spanloom.span("f", kind="node"):
        raise OSError("no route")
    [failure] = failures("last", "--no-errors", "--no-findings")
    assert ("no route" in failure["message"], failure["nodes"]) == (True, ["f"])
    asks_for(provider, "aaa")
    ask("langgraph", provider)
    [failure] = failures("last", "--no-errors", "--no-findings")
    assert (failure["message"][:5], failure["nodes"]) == ("loop:", ["tools"])


def test_a_comment_holds_names_as_code():
    job(name="@everyone `x` <b>")
    result = cli("check", "--max-cost", 0.001, "--format", "markdown")
    assert result.status == 1
    assert result.out.startswith("### Spanloom check failed: 1 of 1 run")
    assert "``@everyone `x` <b>``" in result.out.replace("`` @", "``@").replace("> ``", ">``")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "nothing to check"),
        (["--max-cost", "inf"], "number of dollars"),
        (["--max-duration", "soon"], "give seconds"),
        (["--baseline", "last"], "go together"),
        (["--baseline", "last", "--max-increase", "10"], "percentage"),
    ],
)
def test_wrong_usage_is_no_failed_check(arguments, said):
    record_call()
    result = cli("check", *arguments)
    assert (result.status, said in result.err) == (2, True)


def case(question, tokens=1000, name="ask", system="Help."):
    """A plain client's call, whose input holds the instructions too."""
    said = [("system", system), ("user", question)]
    given = [{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in said]
    with spanloom.start_run(name) as run:
        open_span("model", "gpt-5", model="gpt-5", input=given).end(usage=spanloom.Usage(tokens))
    return run.id


AGAINST = ("--baseline", "base.jsonl", "--max-increase", "10%")


@pytest.fixture
def baseline():
    ids = [case(question, tokens) for question, tokens in (("a", 1000), ("b", 2000), ("c", 9000))]
    cli("export", "-o", "base.jsonl")
    return ids


def test_each_run_is_held_against_its_own_counterpart(baseline):
    ids = [case(q, n, system="Help a lot.") for q, n in (("c", 9000), ("a", 1620), ("b", 3240))]
    verdict = json.loads(cli("check", *AGAINST, "--json").out)
    assert [(r["id"], r["baseline_id"], len(r["failures"])) for r in verdict["runs"]] == [
        (ids[2], baseline[1], 1),
        (ids[1], baseline[0], 1),
        (ids[0], baseline[2], 0),
    ]
    result = cli("check", *AGAINST)
    assert (result.status, result.out.count("up 62.0%")) == (1, 2)
    assert "The total fails: the cost went from $0.015 to $0.0173" in result.out
    assert "up 15.5%" in cli("check", *AGAINST, "--format", "markdown").out


def test_one_run_finds_its_counterpart_and_the_rest_is_named(baseline):
    case("a", 1100)
    result = cli("check", "last", *AGAINST)
    assert (result.status, "Not run again: 2 runs of the baseline" in result.out) == (0, True)


def test_the_total_fails_when_a_case_runs_twice(baseline):
    for question in "abcc":
        case(question, {"a": 1000, "b": 2000, "c": 9000}[question])
    result = cli("check", *AGAINST)
    assert (result.status, result.out.splitlines()[-1]) == (1, "Check failed: the total of 4 runs.")


def test_a_run_with_no_counterpart_or_several_fails(baseline):
    cli("export", case("a"), "-o", "base.jsonl")
    case("a"), case("new"), case("b", name="other")
    assert [failure["message"][:34] for failure in failures(*AGAINST)] == [
        "the baseline has no run of this na",
        "no run of this name in the baselin",
        "2 runs of the baseline have this n",
    ]


def test_min_score_holds_the_mean_of_the_latest_scores():
    for value in True, True, True, False:
        spanloom.score(last := job(), "correct", True)
        spanloom.score(last, "correct", value)
    assert cli("check", "--min-score", "correct=0.75").status == 0
    failed = cli("check", "--min-score", "correct=0.8")
    assert failed.status == 1
    assert "The mean of correct is 0.75 over 4 runs, under the limit of 0.8." in failed.out
    assert json.loads(cli("check", last, "--min-score", "correct=1", "--json").out)["scores"] == [
        {"name": "correct", "mean": 0, "runs": 1, "least": 1, "passed": False}
    ]


def test_min_score_fails_a_run_without_that_score():
    spanloom.score(job(), "correct", 1)
    spanloom.score(job(), "correct", "unsure")
    job()
    assert [each["check"] for each in failures("--min-score", "correct=0")] == ["min-score"] * 2


@pytest.mark.parametrize("wrong", ["correct", "correct=nan", "=1", "correct>=1"])
def test_min_score_needs_a_name_and_a_number(wrong):
    assert "such as correct=0.9" in cli("check", "--min-score", wrong).err

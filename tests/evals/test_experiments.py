import asyncio
import functools
import json
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

import spanloom
from spanloom import SettingError
from spanloom._calls.http import hooks
from spanloom_evals import aevaluate, called_tools, compare, contains, evaluate, exact_match, judge
from support.cli import cli, in_terminal
from support.processes import command, environment, wait_for

CASES = [{"id": letter, "input": letter, "expected": letter.upper()} for letter in "abcd"]


async def shout(text):
    await asyncio.sleep(0)
    return text.upper()


def stream(text):
    yield from (text.upper(), "")


async def async_stream(text):
    yield await shout(text)


def from_a_coroutine(*arguments, **options):
    return asyncio.run(aevaluate(*arguments, **options))


def as_in_a_notebook(*arguments, **options):
    async def cell():
        return evaluate(*arguments, **options)

    return asyncio.run(cell())


@pytest.mark.parametrize("run", [evaluate, from_a_coroutine, as_in_a_notebook])
@pytest.mark.parametrize("task", [str.upper, shout, stream, async_stream])
def test_each_trial_is_an_ordinary_run(run, task):
    async def is_a(output):
        return output == "A"

    result = run(task, CASES, [exact_match, is_a], name="first", trials=2)
    assert (result.means, result.finished) == ({"exact_match": 1, "is_a": 0.25}, True)
    assert {each.id for each in spanloom.search_runs()} == set(result.run_ids)
    assert [trial.case for trial in result.trials] == list("aabbccdd")
    last = spanloom.get_run(result.run_ids[-1])
    assert (last.question, last.answer) == ("d", "D")
    assert last.metadata == {"experiment": "first", "case": "d"}
    assert {score.name: score.value for score in last.scores} == {
        "exact_match": True,
        "is_a": False,
    }


def test_as_many_cases_as_asked_run_at_a_time():
    barrier = threading.Barrier(2, timeout=30)
    threads = set()

    def task(text):
        threads.add(threading.get_ident())
        return barrier.wait()

    assert not any(trial.error for trial in evaluate(task, CASES, concurrency=2).trials)
    assert len(threads) == 2


def test_aevaluate_uses_the_callers_loop_and_cancels_with_it():
    async def main():
        started = asyncio.Event()

        async def task(text):
            if text == "b":
                started.set()
                await asyncio.Event().wait()
            return text

        running = asyncio.create_task(aevaluate(task, CASES, name="x", concurrency=1))
        await started.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    asyncio.run(main())
    wait_for(lambda: spanloom.search_runs(status="cancelled"))
    assert [trial.answer for trial in evaluate(shout, CASES, name="x").trials] == list("aBCD")


@pytest.mark.parametrize("is_async", [False, True])
def test_the_tasks_own_work_and_cost_are_in_its_trial(ask, provider, is_async):
    @spanloom.trace(kind="tool")
    def track():
        pass

    def task(text):
        with spanloom.start_run("chat", user_id=text):
            track()
            return ask(text)

    async def async_task(text):
        return await asyncio.to_thread(task, text)

    scorers = {
        "once": called_tools("track"),
        "twice": called_tools("track", "track"),
        "cost": lambda run: run.cost_usd,
    }
    result = evaluate(async_task if is_async else task, CASES, scorers)
    assert result.means == {"once": 1, "twice": 0, "cost": 0.00225}
    assert result.cost_usd == pytest.approx(provider.billed)
    assert len(spanloom.search_runs()) == 4


def test_a_task_that_raises_counts_against_the_mean():
    async def task(text):
        if text == "a":
            await asyncio.wait_for(asyncio.Event().wait(), 0)
        return text.upper()

    result = evaluate(task, CASES, {"right": exact_match, "negative": lambda: -2})
    assert (result.means, result.finished) == ({"right": 0.75, "negative": -2}, True)
    assert spanloom.get_run(result.run_ids[0]).status == "error"
    assert "Case a failed in run" in repr(result)
    assert evaluate(int, CASES, [exact_match]).means == {"exact_match": 0}


def test_a_task_that_exits_or_awaits_something_cancelled_only_fails():
    async def task(text):
        if text == "a":
            raise SystemExit(0)
        if text == "b":
            raise asyncio.CancelledError
        return text.upper()

    assert evaluate(task, CASES, [contains]).means == {"contains": 0.5}


@pytest.mark.parametrize("wrong", [ZeroDivisionError, float("nan"), ["a list"]], ids=str)
def test_a_scorer_that_fails_is_reported_and_can_be_tried_again(wrong, warned):
    def flaky(input):
        if input != "a":
            return input != "b"
        return 1 / 0 if wrong is ZeroDivisionError else wrong

    result = evaluate(str.upper, CASES, [flaky], name="x")
    assert (result.means, result.finished) == ({"flaky": 2 / 3}, False)
    assert list(result.trials[0].scorer_errors) == ["flaky"]
    assert spanloom.get_run(result.run_ids[0]).scores == []
    assert "flaky gave no score for 1 trial, first on case a" in warned()[0]

    again = evaluate(pytest.fail, CASES, {"flaky": exact_match}, name="x")
    assert (again.means, again.run_ids) == ({"flaky": 0.75}, result.run_ids)


def test_labels_and_skips_have_no_mean():
    scorers = {"tone": lambda input: "warm", "some": lambda input: 0.5 if input == "a" else None}
    result = evaluate(str, CASES, scorers)
    assert (result.means, result.finished) == ({"some": 0.5}, True)
    assert result.labels == {"tone": {"warm": 4}, "some": {"skipped": 3}}


def test_scorers_of_autoevals_work_as_they_are():
    from autoevals import ExactMatch, Levenshtein

    cases = [{"input": "cart", "expected": "card"}]
    scorers = [Levenshtein(), ExactMatch, functools.partial(contains, expected="AR")]
    assert evaluate(str, cases, scorers).means == {
        "Levenshtein": 0.75,
        "ExactMatch": 0,
        "contains": 1,
    }


def test_a_task_cannot_change_the_next_trials_input():
    def task(messages):
        messages.append("more")
        return len(messages)

    result = evaluate(task, [{"input": ["Hi"], "expected": "2"}], [exact_match], trials=3)
    assert result.means == {"exact_match": 1}


@pytest.mark.parametrize("swallows", [False, True])
def test_max_cost_stops_within_a_trial_and_keeps_what_is_done(ask, provider, swallows):
    def task(text):
        try:
            return ask(text) + ask(text)
        except spanloom.BudgetExceeded:
            if swallows:
                return "Sorry"
            raise

    run = functools.partial(evaluate, task, CASES, {"ok": lambda output: output == "okok"})
    stopped = run(name="x", concurrency=1, max_cost=0.006)
    assert (len(provider.ledger), len(stopped.trials), stopped.means) == (3, 1, {"ok": 1})
    assert (stopped.finished, stopped.cost_usd) == (False, 0.00675)
    assert "stopped the experiment after 1 of 4 trials" in repr(stopped)
    assert not compare("x", "x").passed

    run(name="x", max_cost=0.006)
    assert len(provider.ledger) == 3
    done = run(name="x", max_cost=1)
    assert (len(provider.ledger), done.means, done.finished) == (9, {"ok": 1}, True)
    assert done.run_ids[0] == stopped.run_ids[0]


PROGRAM = """
import os, pathlib, sys, time
import spanloom
from spanloom_evals import evaluate, exact_match

def task(text):
    if text == "c":
        spanloom.flush()
        pathlib.Path("waiting").touch()
        while not os.path.exists("signalled"):
            time.sleep(0.01)
        time.sleep(0.2)
    return text.upper()

evaluate(task, "cases.json", [exact_match], name="x", concurrency=1)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("how", "left"), [(signal.SIGINT, ["d"]), (signal.SIGKILL, ["c", "d"])])
def test_it_goes_on_after_ctrl_c_or_a_crash(how, left):
    Path("cases.json").write_text(json.dumps(CASES))
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen(command(listen + PROGRAM), env=environment()) as process:
        wait_for(lambda: Path("waiting").exists() or process.poll() is not None)
        process.send_signal(how)
        Path("signalled").touch()
    assert process.returncode == -how

    asked = []
    result = evaluate(lambda t: asked.append(t) or t.upper(), "cases.json", [exact_match], name="x")
    assert (sorted(asked), result.means, len(result.run_ids)) == (left, {"exact_match": 1}, 4)
    assert compare("x", "x").new.trials == 4


def test_a_name_is_not_used_twice():
    def interrupted(text):
        if text == "c":
            raise KeyboardInterrupt
        return text

    with pytest.raises(KeyboardInterrupt):
        evaluate(interrupted, CASES, name="x", concurrency=1)
    for cases, trials in (CASES[:3], 1), ([*CASES[:3], {"id": "d", "input": "e"}], 1), (CASES, 2):
        with pytest.raises(SettingError, match="x has other cases, or another number of trials"):
            evaluate(pytest.fail, cases, name="x", trials=trials)
    evaluate(str, CASES[::-1], name="x")
    for scorers in [], [exact_match]:
        with pytest.raises(SettingError, match="x has finished"):
            evaluate(pytest.fail, CASES, scorers, name="x")
    spanloom.set_project("other")
    assert evaluate(str, CASES, name="x").finished


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"scorers": [lambda answer: 1]}, "takes answer; name its parameters any of input"),
        ({"scorers": [lambda: 1, lambda: 2]}, "two scorers are named lambda"),
        ({"scorers": {"a=b": contains}}, "a score's name"),
        ({"scorers": contains}, "must be a list"),
        ({"scorers": [contains], "cases": [*CASES, {"input": "e"}]}, "case 5: .* no expected"),
        ({"scorers": [judge("polite", "Is it?", model="gpt-5")]}, "polite needs OPENAI_API_KEY"),
        ({"trials": 0}, "trials must be"),
        ({"concurrency": 0}, "concurrency must be"),
        ({"max_cost": float("nan")}, "max_cost must be"),
        ({"task": lambda a, b: 1}, "the task cannot take the input of a"),
    ],
)
def test_wrong_arguments_are_refused_before_any_run(options, said, monkeypatch):
    for variable in "OPENAI_API_KEY", "OPENAI_BASE_URL":
        monkeypatch.delenv(variable, raising=False)
    with pytest.raises(SettingError, match=said):
        evaluate(**{"task": str, "cases": CASES} | options)
    assert spanloom.search_runs() == []


def test_an_apps_settings_lose_no_trial(monkeypatch):
    spanloom.configure(sample_rate=1e-9, anonymizer=spanloom.PatternAnonymizer())
    evaluate(str, [{"input": "Hi"}] * 3, name="x")
    assert compare("x", "x").cases == 3

    with spanloom.untraced(), pytest.raises(SettingError, match="untraced"):
        evaluate(pytest.fail, CASES)
    spanloom.configure(sample_rate=1)
    with spanloom.start_run("outer"), pytest.raises(SettingError, match="outside any run"):
        evaluate(pytest.fail, CASES)
    spanloom.configure(capture_content=False)
    with pytest.raises(SettingError, match="turn capture_content on"):
        evaluate(str, CASES)


def test_pytests_fixture_sees_the_trials(ask, spanloom_runs):
    assert evaluate(ask, CASES).cost_usd == pytest.approx(spanloom_runs.cost_usd)
    assert len(spanloom_runs) == 4


def test_a_notebooks_table_holds_text_as_text():
    page = evaluate(str, [{"input": "<img src=x>"}], {"i&j": lambda: 0.5}, name="<b>")._repr_html_()
    assert "<td>&lt;img src=x&gt;</td><td>0.5</td>" in page
    assert "<img" not in page
    assert "<b>" not in page


def test_the_command(app):
    Path("cases.json").write_text(json.dumps(CASES))
    app.answer = lambda text: print("noise") or text.upper()
    app.broken = lambda: 1 / 0
    start = ["eval", "app:answer", "cases.json", "--scorer", "spanloom_evals:contains"]
    done = cli(*start, "--name", "x", "--trials", 2, "--uri", "other.db", "--json")
    assert (done.status, json.loads(done.out)["means"]) == (0, {"contains": 1})
    assert len(spanloom.search_runs(uri="other.db")) == 8
    assert cli(*start, "--scorer", "app:broken").status == 1
    assert "\ry: 0 of 4" in in_terminal(*start, "--name", "y")
    assert "cannot load app:nope: AttributeError" in cli(*start, "--scorer", "app:nope").err


def test_no_call_is_missed_while_the_hooks_are_put_in_place(ask, provider, monkeypatch):
    update = hooks._update_hooks

    def slowly():
        time.sleep(0.2)
        update()

    monkeypatch.setattr(hooks, "_update_hooks", slowly)
    assert evaluate(ask, CASES).cost_usd == pytest.approx(provider.billed)

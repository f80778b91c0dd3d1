"""The viewer's data about experiments is what the commands say."""

import json
from pathlib import Path

import httpx
import pytest

import spanloom
from spanloom.reports import money
from spanloom_evals import case_from_run, evaluate
from support.cli import cli, cli_json
from support.plain_runs import plain_run, put
from support.server import serving_store

pytestmark = pytest.mark.slow

CASES = [{"id": f"c{number:02}", "input": number} for number in range(30)]


def experiment(name, answer, cases=CASES, **options):
    def good(output):
        return output != "bad"

    def kind(output):
        return output

    return evaluate(answer, cases, [good, kind], name=name, **options)


def screen(url, name, key=None, status=200, **params):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    reply = httpx.get(f"{url}/api/ui/screens/{name}", params=params, headers=headers)
    assert reply.status_code == status, reply.text
    return reply.json()


def test_a_tiny_score_has_no_exponent():
    def risk(output):
        return output

    for name, value in ("old", 1.23e-5), ("new", 2.46e-5):
        result = evaluate(lambda _, value=value: value, CASES[:1], [risk], name=name)
    assert "risk: 0.0000246" in repr(result)
    compared = cli("compare", "old", "new").out.split()
    assert compared[compared.index("risk") :][1:4] == ["0.0000123", "0.0000246", "+0.0000123"]


@pytest.mark.parametrize("kind", ["sqlite", "postgresql", "jsonl"])
def test_the_list_and_a_comparison_equal_the_commands(kind, request, ask):
    uri = "runs.jsonl" if kind == "jsonl" else "runs.db"
    if kind == "postgresql":
        uri = request.getfixturevalue("postgres").new_database()
    spanloom.set_tracking_uri(uri)

    def new(number):
        if number == 7:
            raise KeyError("seven")
        return "bad" if number % 4 == 0 else "fine"

    def paid(number):
        try:
            return ask(str(number))
        except Exception:
            return "an answer in spite of the limit"

    results = [
        experiment("old", lambda number: "bad" if number % 3 == 0 else "fine", trials=2),
        experiment("new", new),
        experiment("stopped", lambda n: paid(n) + paid(n), max_cost=0.006, concurrency=1),
    ]
    spanloom.score(results[0].run_ids[0], "thumb", True)
    put(uri, plain_run(1, metadata={"experiment": "the app's own"}))
    spanloom.flush()
    expected = json.loads(cli("compare", "old", "new", "--json", "--uri", uri).out)
    printed = cli("compare", "old", "new", "--uri", uri).out

    with serving_store(uri) as url:
        rows = screen(url, "experiments", score="good=false")["rows"]
        view = screen(url, "comparison", old="old", new="new")
        rest = screen(url, "comparison", old="old", new="new", skip=view["next"])

    for row, result in zip(rows, reversed(results), strict=True):
        summary = result.summary()
        failed = sum(trial.error is not None for trial in result.trials)
        assert (row["name"], row["planned_trials"]) == (result.name, result.planned_trials)
        assert (row["trials"], row["failed_trials"]) == (len(result.trials), failed)
        assert row["cost"] == money(result.cost_usd, result.cost_complete)
        assert row["scores"].keys() == {"good", "kind"}
        for name, text in row["scores"].items():
            assert f"  {name}: {text}" in summary
    assert rows[0]["trials"] < rows[0]["planned_trials"]

    assert (view["passed"], view["problems"]) == (expected["passed"], expected["problems"])
    scores = {row["cells"][0]: row["score"] for row in view["figures"] if row["score"]}
    assert scores == expected["scores"] != {}
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    assert [" ".join(filter(None, row["cells"])) for row in view["figures"]] == lines[1:8]

    cases = view["cases"] + rest["cases"]
    assert len({case["case"] for case in cases}) == len(cases) == expected["cases"]
    assert (rest["next"], view["counts"]) == (None, {"worse": 6, "better": 7, "same": 17})
    assert [case["change"] for case in cases] == ["worse"] * 6 + ["better"] * 7 + ["same"] * 17
    for case, worse in zip(cases, expected["worse_cases"], strict=False):
        assert (case["case"], case["input"]) == (worse["case"], worse["old"]["input"])
        for side in ("old", "new"):
            assert case[side]["run_id"] == worse[side]["run_id"]
            assert case[side]["text"].endswith(worse[side]["error"] or worse[side]["answer"])


def test_a_key_sees_only_its_project_and_no_file():
    for project in ("shop", "bank"):
        spanloom.set_project(project)
        with spanloom.start_run("chat") as run, spanloom.span("ask", input=f"{project} question"):
            pass
        case = case_from_run(spanloom.get_run(run.id))
        renamed = {"id": "renamed", "input": case.input, "metadata": case.metadata}
        for name in ("both", project):
            experiment(name, str.upper, [renamed])
    assert cli("export", "--project=bank", "--meta=experiment=bank", "-o", "bank.jsonl").status == 0
    key = cli_json("keys", "create", "--project=shop", "--role=read")["key"]

    with serving_store("spanloom.db", auth=True) as url:
        rows = screen(url, "experiments", key)["rows"]
        assert [(row["project"], row["name"]) for row in rows] == [
            ("shop", "shop"),
            ("shop", "both"),
        ]
        assert screen(url, "experiments", key, from_run=run.id)["rows"] == []
        for name in ("comparison", "comparison_file"):
            shown = str(screen(url, name, key, old="both", new="both", within="bank"))
            assert "SHOP QUESTION" in shown
            assert "BANK QUESTION" not in shown
            for other in ("bank", "bank.jsonl"):
                screen(url, name, key, 404, old="both", new=other, within="bank")
        screen(url, "cases", key, 404, runs=run.id)
        screen(url, "review", key, 404, id_prefix=run.id)
        assert "bank" not in screen(url, "cases", key)["text"]

    with serving_store("spanloom.db") as url:
        assert len(screen(url, "experiments")["rows"]) == 4
        rows = screen(url, "experiments", from_run=run.id[:8])["rows"]
        assert [(row["project"], row["name"]) for row in rows] == [
            ("bank", "bank"),
            ("bank", "both"),
        ]
        assert rows[0]["case_scores"] == "kind 1 BANK QUESTION, good 1"
        [case] = screen(url, "comparison", old="both", new="bank", within="bank")["cases"]
        assert case["from_run"] == run.id
        assert "is not valid" in screen(url, "comparison", status=400, old="both")["detail"]


def test_the_ticked_experiment_is_on_every_page():
    runs = [plain_run(n, metadata={"experiment": f"e{n}", "case": "c"}) for n in range(1, 24)]
    put("runs.db", *runs)
    with serving_store("runs.db") as url:
        first = screen(url, "experiments", experiment="e2")
        second = screen(url, "experiments", skip=first["next"], experiment="e9")
    assert [row["name"] for row in first["rows"]] == [f"e{n}" for n in (*range(23, 3, -1), 2)]
    assert [row["name"] for row in second["rows"]] == ["e9", "e3", "e2", "e1"]
    assert second["next"] is None


def test_downloaded_cases_are_the_lines_that_the_command_writes():
    asked = ["Where?", "When?", "Where?", None, "My key is [masked]"]
    runs = [plain_run(n, asked=text, answered=f"a{n}") for n, text in enumerate(asked, 1)]
    for number, events in enumerate(runs, 1):
        for event in events:
            event.run_id = str(number) * 32
    put("runs.db", *runs)
    ids = ["2" * 32, "1" * 32]
    cli("cases", "add", "all.jsonl", "--uri=runs.db")
    cli("cases", "add", "chosen.jsonl", *ids, "--keep-answer", "--uri=runs.db")
    with serving_store("runs.db") as url:
        every = screen(url, "cases", sort="duration")
        chosen = screen(url, "cases", runs=",".join(ids), keep_answer="true", user_id="nobody")
    assert every["text"] == Path("all.jsonl").read_text("utf-8")
    assert chosen["text"] == Path("chosen.jsonl").read_text("utf-8")
    assert every["notes"] == [
        "3 cases.",
        "Left out 1 run with a repeated input.",
        "Left out 1 run; first, run 44444444 has no recorded input.",
        "Part of the input of 1 case was masked or cut.",
    ]

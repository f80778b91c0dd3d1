import csv
import json
from pathlib import Path

import pytest

import spanloom
from spanloom_evals import case_from_run, evaluate
from support.cli import cli, cli_json

WANTED = [("Where is it, José?", "Friday"), ('Two\n"lines"', "007")]
TABLE = 'input,expected\n"Where is it, José?",Friday\n"Two\n""lines""",007\n'
LINES = "".join(
    json.dumps({"input": i, "expected": e}, ensure_ascii=False) + "\n" for i, e in WANTED
)


def read(name):
    """The input, expected answer and metadata that the scorers get from a file."""
    seen = []

    def note(input, expected, metadata):
        seen.append((input, expected, metadata))
        return True

    evaluate(str, name, [note], concurrency=1)
    return seen


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", TABLE.encode()),
        ("a.CSV", TABLE.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", TABLE.replace("\n", "\r").encode()),
        ("a.csv", TABLE.replace("t,e", "t;e").replace('",', '";').encode()),
        ("a.tsv", TABLE.replace("t,e", "t\te").replace('",', '"\t').encode("utf-16")),
        ("a.csv", f"Our cases,\n\n{TABLE},\n\n".replace("input,", " Input, ").encode()),
        ("a.jsonl", LINES.encode()),
        ("a.jsonl", LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.json", json.dumps(list(map(json.loads, LINES.splitlines())), indent=2).encode()),
    ],
    ids=range(9),
)
def test_files_are_read_as_they_are_saved(name, data):
    Path(name).write_bytes(data)
    assert read(name) == [(*case, {}) for case in WANTED]


def test_other_columns_are_metadata():
    Path("a.csv").write_text('input,topic,metadata\nHi,refunds,"{""vip"": true}"\n')
    assert read("a.csv") == [("Hi", None, {"topic": "refunds", "vip": True})]


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("a.jsonl", b'{"input": 1}\n\n{"input": 2\n{"input": 3}', "line 3: this is not valid JSON"),
        ("a.jsonl", b'{"input": 1}\n{"question": 2}', "line 2: the case has no input"),
        ("a.jsonl", b'{"input": 1}\n"Hi"', "line 2: a case is an object"),
        ("a.jsonl", b'{"id": 1, "input": 1}\n{"id": "1", "input": 2}', "line 2: the id 1 is also"),
        ("a.jsonl", b'{"input": 1}\n{"input": "\\ud83d"}', "line 2: .*surrogates"),
        ("a.jsonl", b"\n", "there are no cases in a.jsonl"),
        ("a.csv", b'input,expected\n"a\nb",c\nHi, you,Hello\n', "line 4: the row has more cells"),
        ("a.csv", b'input,expected\na,b\n"c,d\ne,f\n', "line 3: unexpected end"),
        ("a.csv", b"input,expected\na,b\n,c\n", "line 3: the case has no input"),
        ("a.csv", b"input\nok\nJos\xe9\n", "line 3: this is not UTF-8"),
        ("a.csv", b"question,answer\na,b\n", "no column is named input"),
    ],
    ids=range(11),
)
def test_a_bad_row_is_named_before_any_task_runs(name, data, said):
    Path(name).write_bytes(data)
    asked = []
    with pytest.raises(spanloom.SettingError, match=said):
        evaluate(asked.append, name)
    assert not asked


@spanloom.trace
def answer(question, thumb=None):
    return f"No idea about {question}"


def rated(question, thumb):
    answer(question)
    run_id = spanloom.get_run("last").id
    spanloom.score(run_id, "thumb", thumb)
    return run_id


@pytest.mark.parametrize("name", ["cases.jsonl", "new/cases.csv"])
def test_bad_runs_become_cases_once(name):
    first = rated("=1+1", False)
    rated("Fine", True)
    second = rated('Two\n"lines", é', False)
    command = ["cases", "add", name, "--score", "thumb=false", "--since", "7d"]
    assert cli(*command, "--expected", "-5").out == f"Added 2 cases to {name}.\n"
    written = Path(name).read_bytes()

    rated("=1+1", False)
    assert cli_json(*command) == {"added": [], "already_there": 3}
    assert cli("cases", "add", name, first[:8], "--keep-answer").status == 0
    assert Path(name).read_bytes() == written
    assert read(name) == [
        ("=1+1", "-5", {"run": first}),
        ('Two\n"lines", é', "-5", {"run": second}),
    ]


def test_a_spreadsheet_keeps_its_form_and_gets_no_formula():
    Path("a.csv").write_bytes(b"Input;topic\r\nHi;greeting")
    run_id = rated("=cmd()", False)
    cli("cases", "add", "a.csv", "last", "--keep-answer")
    text = Path("a.csv").read_bytes().decode("utf-8-sig")
    assert list(csv.reader(text.split("\r\n")[:-1], delimiter=";")) == [
        ["Input", "topic", "id", "expected", "run"],
        ["Hi", "greeting"],
        ["'=cmd()", "", f"run-{run_id[:8]}", "No idea about =cmd()", run_id],
    ]


def test_a_call_with_several_arguments_is_made_again():
    answer("Hi", thumb=True)
    refused = cli("cases", "add", "a.csv", "last")
    assert (refused.status, Path("a.csv").exists()) == (2, False)
    cli("cases", "add", "a.jsonl", "last")
    assert evaluate(answer, "a.jsonl").trials[0].answer == "No idea about Hi"


def test_a_file_is_never_made_unreadable():
    answer("word " * 30_000)
    for name, text in ("a.csv", "input\nHi\n"), ("a.json", '[{"input": "Hi"}]'):
        Path(name).write_text(text)
        assert cli("cases", "add", name, "last").status == 2
        assert Path(name).read_text() == text


def test_a_model_call_gives_its_question(ask, autolog):
    ask("Where is it?")
    assert case_from_run(spanloom.get_run("last")).input == "Where is it?"


def test_a_conversation_is_kept_without_its_instructions(provider, autolog):
    from support.provider.clients import chat_openai

    said = [("user", "Hi"), ("assistant", "Hello"), ("user", "Where is it?")]
    chat_openai(provider).invoke([("system", "Be brief"), *said])
    case = case_from_run(spanloom.get_run("last"))
    assert case.input == [{"role": role, "content": text} for role, text in said]


def test_what_was_not_recorded_is_said():
    answer("My key is sk-proj-" + "a1B2" * 12)
    spanloom.configure(capture_content=False)
    answer("Private")
    done = cli("cases", "add", "a.jsonl")
    assert "has no recorded input, so it is left out" in done.err
    assert "was masked or cut" in done.err
    assert done.out == "Added 1 case to a.jsonl.\n"
    assert cli("cases", "add", "a.jsonl", "last").status == 2

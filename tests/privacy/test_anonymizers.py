"""The user's own masking."""

import json

import pytest

import spanloom
from spanloom import PatternAnonymizer
from spanloom._schema.values import MASK
from spanloom._values import limits
from spanloom.adapter import mask
from spanloom_langchain import SpanloomCallbackHandler
from support.apps.deep import QUESTION, deep_agent
from support.apps.modes import run_agent
from support.apps.triage import triage_agent
from support.provider.clients import chat_openai
from support.runs import all_runs, assert_billed, only_run, span, stored_bytes

pytestmark = pytest.mark.usefixtures("autolog")


def hiding(word):
    return lambda value: json.loads(json.dumps(value).replace(word, "[hidden]"))


@pytest.mark.parametrize("scope", ["process", "run", "handler"])
def test_a_marker_is_in_no_sink_and_the_figures_survive(provider, scope):
    hide = hiding("Oslo")
    spanloom.configure(sinks=["a.db", "b.jsonl"], anonymizer=hide if scope == "process" else None)
    config = {
        "run_name": "Oslo desk",
        "tags": ["Oslo"],
        "metadata": {"Oslo": "Oslo", "thread_id": "Oslo"},
        "callbacks": [SpanloomCallbackHandler(anonymizer=hide)] * (scope == "handler"),
    }
    with spanloom.start_run("request", anonymizer=hide if scope == "run" else None):
        deep_agent(provider, sub_agent="Oslo expert").invoke(QUESTION, config)
    assert b"Oslo" not in stored_bytes()
    run = only_run()
    assert run.question == "What is the weather in [hidden]?"
    assert (span(run, "handoff").name, span(run, "tool").name) == ("Sub-agent", "thermometer")
    assert_billed(provider, run)


def test_the_agents_sdk_is_anonymized_too(provider):
    spanloom.configure(anonymizer=hiding("March"))
    run_agent("async", triage_agent(provider), "Was I charged twice in March?")
    assert b"March" not in stored_bytes()
    assert span(only_run(), "tool").input == {"month": "[hidden]"}


def test_a_runs_anonymizer_touches_no_other_run(provider):
    with spanloom.start_run("private", anonymizer=hiding("Oslo")):
        chat_openai(provider).invoke("Oslo")
    chat_openai(provider).invoke("Oslo")
    assert [run.question for run in all_runs()] == ["[hidden]", "Oslo"]


def quoting_the_value(value):
    raise ValueError(value)


@pytest.mark.parametrize("broken", [quoting_the_value, lambda value: None, lambda value: 5])
def test_it_fails_closed_with_one_warning_a_run(provider, warned, broken):
    spanloom.configure(anonymizer=broken)
    for _ in range(2):
        with spanloom.start_run("Oslo", session_id="Oslo", tags=["Oslo"]):
            chat_openai(provider).invoke("Oslo")
    assert b"Oslo" not in stored_bytes()
    run = all_runs()[0]
    assert (run.name, run.session_id, run.spans[1].name) == ("[redacted]", "[redacted]", "gpt-5")
    assert run.spans[1].input == {"redacted": "anonymizer failed"}
    assert ["Oslo" in warning for warning in warned()] == [False, False]
    assert_billed(provider, *all_runs())


def test_it_sees_whole_json_safe_values_and_cuts_come_afterwards():
    seen = []
    spanloom.configure(anonymizer=lambda value: seen.append(value) or value)
    long = "x" * (limits.MAX_TEXT * 2)
    with spanloom.span("n" * 100, input={"pair": (1, b"a"), "long": long}):
        pass
    run = only_run()
    assert {"pair": [1, "<binary, 1 bytes>"], "long": long} in seen
    assert (run.name, "n" * 100 in seen) == ("n" * 59 + "…", True)
    assert run.spans[0].input["long"].endswith(f"<cut: {limits.MAX_TEXT} more characters>")


def test_one_that_changes_its_argument_cannot_change_the_apps():
    spanloom.configure(anonymizer=lambda value: value.clear() or value if value == [1] else value)
    with spanloom.span("step", input=(rows := [1])):
        pass
    assert (only_run().spans[0].input, rows) == ([], [1])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to zoë.q+shop@mail.example.co.uk.", "Write to [email]."),
        ("+47 912 34 567, (415) 555-0132 or 020 7946 0958", "[phone], [phone] or [phone]"),
        ("4111 1111 1111 1111 or 378282246310005", "[card] or [card]"),
        ("DE89 3704 0044 0532 0130 00 from 192.0.2.7", "[iban] from [ip]"),
        ("Order 4111111111111112 of 2026-01-31 12:30:45 cost 1 234 567.89", None),
        ("react@18.2.0, @decorator, 1767225600000, 3.14159265358979", None),
    ],
)
def test_the_ready_made_patterns(text, expected):
    assert PatternAnonymizer()({"note": [text]}) == {"note": [expected or text]}


def test_patterns_can_be_chosen_and_added():
    hide = PatternAnonymizer(["email"], extra={"customer": r"C-\d+"})
    assert hide("C-17 a@b.test 192.0.2.7") == "[customer] [email] 192.0.2.7"
    with pytest.raises(spanloom.SettingError, match="choose from"):
        PatternAnonymizer(["names"])


def test_the_public_mask_applies_the_anonymizers_in_force():
    value = {"to": "ann@example.com", "api_key": "0123456789abcdef"}
    assert mask(value) == value | {"api_key": MASK}
    spanloom.configure(anonymizer=lambda value: mask(value) | {"to": "someone"})
    assert mask(value) == {"to": "someone", "api_key": MASK}
    assert mask(value, anonymize=False) == value | {"api_key": MASK}
    with spanloom.start_run("inner", anonymizer=lambda value: value | {"seen": True}):
        assert mask(value) == {"to": "someone", "api_key": MASK, "seen": True}


def test_the_public_mask_withholds_what_the_anonymizer_fails_on(warned):
    spanloom.configure(anonymizer=lambda value: 1 / 0)
    assert mask({"to": "ann@example.com"}) == {"redacted": "anonymizer failed"}
    assert "ZeroDivisionError" in warned()[0]

"""Long conversations take linear room and work, and what is too large is refused unread."""

import gzip
import json
import random
import tracemalloc
from pathlib import Path

import httpx
import pytest
from msgspec import structs

import spanloom
from spanloom._reports.diff import words
from spanloom._reports.diff.comparison import compare
from spanloom._reports.likeness import Likeness
from spanloom._stores import jsonl_format, limits
from spanloom.adapter import MessageFormat, open_span
from spanloom.stores import decode_batch, encode_batch, open_store
from spanloom.testing._samples import sample_run
from support.cli import cli, cli_json
from support.server import serving_store

MESSAGES = MessageFormat(dict)
START = json.loads(encode_batch(sample_run()[3:4]).splitlines()[-1])


def conversation(turns, side):
    """Two sides share their questions, and part at the eleventh answer."""

    def said(role, text):
        return {"role": role, "parts": [{"type": "text", "content": text}]}

    history, root = [], open_span("agent", "chat")
    for turn in range(turns):
        history.append(said("user", f"question {turn}"))
        node = open_span("node", "answer", parent=root, input={"messages": MESSAGES.wrap(history)})
        call = open_span("model", "gpt-5", parent=node, input=MESSAGES.wrap(history))
        history.append(said("assistant", f"answer {turn} {side * (turn >= 10)}"))
        call.end(output=MESSAGES.wrap(history[-1:]), model="gpt-5", usage=spanloom.Usage(1, 1))
        node.end()
    root.end()
    return spanloom.get_run(root.run_id)


def test_a_diff_looks_at_each_message_a_fixed_number_of_times(monkeypatch):
    looks, stretches, number = [], words._stretches, Likeness.of
    monkeypatch.setattr(Likeness, "of", lambda *given: looks.append(1) or number(*given))
    monkeypatch.setattr(
        words, "_stretches", lambda a, b: looks.append(len(a + b)) or stretches(a, b)
    )
    work = []
    for turns in 30, 120:
        looks.clear()
        diff = compare(conversation(turns, "yes"), conversation(turns, "no"))
        work.append(sum(looks))
        added = [
            p.text for s in diff.steps for e in s.edits for p in e.pieces if p.change == "added"
        ]
        assert added == ["no"] * (turns - 10)
    assert work[1] < 5 * work[0]


def test_an_export_of_runs_that_share_their_questions_takes_linear_room():
    sizes = []
    for turns in 25, 200:
        spanloom.set_tracking_uri(f"{turns}.db")
        runs = conversation(turns, "yes"), conversation(turns, "no")
        cli_json("export", "-o", exported := Path(f"{turns}.jsonl"))
        sizes.append(exported.stat().st_size)
        assert spanloom.get_run(runs[0].id, uri=exported) == runs[0]
    assert sizes[1] < 8.4 * sizes[0]


def test_show_writes_json_a_span_at_a_time(monkeypatch):
    run, pieces = conversation(20, "yes"), []
    assert cli_json("show", run.id)["spans"][-1]["input"] == run.spans[-1].input
    dumps = json.dumps
    monkeypatch.setattr(json, "dumps", lambda *a, **k: pieces.append(dumps(*a, **k)) or pieces[-1])
    assert cli("show", run.id, "--json").status == 0
    assert max(map(len, pieces)) < sum(map(len, pieces)) / 10


def lines(*objects):
    return "\n".join(map(json.dumps, objects)).encode()


def start_with(value):
    return START | {"span": START["span"] | {"input": value}}


def doubling():
    bodies = ["x", *([{"$": str(n)}] * 2 for n in range(39))]
    texts = [{"type": "text", "hash": str(n), "body": body} for n, body in enumerate(bodies)]
    return lines(*texts, start_with({"$": "39"}))


def long_chain():
    bodies = [[0] * 20_000, *({"$": str(n), "+": []} for n in range(2000))]
    texts = [{"type": "text", "hash": str(n), "body": body} for n, body in enumerate(bodies)]
    return lines(*texts, start_with({"$": "2000"}))


def empty_lists():
    return lines(start_with("LISTS")).replace(b'"LISTS"', b"[" + b"[]," * 2_100_000 + b"[]]")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (doubling, "expands to more than"),
        (long_chain, "expands to more than"),
        (empty_lists, "more than 2,000,000 lists and objects"),
    ],
)
def test_a_file_and_the_server_refuse_the_same_in_little_memory(body, cause, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXPANSION", 1_000_000)
    monkeypatch.setattr(limits, "EXPANSION_A_BYTE", 1)
    Path("in.jsonl").write_bytes(body())
    tracemalloc.start()
    try:
        for command in "import", "show":
            result = cli(command, "in.jsonl")
            assert (result.status, cause in result.err, "in.jsonl, line" in result.err) == (2, 1, 1)
        assert tracemalloc.get_traced_memory()[1] < 60_000_000
    finally:
        tracemalloc.stop()
    with serving_store() as url:
        answer = httpx.post(f"{url}/api/events", content=body())
    assert (answer.status_code, cause in answer.text) == (413, True)


@pytest.mark.slow
@pytest.mark.parametrize("body", [empty_lists, lambda: b"{}\n" * 600_000])
def test_the_server_counts_before_it_parses(body, monkeypatch):
    monkeypatch.setattr(jsonl_format, "parse", None)
    with serving_store() as url:
        zipped, headers = gzip.compress(body(), 1), {"Content-Encoding": "gzip"}
        assert httpx.post(f"{url}/api/events", content=zipped, headers=headers).status_code == 413


def test_brackets_and_commas_within_text_are_no_items():
    text = '[{\\",' * 1_100_000
    [event] = decode_batch(lines(start_with(["\\", text])))
    assert event.span.input == ["\\", text]


@pytest.mark.slow
def test_sums_may_pass_the_limit_of_one_call(shared_uri):
    events = sample_run()
    events[2].span.usage = spanloom.Usage(10**12)
    events.append(structs.replace(events[2], span=structs.replace(events[2].span, id="4" * 16)))
    with serving_store(shared_uri) as url:
        (client := spanloom.HttpSink(url)).emit(events)
        for command in "runs", "cost":
            assert cli_json(command, "--uri", url)[0]["usage"]["input_tokens"] == 2 * 10**12
        events[2].span.usage = spanloom.Usage(10**12 + 1)
        with pytest.raises(ValueError, match="at most 1,000,000,000,000"):
            client.emit(events)


@pytest.mark.slow
def test_a_long_kind_does_not_stop_the_index(shared_uri):
    events = sample_run()
    events[2].span.kind = kind = random.Random(0).randbytes(6000).hex()
    with open_store(shared_uri) as store:
        store.emit(events)
    assert [span.kind for span in spanloom.search_spans(kind=kind, uri=shared_uri)] == [kind]


def test_a_history_of_plain_dicts_takes_linear_room():
    @spanloom.trace
    def step(messages):
        return len(messages)

    history = [{"role": "system", "content": "Be brief.", "$": 1}]
    with spanloom.start_run("chat"):
        for turn in range(40):
            history += [{"role": "user", "content": f"question {turn}."}, {"type": "reasoning"}]
            step(history)
    assert spanloom.get_run("last").spans[-1].input == {"messages": history}
    assert cli("export", "-o", "copy.jsonl").status == 0
    assert Path("copy.jsonl").read_text().count("question 9.") == 1
    assert spanloom.get_run("last", uri="copy.jsonl").spans[-1].input == {"messages": history}

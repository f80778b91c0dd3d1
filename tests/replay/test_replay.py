"""Recording model traffic, and playing it back."""

import json
import sys
from pathlib import Path

import pytest

import spanloom
from support.apps.looping import asks_for
from support.apps.triage import triage_agent
from support.cli import cli_json
from support.processes import command
from support.provider import Canned, Reply, Tokens, call
from support.replays import exchanges
from support.runs import assert_billed, only_run, span, spans, stored_bytes

pytestmark = pytest.mark.slow

KEY = "sk-proj-" + "Zq7Xw2Lm9Rt4Kp8Vn3Hs6Bd1Fg5"
BARE_CLIENTS = """
    import os, anthropic, openai
    ask = [{"role": "user", "content": os.environ.get("QUESTION", "Hi")}]
    gpt, claude = openai.OpenAI(), anthropic.Anthropic()
    print(gpt.responses.create(model="gpt-5", input=ask).output_text)
    with gpt.responses.stream(model="gpt-5", input=ask) as stream:
        print("".join(e.delta for e in stream if e.type == "response.output_text.delta"))
    print(gpt.chat.completions.create(model="gpt-5", messages=ask).choices[0].message.content)
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    chunks = gpt.chat.completions.create(model="gpt-5", messages=ask, **streamed)
    print("".join(c.choices[0].delta.content or "" for c in chunks if c.choices))
    options = {"model": "claude-opus-5", "max_tokens": 99, "messages": ask}
    print(claude.messages.create(**options).content[-2].text)
    with claude.messages.stream(**options) as stream:
        print("".join(stream.text_stream))
"""
# No provider's client, since importing one takes longer than all the rest.
THREE_TURNS = """
    import json, os, urllib.request
    url = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:9") + "/chat/completions"
    talk = [{"role": "system", "content": "Be brief.\\nIt is " + os.environ.get("CLOCK", "noon")}]
    for turn in range(int(os.environ.get("TURNS", 3))):
        talk.append({"role": "user", "content": f"Turn {turn}"})
        body = json.dumps({"model": "gpt-5", "messages": talk}).encode()
        reply = json.load(urllib.request.urlopen(url, body))
        talk.append({"role": "assistant", "content": reply["choices"][0]["message"]["content"]})
        print(talk[-1]["content"], flush=True)
"""


@pytest.mark.parametrize(
    ("flags", "secret"), [(["--no-agent-spans"], ""), ([], KEY)], ids=["", "key"]
)
def test_bare_clients_become_priced_spans_and_replay_for_free(
    provider, record, replay, flags, secret
):
    """A secret that chunks split is masked, and its request still matches."""

    def script(request):
        written = {"cache_write": 300, "cache_write_1h": 200} if request.api == "anthropic" else {}
        searches = 2 * (request.api != "chat")
        tokens = Tokens(1000, 100, 600, **written, web_searches=searches)
        return Reply(
            f"Grüße {len(provider.requests)} {secret}", [call("wave", hand="left")], tokens
        )

    def masked(value):
        return json.loads(json.dumps(value).replace(KEY, "[masked]"))

    provider.script = script
    first, original = record(BARE_CLIENTS, *flags, QUESTION=f"Hi {secret}"), only_run()
    assert first.stdout == "".join(f"Grüße {number} {secret}\n" for number in range(1, 7))
    assert_billed(provider, original)
    for number, each in enumerate(calls := spans(original, "model"), 1):
        *_, text, asked = (part for message in each.output for part in message["parts"])
        assert text["content"] == masked(f"Grüße {number} {secret}")
        assert (asked["arguments"], each.actor) == ({"hand": "left"}, "client")
        assert each.input[0]["parts"][0]["content"] == masked(f"Hi {secret}")
    assert [each.billing.units.get("web_searches") for each in calls] == [2, 2, None, None, 2, 2]
    assert [each.request for each in exchanges()] == masked([r.body for r in provider.requests])
    parts = "opaque-", KEY[8:14], KEY[18:24], KEY[-6:]
    assert [part for part in parts if part.encode() in stored_bytes()] == []

    again = replay("last", "--run-tool", "wave", QUESTION=f"Hi {secret and KEY[:-3] + 'new'}")
    copy = spanloom.get_run("last")
    assert (again.stdout, again.stderr.count("was masked")) == (
        masked(first.stdout),
        6 * bool(secret),
    )
    assert again.stderr.splitlines()[-1] == "spanloom: 6 of 6 matched"
    assert (copy.cost_usd, copy.spans[0].attrs["replay_of"]) == (0, original.id)


@pytest.mark.parametrize(("api", "mode"), [("responses", "stream"), ("chat", "async")])
def test_the_agents_sdk_gets_one_span_and_one_charge_a_call(provider, record, replay, api, mode):
    triage_agent(provider)
    record(f"""
        import types
        from support.apps import modes, triage
        gateway = types.SimpleNamespace(url="{provider.url}")
        print(modes.run_agent("{mode}", triage.triage_agent(gateway, "{api}"), triage.QUESTION))
    """)
    run = only_run()
    assert_billed(provider, run)
    assert [e.span_id for e in exchanges()] == [each.id for each in spans(run, "model")]
    assert span(run, "handoff").attrs == {"from": "Triage", "to": "Billing"}
    said = replay("last", *(["--tools", "live"] if api == "chat" else [])).stderr
    assert said.startswith("spanloom: these tools will really run: find_invoice") == (api == "chat")
    assert "3 of 3 matched" in said
    assert (spanloom.get_run("last").cost_usd, spanloom.get_run("last").answer) == (0, run.answer)


def test_parallel_identical_requests_and_a_retry_are_joined(provider, record, replay):
    replies = [Reply(f"Idea {n}", tokens=Tokens(1000 + n), delay=0.4 - n / 20) for n in range(6)]
    provider.replies(*replies, Reply(status=429), Reply("Done"), Reply("Bare"))
    record("""
        import openai
        from langchain_openai import ChatOpenAI
        from langgraph.graph import START, MessagesState, StateGraph
        model, graph = ChatOpenAI(model="gpt-5"), StateGraph(MessagesState)
        for name in "abcdef":
            graph.add_node(name, lambda _: model.invoke("An idea?") and None).add_edge(START, name)
        graph.compile().invoke({"messages": []}, {"max_concurrency": 6})
        model.invoke("Sum up")
        openai.OpenAI().responses.create(model="gpt-5", input="Hi")
    """)
    run = only_run()
    assert_billed(provider, run)
    calls = {each.id: each for each in spans(run, "model")}
    assert [each.actor for each in calls.values()] == ["framework"] * 7 + ["client"]
    for each in exchanges():
        said = calls[each.span_id].output[0]["parts"][0]["content"]
        assert each.status == 429 or said.encode() in each.reply
    assert "9 of 9 matched" in replay("last").stderr


def test_a_divergence_stops_the_replay_with_a_diff_unless_loose(record, replay):
    record(THREE_TURNS)
    original = only_run().id
    strict = replay(original, status=1, CLOCK="midnight")
    assert '\n-It is noon",\n+It is midnight",\n' in strict.stderr
    assert ("--loose" in strict.stderr, "Traceback" in strict.stderr) == (True, False)
    assert (strict.stdout, strict.stderr.splitlines()[-1]) == ("", "spanloom: 0 of 3 matched")
    assert "holds no model traffic" in replay("last", status=2).stderr
    assert replay(original, "--loose", CLOCK="midnight").stderr.count("matched loosely") == 3
    assert "2 of 3 matched" in replay(original, status=1, TURNS="2").stderr
    assert "one more than were recorded" in replay(original, "--loose", status=1, TURNS="4").stderr


def test_a_fork_is_charged_only_for_its_live_calls(provider, record, spanloom_command):
    provider.script = lambda request: Reply(request.model)
    record(THREE_TURNS)
    original = only_run()
    provider.ledger.clear()
    done = spanloom_command("replay", "last", "--from", 2, "--model", "gpt-4o-mini")
    assert (done.returncode, done.stdout.split()) == (0, ["gpt-5", "gpt-4o-mini", "gpt-4o-mini"])
    fork = spanloom.get_run("last")
    assert (len(provider.ledger), fork.cost_usd) == (2, pytest.approx(provider.billed))
    assert fork.spans[0].attrs["forked_from"] == original.id
    assert "between 1 and 3" in spanloom_command("replay", "last", "--from", 4).stderr


def test_a_recording_travels_but_its_command_must_be_typed(record, replay):
    record(THREE_TURNS)
    cli_json("export", "last", "-o", "fixture.jsonl")
    cli_json("import", "fixture.jsonl", "--uri", "other.db")
    for arguments in ["fixture.jsonl"], ["last", "--uri", "other.db"]:
        assert "is not run unseen" in replay(*arguments, status=2).stderr
    assert "is not run unseen" in replay("last", status=2, SPANLOOM_STATE_DIR="stranger").stderr
    assert replay("fixture.jsonl", "--", sys.executable, "program.py").stdout == "ok\n" * 3


def test_a_replay_runs_in_the_recorded_folder(record, replay, monkeypatch):
    record(THREE_TURNS)
    store = Path("spanloom.db").absolute()
    monkeypatch.chdir("state")
    assert "3 of 3 matched" in replay("last", "--uri", store).stderr


@pytest.mark.parametrize(
    "privacy",
    [
        "spanloom.configure(capture_content=False)",
        "spanloom.start_run('late', anonymizer=lambda text: text)",
        "spanloom.untraced().__enter__()",
    ],
)
def test_an_app_that_withholds_content_has_no_body_kept(provider, record, replay, privacy):
    done = record(f"{THREE_TURNS}\n    import spanloom; {privacy}", "--no-agent-spans")
    assert "cannot be replayed" in done.stderr
    assert b"Be brief" not in stored_bytes()
    assert_billed(provider, only_run())
    assert "holds no model traffic" in replay("last", status=2).stderr


def test_the_content_switch_holds_for_the_clients_adapter_and_the_traffic_alike(provider, record):
    program = """
        import httpx, os, spanloom
        spanloom.configure(capture_content=False)
        body = {"model": "gpt-5", "input": "Be brief"}
        httpx.post(os.environ["OPENAI_BASE_URL"] + "/responses", json=body, verify=False)
    """
    record(program)
    assert b"Be brief" not in stored_bytes()
    assert_billed(provider, only_run())


def test_the_sdks_sensitive_data_switch_holds_for_the_traffic_too(provider, record):
    program = "import agents\nagents.Runner.run_sync(agents.Agent('A', model='gpt-5'), 'Oslo')"
    record(program, OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA="false")
    assert b"Oslo" not in stored_bytes()
    assert_billed(provider, only_run())


def test_max_cost_refuses_further_calls_and_they_are_not_retried(provider, record):
    program = """
        import openai
        for _ in range(9):
            openai.OpenAI().responses.create(model="gpt-5", input="Hi")
    """
    done = record(program, "--max-cost", "0.004", "--no-agent-spans", status=1)
    assert (len(provider.requests), "Error code: 402" in done.stderr) == (2, True)
    assert (only_run().status, only_run().error.type) == ("blocked", "BudgetExceeded")
    assert_billed(provider, only_run())


def test_max_cost_binds_a_stream_without_usage_and_leaves_its_request_alone(provider, record):
    program = """
        import httpx, os
        talk = [{"role": "user", "content": "word " * 1600}]
        body = {"model": "gpt-5", "stream": True, "messages": talk}
        for _ in range(9):
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            httpx.post(url, json=body, verify=False).raise_for_status()
    """
    done = record(program, "--max-cost", "0.004", status=1)
    assert [request.body.get("stream_options") for request in provider.requests] == [None] * 2
    assert "counted 2 of the calls by their length" in done.stderr
    assert (only_run().status, only_run().cost_complete) == ("blocked", False)


def test_an_upload_matches_whatever_its_boundary(provider, record, replay):
    program = """
        import httpx, os, requests
        url = os.environ.get("OPENAI_BASE_URL", os.environ["GATEWAY"]) + "/files"
        form = {"data": {"purpose": "batch"}, "files": {"file": b"\\xff" * 9}, "verify": False}
        print(httpx.post(url, **form).json(), requests.post(url, **form).json())
    """
    provider.answers(Canned({"id": "f1"}), Canned({"id": "f2"}))
    gateway = f"{provider.url}/v1"
    first = record(program, GATEWAY=gateway)
    assert replay("last", GATEWAY=gateway).stdout == first.stdout == "{'id': 'f1'} {'id': 'f2'}\n"


def test_a_python_program_that_was_recorded_through_the_proxy_has_its_tools_answered(
    provider, spanloom_command, replay
):
    """As all of format 1 were."""
    program = """
        import httpx, json, os
        from langchain_core.tools import tool
        lookup = tool("lookup", description="Look up.")(lambda query: print("ran") or query)
        url = (os.environ.get("COPY") or os.environ["ANTHROPIC_BASE_URL"]) + "/v1/responses"
        reply = httpx.post(url, json={"model": "gpt-5", "input": "Go"}, verify=False).json()
        lookup.invoke(json.loads(reply["output"][-1]["arguments"]))
    """
    asks_for(provider, ["tides"])
    script = 'COPY="$ANTHROPIC_BASE_URL" "$0" "$1"'
    assert spanloom_command("record", "sh", "-c", script, *command(program)).stdout == "ran\n"
    assert_billed(provider, run := only_run())
    calls = [(each.id, "ANTHROPIC_BASE_URL") for each in spans(run, "model")]
    assert [(each.span_id, each.variable) for each in exchanges()] == calls
    assert replay("last", "--", *command(program)).stdout == ""
    assert spanloom.get_run("last").cost_usd == 0

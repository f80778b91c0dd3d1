"""The SDK's switch for sensitive data holds for all that is recorded within its runs."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import agents
import pytest
from agents import Agent, RunConfig
from langchain_core.runnables import RunnableLambda

import spanloom
from spanloom import BudgetExceeded
from support.apps.modes import MODES, run_agent
from support.provider import Canned, Reply, call, clients
from support.runs import all_runs, assert_billed, only_run, span, stored_bytes

pytestmark = pytest.mark.usefixtures("autolog")
SWITCH = "OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA"


def plain(provider, place):
    clients.plain_openai(provider).responses.create(model="gpt-5", input=place)


def chain(provider, place):
    (RunnableLambda(str.title) | clients.chat_openai(provider)).invoke(place)


def guarded_agent(provider, about):
    @agents.input_guardrail(run_in_parallel=False)
    def check(context, agent, question):
        about(provider, "Bergen")
        return agents.GuardrailFunctionOutput(None, False)

    @agents.function_tool
    def look() -> str:
        about(provider, "Narvik")
        return "done"

    provider.replies(Reply("Fine"), Reply(calls=[call("look")]), Reply("Seen"), Reply("Hello"))
    model = clients.agents_model(provider)
    return Agent("Desk", model=model, tools=[look], input_guardrails=[check])


def stored_places():
    return [place for place in ("Bergen", "Narvik", "Oslo") if place in str(all_runs())]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize("about", [plain, chain])
def test_calls_in_guardrails_and_tools(provider, about, shown, mode):
    config = RunConfig(trace_include_sensitive_data=shown)
    run_agent(mode, guarded_agent(provider, about), "Oslo", run_config=config)
    assert_billed(provider, only_run())
    assert stored_places() == ["Bergen", "Narvik", "Oslo"] * shown


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("about", [plain, chain])
def test_a_run_that_is_not_traced_leaves_only_its_bill(provider, about, mode):
    config = RunConfig(tracing_disabled=True, trace_include_sensitive_data=False)
    run_agent(mode, guarded_agent(provider, about), "Oslo", run_config=config)
    assert_billed(provider, *all_runs())
    assert stored_places() == []


@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize("about", [plain, chain])
def test_the_environments_switch_holds_in_the_apps_own_trace(provider, monkeypatch, about, shown):
    monkeypatch.setenv(SWITCH, str(shown))
    with agents.trace("job"):
        about(provider, "Bergen")
        with agents.custom_span("step"):
            about(provider, "Narvik")
    about(provider, "Oslo")
    assert stored_places() == ["Bergen", "Narvik"] * shown + ["Oslo"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shown", [True, False])
def test_a_recording_learns_the_switch_of_a_run_that_is_not_traced(
    provider, monkeypatch, shown, mode
):
    told = []
    monkeypatch.setattr("spanloom_openai_agents._processor.keep_private", lambda: told.append(1))
    config = RunConfig(tracing_disabled=True, trace_include_sensitive_data=shown)
    run_agent(mode, guarded_agent(provider, plain), "Oslo", run_config=config)
    assert bool(told) != shown


def test_a_call_that_joins_the_apps_span_stays_without_content(provider):
    agent = Agent("Desk", model=clients.agents_model(provider))
    config = RunConfig(tracing_disabled=True)
    with spanloom.span("gpt-5", kind="model") as outer, ThreadPoolExecutor(1) as pool:
        pool.submit(run_agent, "async", agent, "Oslo", run_config=config).result()
        outer.set_usage(input_tokens=1000, output_tokens=100)
    assert_billed(provider, only_run())
    assert stored_places() == []


def test_a_pause_and_a_rejection_are_seen_without_their_content(provider):
    refund = agents.function_tool(lambda order: "", name_override="refund", needs_approval=True)
    agent = Agent("Desk", model=clients.agents_model(provider), tools=[refund])
    provider.replies(Reply(calls=[call("refund", order="C-1042")]), Reply("Sorry."))
    options = {"run_config": RunConfig(trace_include_sensitive_data=False)}
    state = run_agent("async", agent, "Hi", **options).to_state()
    state.reject(state.get_interruptions()[0], rejection_message="C-1042 is a fraud")
    run_agent("async", agent, state, **options)
    found = [(run.status, span(run, "tool").status) for run in all_runs()]
    assert found == [("paused", "paused"), ("ok", "blocked")]
    assert b"C-1042" not in stored_bytes()


def test_what_a_voice_span_withholds_does_not_come_from_the_reply(provider):
    provider.answers(Canned({"text": "Oslo", "usage": {"type": "duration", "seconds": 60}}))
    transcribe = clients.plain_openai(provider).audio.transcriptions.create
    with agents.trace("voice"), agents.transcription_span(model="whisper-1", input=""):
        transcribe(model="whisper-1", file=("a.mp3", b"sound"))
    assert (only_run().cost_usd, stored_places()) == (0.006, [])


@pytest.mark.parametrize("place", ["guardrail", "instructions"])
def test_calls_before_the_first_model_call_are_charged_at_once(provider, place):
    def spend(*_):
        for _ in range(5):
            with contextlib.suppress(BudgetExceeded):
                plain(provider, "Hi")

    async def check(context, agent, question):
        return agents.GuardrailFunctionOutput(spend(), False)

    options = {
        "guardrail": {"input_guardrails": [agents.InputGuardrail(check, run_in_parallel=False)]},
        "instructions": {"instructions": lambda context, agent: spend() or "Help."},
    }
    agent = Agent("Desk", model=clients.agents_model(provider), **options[place])
    with pytest.raises(BudgetExceeded), spanloom.budget(usd=0.004) as spent:
        asyncio.run(agents.Runner.run(agent, "Hi"))
    assert (len(provider.requests), spent.spent_usd) == (2, provider.billed)

"""Runs of the whole applications, recorded for the views to show. Each returns its runs."""

import contextlib

from agents import InputGuardrailTripwireTriggered
from langchain_core.runnables import RunnableLambda
from langgraph.types import Command

import spanloom
from support.apps import deep, research, triage
from support.apps.modes import run_agent
from support.provider import Reply, call
from support.provider.clients import chat_openai
from support.runs import all_runs


def recorded(play):
    def record(provider, *arguments, **options):
        spanloom.autolog()
        earlier = len(spanloom.search_runs(limit=None))
        play(provider, *arguments, **options)
        return all_runs()[earlier:]

    return record


@recorded
def handoff(provider, **options):
    with contextlib.suppress(InputGuardrailTripwireTriggered):
        run_agent("async", triage.triage_agent(provider, **options), triage.QUESTION)


@recorded
def pause_and_resume(provider):
    graph = research.research_graph(provider)
    graph.invoke(research.QUESTION, research.CONFIG)
    graph.invoke(Command(resume="yes"), research.CONFIG)


@recorded
def failure(provider):
    with contextlib.suppress(ConnectionError):
        research.research_graph(provider, succeeds_on=9).invoke(research.QUESTION, research.CONFIG)


@recorded
def delegation(provider):
    deep.deep_agent(provider, name="assistant").invoke(deep.QUESTION)


@recorded
def everywhere(provider, text):
    """A run with `text` in every place that an app, a user or a model can write to."""
    provider.replies(Reply(text, calls=[call(text, **{text: text})], model=text))

    def work(_):
        with spanloom.span(text, kind="agent"), spanloom.span(text, kind="node", note=text):
            chat_openai(provider).invoke(text)
            spanloom.log_event(text, note=text)
            with spanloom.span(text, kind="tool", input={text: text}):
                raise ValueError(text)

    config = {"run_name": text, "tags": [text], "metadata": {"thread_id": text}}
    with contextlib.suppress(ValueError):
        RunnableLambda(work).invoke(text, config)

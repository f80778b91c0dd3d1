"""Both frameworks in one run, either way round."""

from typing import TypedDict

from agents import Agent, Runner, function_tool
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langgraph.graph import START, StateGraph

from support.provider import Reply, call
from support.provider.clients import agents_model, chat_anthropic


class State(TypedDict, total=False):
    question: str
    answer: str


def agent_with_chain(provider):
    """An Agents SDK agent whose tool calls a LangChain chain."""

    def script(request):
        if request.tools and not request.tool_results:
            return Reply(calls=[call("translate", text="Good morning")])
        return Reply("God morgen")

    provider.script = script
    prompt = ChatPromptTemplate.from_messages([("user", "Translate: {text}")])
    chain = prompt | chat_anthropic(provider) | StrOutputParser()

    @function_tool
    async def translate(text: str) -> str:
        """Translate a text."""
        return await chain.ainvoke({"text": text}, {"run_name": "translation"})

    return Agent("Interpreter", model=agents_model(provider), tools=[translate])


def graph_with_agent(provider, asynchronous):
    """A graph whose node runs that agent."""
    agent = agent_with_chain(provider)

    async def ask_async(state):
        return {"answer": (await Runner.run(agent, state["question"])).final_output}

    def ask_sync(state):
        return {"answer": Runner.run_sync(agent, state["question"]).final_output}

    graph = StateGraph(State).add_node("ask", ask_async if asynchronous else ask_sync)
    return graph.add_edge(START, "ask").compile(name="front_desk")

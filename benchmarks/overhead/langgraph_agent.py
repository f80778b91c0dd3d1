"""A LangGraph agent whose model answers at once: a tool call on each turn but the last."""

import asyncio
import functools
from typing import Any

import httpx2
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from benchmarks._common import prose
from benchmarks.overhead import provider


class InstantModel(BaseChatModel):
    turns: int
    model: str = "gpt-4o-mini"

    @property
    def _llm_type(self) -> str:
        return "instant"

    def bind_tools(self, tools: Any, **_: Any) -> Any:
        return self.bind(tools=[SCHEMA])

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        turn = len(messages) // 2
        tokens = {"input_tokens": 500 + 300 * turn, "output_tokens": 50}
        calls = [{"id": f"call_{turn}", "name": "look_up", "args": {"topic": prose(20)}}]
        reply = AIMessage(
            prose(200),
            tool_calls=[] if turn == self.turns else calls,
            usage_metadata=tokens | {"total_tokens": sum(tokens.values())},
            response_metadata={"model_name": self.model},
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return self._generate(messages)


def look_up(topic: str) -> str:
    """Find the handbook's page on a topic."""
    return prose(1000)


async def look_up_async(topic: str) -> str:
    return look_up(topic)


TOOL = StructuredTool.from_function(look_up, look_up_async)
SCHEMA = convert_to_openai_tool(TOOL)


def openai_model(turns: int) -> ChatOpenAI:
    transport = provider.transport(functools.partial(provider.chat_completion, turns))
    return ChatOpenAI(
        model=provider.MODEL,
        api_key=SecretStr("none"),
        base_url=provider.BASE_URL,
        http_client=httpx2.Client(transport=transport),
    )


class LangGraphAgent:
    def __init__(self, turns: int, is_async: bool = False, has_client: bool = False) -> None:
        model = openai_model(turns) if has_client else InstantModel(turns=turns)
        self._graph: Any = create_agent(model, [TOOL], system_prompt=prose(2048))
        self._is_async = is_async
        self.callbacks: list[Any] = []
        self._config = {"callbacks": self.callbacks, "recursion_limit": 2 * turns + 1}

    def run(self, times: int) -> None:
        questions = [{"messages": [("user", prose(200))]} for _ in range(times)]
        if self._is_async:
            asyncio.run(self._run_async(questions))
            return
        for question in questions:
            self._graph.invoke(question, self._config)

    async def _run_async(self, questions: list[Any]) -> None:
        for question in questions:
            await self._graph.ainvoke(question, self._config)

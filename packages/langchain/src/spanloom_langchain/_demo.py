"""A retrieval chain with a tool, on a scripted model."""

from typing import Any

from langchain_core.documents import Document
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import chain
from langchain_core.tools import tool


def _reply(text: str, tokens_in: int, tokens_out: int, **fields: Any) -> AIMessage:
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
    return AIMessage(
        text,
        usage_metadata=usage | {"total_tokens": tokens_in + tokens_out},
        response_metadata={"model_name": "scripted-demo"},
        **fields,
    )


class Handbook(BaseRetriever):
    def _get_relevant_documents(self, query: str, **_: Any) -> list[Document]:
        return [Document("Unused leave carries over, up to five days.")]


@tool
def leave_balance(year: int) -> int:
    """Days of leave left in a year."""
    return 8


def run() -> None:
    call = {"name": "leave_balance", "args": {"year": 2026}, "id": "call_1"}
    script = [
        _reply("", 420, 24, tool_calls=[call]),
        _reply("You have 8 days left, and 5 of them carry over.", 470, 18),
    ]
    model = GenericFakeChatModel(messages=iter(script))

    @chain
    def handbook_assistant(question: str) -> BaseMessage:
        pages = "\n".join(page.page_content for page in Handbook().invoke(question))
        messages: list[BaseMessage] = [SystemMessage(pages), HumanMessage(question)]
        reply = model.invoke(messages)
        while reply.tool_calls:
            messages += [reply, *map(leave_balance.invoke, reply.tool_calls)]
            reply = model.invoke(messages)
        return reply

    handbook_assistant.invoke("How much of my leave carries over?", {"tags": ["scripted demo"]})

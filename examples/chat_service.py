"""A chat service with one run for each request: `uvicorn chat_service:app`.

It needs OPENAI_API_KEY, and sends its runs to the tracking URI.
"""

from collections.abc import AsyncIterator

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

import spanloom
from spanloom_langchain import RequestHandler


@tool
def track_parcel(order: str) -> str:
    """Say where an order is."""
    return f"{order} is out for delivery"


class Message(BaseModel):
    session: str
    text: str


agent = create_agent(ChatOpenAI(model="gpt-5", stream_usage=True), [track_parcel])
anonymizer = spanloom.PatternAnonymizer()
app = FastAPI()


async def reply(message: Message) -> AsyncIterator[str]:
    # The block ends the run as failed or cancelled if the agent raises or the client hangs up.
    async with RequestHandler(
        "chat",
        session_id=message.session,
        orchestrator="Support",
        anonymizer=anonymizer,
        tool_server={"track_parcel": "logistics"},
    ) as handler:
        handler.on_user_message(message.text)
        answer = ""
        asked = {"messages": [("user", message.text)]}
        async for event in agent.astream_events(asked, {"callbacks": [handler]}):  # type: ignore[call-overload]
            if event["event"] == "on_chat_model_stream":
                answer += event["data"]["chunk"].text
                yield event["data"]["chunk"].text
        await handler.finish("ok", answer=answer)


@app.post("/chat")
async def chat(message: Message) -> StreamingResponse:
    return StreamingResponse(reply(message), media_type="text/plain")

"""A route that streams a chain's answer, and makes plain calls over a pool and a WebSocket."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import requests
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from langchain_core.output_parsers import StrOutputParser
from langchain_openai import ChatOpenAI
from websockets.sync.client import connect

import spanloom

spanloom.autolog()
app = FastAPI()
pool = ThreadPoolExecutor(4)
model = ChatOpenAI(
    model="gpt-5", base_url=os.environ["PROVIDER"], api_key="none", stream_usage=True
)
chain = model | StrOutputParser()


def through_requests(question):
    request = {"model": "gpt-5", "messages": [{"role": "user", "content": question}]}
    requests.post(f"{os.environ['PROVIDER']}/chat/completions", json=request).raise_for_status()


def through_a_socket(question):
    with connect(f"{os.environ['SOCKETS']}/responses") as socket:
        socket.send(json.dumps({"type": "response.create", "model": "gpt-5", "input": question}))
        while json.loads(socket.recv())["type"] != "response.completed":
            pass


def answer(user):
    yield from chain.stream(user)
    list(pool.map(through_requests, [user] * 3))
    pool.submit(through_a_socket, user).result()


@app.get("/chat")
async def chat(user: str):
    with spanloom.start_run("chat", user_id=user):
        return StreamingResponse(answer(user))

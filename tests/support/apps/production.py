"""An async service on the plain `openai` client, set up as docs/how-to/production.md says."""

import os

import openai
from fastapi import FastAPI

import spanloom

spanloom.set_project("shop")
spanloom.configure(anonymizer=spanloom.PatternAnonymizer())
spanloom.autolog()

app = FastAPI()
client = openai.AsyncOpenAI(base_url=os.environ["PROVIDER"], api_key="none", max_retries=0)


@app.get("/chat")
async def chat(user: str, question: str):
    messages = [{"role": "user", "content": question}]
    with spanloom.start_run("chat", user_id=user), spanloom.budget(usd=0.10, calls=3):
        for _ in range(2):
            reply = await client.chat.completions.create(model="gpt-5", messages=messages)
            messages.append({"role": "assistant", "content": reply.choices[0].message.content})
    return messages[-1]["content"]

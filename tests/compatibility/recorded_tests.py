"""A user's tests, whose recordings each format keeps. What they send must never change."""

import json
import os
from pathlib import Path

import httpx
import pytest

import spanloom


def ask(text, **settings):
    body = {"model": "gpt-5", "messages": [{"role": "user", "content": text}], **settings}
    return httpx.post(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", json=body)


@pytest.mark.spanloom_replay
def test_refusal_and_stream():
    assert ask("Où est mon colis ?", stream=True).status_code == 429
    lines = ask("Où est mon colis ?", stream=True).text.splitlines()
    chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
    assert "".join(delta.get("content") or "" for delta in deltas) == "Il est à Orléans."


@pytest.mark.spanloom_replay(tools="recorded")
def test_tool():
    from langchain_core.tools import tool

    @tool
    def refund(order: int):
        """Pay an order back."""
        Path("refunded").touch()
        return {"order": order, "usd": 12.5}

    spanloom.autolog()
    with spanloom.start_run("refund"):
        assert refund.invoke({"order": 7}) == {"order": 7, "usd": 12.5}
        assert ask("Say that it is done.").json()["choices"][0]["message"]["content"] == "Done."

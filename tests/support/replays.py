"""Read back what a run holds for a replay, and make runs to replay."""

import json

import httpx

import spanloom
from spanloom.stores import open_store
from spanloom_replay._recordings.recorded import Recorded


def last_recorded():
    run_id = spanloom.get_run("last").id
    with open_store() as store:
        return Recorded(store.events(run_id))


def exchanges():
    return last_recorded().exchanges


def own_loop(provider, tools, turns=9):
    """Run an agent with no framework. `tools` has the function for each name."""
    offered = [{"type": "function", "function": {"name": name}} for name in tools]
    messages = [{"role": "user", "content": "Go"}]
    with spanloom.start_run("loop"):
        for _ in range(turns):
            body = {"model": "gpt-5", "messages": messages, "tools": offered}
            reply = httpx.post(f"{provider.url}/v1/chat/completions", json=body, verify=False)
            messages.append(message := reply.json()["choices"][0]["message"])
            if not message.get("tool_calls"):
                return message["content"]
            for call in message["tool_calls"]:
                function = call["function"]
                result = tools[function["name"]](**json.loads(function["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return None

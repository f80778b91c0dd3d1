"""A program with no framework: it embeds a question, and asks a scripted model."""

from typing import Any

import httpx

from spanloom._record.blocks import span, start_run

_MODEL = "scripted-demo"


def _answer(request: httpx.Request) -> httpx.Response:
    reply: dict[str, Any] = {"model": _MODEL}
    if request.url.path.endswith("/embeddings"):
        reply |= {"data": [{"embedding": [0.1] * 256}], "usage": {"prompt_tokens": 9}}
    else:
        said = {"role": "assistant", "content": "Yes: returns are free for 30 days."}
        reply["choices"] = [{"message": said, "finish_reason": "stop"}]
        reply["usage"] = {"prompt_tokens": 640, "completion_tokens": 12}
    return httpx.Response(200, json=reply)


def run() -> None:
    """Make the calls with httpx, which the providers' clients use and which needs none of them."""
    question = "Can I return these shoes?"
    policy = "Returns are free for 30 days."
    transport = httpx.MockTransport(_answer)
    with (
        httpx.Client(base_url="http://scripted.invalid/v1", transport=transport) as client,
        start_run("shop_assistant (scripted demo)", input=question),
    ):
        with span("find_policy", kind="retriever", input=question) as search:
            client.post("/embeddings", json={"model": _MODEL, "input": question})
            search.set_output(policy)
        messages = [{"role": "system", "content": policy}, {"role": "user", "content": question}]
        client.post("/chat/completions", json={"model": _MODEL, "messages": messages})

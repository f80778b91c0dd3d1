"""One question through each provider's own client, in each way that the client can ask."""

import asyncio

from support.provider import clients

ASK = [{"role": "user", "content": "Hi"}]
BEDROCK_MODEL = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}
MODES = ("sync", "async", "stream", "astream")


def _chat(provider, is_async, streamed, **kw):
    create = clients.plain_openai(provider, is_async, **kw).chat.completions.create
    return create(model="gpt-5", messages=ASK, **WITH_USAGE if streamed else {})


def _azure(provider, is_async, streamed, **kw):
    import openai

    kind = openai.AsyncAzureOpenAI if is_async else openai.AzureOpenAI
    client = kind(
        azure_endpoint=provider.url, api_version="1", api_key="k", **{"max_retries": 0} | kw
    )
    return client.chat.completions.create(
        model="gpt-5", messages=ASK, **WITH_USAGE if streamed else {}
    )


def _responses(provider, is_async, streamed, **kw):
    create = clients.plain_openai(provider, is_async, **kw).responses.create
    return create(model="gpt-5", input="Hi", stream=streamed)


def _anthropic(provider, is_async, streamed, **kw):
    create = clients.plain_anthropic(provider, is_async, **kw).messages.create
    return create(model="claude-opus-5", max_tokens=99, messages=ASK, stream=streamed)


def _gemini(provider, is_async, streamed):
    # The client closes its connections when it is let go of.
    provider.client = client = clients.plain_gemini(provider)
    models = client.aio.models if is_async else client.models
    generate = models.generate_content_stream if streamed else models.generate_content
    return generate(model="gemini-3.5-flash", contents="Hi")


def _bedrock(provider, is_async, streamed):
    asked = {"modelId": BEDROCK_MODEL, "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
    client = clients.plain_bedrock(provider)
    return client.converse_stream(**asked)["stream"] if streamed else client.converse(**asked)


def _litellm(model, path):
    def ask(provider, is_async, streamed):
        import litellm

        complete = litellm.acompletion if is_async else litellm.completion
        where = {"api_base": provider.url + path, "api_key": "k", "max_retries": 0}
        return complete(model=model, messages=ASK, **where, **WITH_USAGE if streamed else {})

    return ask


CALLERS = {
    "chat": _chat,
    "azure": _azure,
    "responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "bedrock": _bedrock,
    "litellm-openai": _litellm("openai/gpt-5", "/v1"),
    "litellm-anthropic": _litellm("anthropic/claude-opus-5", ""),
    "litellm-gemini": _litellm("gemini/gemini-3.5-flash", "/v1beta"),
}
WAYS = [(name, mode) for name in CALLERS for mode in MODES if name != "bedrock" or mode[0] == "s"]


def ask(provider, client, mode="sync", **kw):
    async def awaited():
        reply = await CALLERS[client](provider, True, mode == "astream", **kw)
        return [chunk async for chunk in reply] if mode == "astream" else reply

    if mode in ("async", "astream"):
        return asyncio.run(awaited())
    reply = CALLERS[client](provider, False, mode == "stream", **kw)
    return list(reply) if mode == "stream" else reply


def said(text, role="assistant"):
    return [{"role": role, "parts": [{"type": "text", "content": text}]}]

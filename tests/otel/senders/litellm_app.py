"""LiteLLM's `otel` callback. With the argument "v2", its newer logger."""

import functools
import os
import sys

os.environ["OTEL_EXPORTER_OTLP_PROTOCOL"] = "http/protobuf"
if sys.argv[1] == "v2":
    os.environ["LITELLM_OTEL_V2"] = "true"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "span_only"

import asyncio

import litellm
import turns

litellm.callbacks = ["otel"]


async def main():
    loop = asyncio.get_running_loop()

    def complete(**request):
        work = litellm.acompletion(**request, user="ada")
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    ask = functools.partial(turns.ask_chat, complete, tool=turns.weather)
    for model in "gpt-5", "anthropic/claude-sonnet-4-5":
        await asyncio.to_thread(ask, model)
    await litellm.aembedding("text-embedding-3-large", ["Oslo"], user="ada")
    # It logs in the background, and has no call to wait for that.
    await asyncio.sleep(2)


asyncio.run(main())

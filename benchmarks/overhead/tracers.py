"""Each tracer with its default settings. It stores in the current folder, or sends to `url`."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

import spanloom

Flush = Callable[[], object]
Callbacks = list[Any] | None
"""Where a LangChain handler goes. None for the Agents SDK."""


def untraced(callbacks: Callbacks, url: str) -> Flush:
    if callbacks is None:
        import_module("agents").set_tracing_disabled(True)
    return lambda: None


def empty_hooks(callbacks: Callbacks, url: str) -> Flush:
    """What the framework itself spends once anything listens."""
    if callbacks is None:
        agents = import_module("agents")
        hooks = dict.fromkeys(agents.TracingProcessor.__abstractmethods__, lambda *_: None)
        agents.add_trace_processor(type("Empty", (agents.TracingProcessor,), hooks)())
    else:
        base = import_module("langchain_core.callbacks").BaseCallbackHandler
        members = {"run_inline": True, "on_chat_model_start": lambda *_, **__: None}
        callbacks.append(type("Empty", (base,), members)())
    return lambda: None


def ours(callbacks: Callbacks, url: str) -> Flush:
    spanloom.autolog()
    return lambda: spanloom.flush(120)


def langsmith(callbacks: Callbacks, url: str) -> Flush:
    os.environ["LANGSMITH_ENDPOINT"] = url
    client = import_module("langsmith").Client(api_key="none")
    if callbacks is None:
        sdk = import_module("langsmith.integrations.openai_agents_sdk")
        import_module("agents").add_trace_processor(sdk.OpenAIAgentsTracingProcessor(client))
    else:
        callbacks.append(import_module("langchain_core.tracers").LangChainTracer(client=client))
    return lambda: client.flush()


def _instrument(callbacks: Callbacks, provider: object) -> None:
    module, name = ("openai_agents", "OpenAIAgents")
    if callbacks is not None:
        module, name = ("langchain", "LangChain")
    found = getattr(import_module(f"openinference.instrumentation.{module}"), f"{name}Instrumentor")
    found().instrument(tracer_provider=provider)


def openinference(callbacks: Callbacks, url: str) -> Flush:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url)))
    _instrument(callbacks, provider)
    return provider.force_flush


def langfuse(callbacks: Callbacks, url: str) -> Flush:
    client = import_module("langfuse").Langfuse(public_key="none", secret_key="none", base_url=url)
    if callbacks is None:
        _instrument(callbacks, import_module("opentelemetry.trace").get_tracer_provider())
    else:
        callbacks.append(import_module("langfuse.langchain").CallbackHandler())
    return lambda: client.flush()


def lanetrace(callbacks: Callbacks, url: str) -> Flush:
    import_module("lanetrace").set_tracking_uri("sqlite:///peer.db")
    import_module("lanetrace.langchain").autolog()
    return lambda: None


def mlflow(callbacks: Callbacks, url: str) -> Flush:
    peer = import_module("mlflow")
    peer.set_tracking_uri("sqlite:///peer.db")
    (peer.openai if callbacks is None else peer.langchain).autolog()
    return lambda: peer.flush_trace_async_logging()


BASELINES = {"untraced": untraced, "empty hooks": empty_hooks}
TRACERS = BASELINES | {
    "Spanloom": ours,
    "LangSmith": langsmith,
    "OpenInference": openinference,
    "Langfuse": langfuse,
    "LaneTrace": lanetrace,
    "MLflow": mlflow,
}
LANGCHAIN_ONLY = {"LaneTrace"}
MEASURED = [
    *("langgraph", "langchain-core", "openai-agents", "langsmith", "langfuse", "lanetrace"),
    *("mlflow", "openinference-instrumentation-langchain"),
    "openinference-instrumentation-openai-agents",
]
"""The distributions whose versions belong beside the figures."""

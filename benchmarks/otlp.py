"""Five-turn runs, sent to a server in our own format and as OTLP. It takes under a minute.

The formats take turns at one server, so that other work on the machine weighs on each alike.
"""

import gzip
import json
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import httpx
import psutil

from benchmarks._common import report, scratch_folder
from benchmarks._sample_runs import SPANS_A_RUN, five_turn_run
from spanloom import Event, Span, SpanEnd
from spanloom.stores import encode_batch
from support.otel import as_protobuf, pairs, request
from support.server import ServerProcess

BATCHES = 10
SPANS_A_BATCH = 512
"""As OpenTelemetry's exporters have it, so a batch ends within a run."""
RUNS = (BATCHES + 1) * SPANS_A_BATCH // SPANS_A_RUN
OURS = "Our format"
Attributes = dict[str, Any]


def genai(span: Span) -> Attributes:
    """The conventions have no node, whose state goes as OpenInference has it."""
    if span.usage:
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": span.model,
            "gen_ai.response.id": f"chatcmpl-{span.id}",
            "gen_ai.usage.input_tokens": span.usage.input_tokens,
            "gen_ai.usage.output_tokens": span.usage.output_tokens,
            "gen_ai.input.messages": json.dumps(span.input),
            "gen_ai.output.messages": json.dumps(span.output),
        }
    if span.kind == "tool":
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": span.name,
            "gen_ai.tool.call.arguments": json.dumps(span.input),
            "gen_ai.tool.call.result": span.output,
        }
    return openinference(span)


def openinference(span: Span) -> Attributes:
    if not span.usage:
        return {
            "openinference.span.kind": {"node": "CHAIN"}.get(span.kind, span.kind.upper()),
            "input.value": json.dumps(span.input),
            "output.value": json.dumps(span.output),
        }
    told = {
        "openinference.span.kind": "LLM",
        "llm.model_name": span.model,
        "llm.token_count.prompt": span.usage.input_tokens,
        "llm.token_count.completion": span.usage.output_tokens,
    }
    for side, messages in ("input", span.input), ("output", span.output):
        for place, message in enumerate(messages):
            told[f"llm.{side}_messages.{place}.message.role"] = message["role"]
            told[f"llm.{side}_messages.{place}.message.content"] = message["parts"][0]["content"]
    return told


def as_otlp(events: list[Event], convention: Callable[[Span], Attributes]) -> Any:
    def convert(event: SpanEnd) -> dict[str, Any]:
        span, run = event.span, event.run
        labels = {"session.id": run.session_id, "user.id": run.user_id} if run else {}
        if run:
            labels |= {"tag.tags": run.tags, "metadata": json.dumps(run.metadata)}
        start = int(span.started_at.timestamp() * 1e9)
        return {
            "traceId": event.run_id,
            "spanId": span.id,
            "parentSpanId": span.parent_id or "",
            "name": span.name,
            "startTimeUnixNano": str(start),
            "endTimeUnixNano": str(start + int((span.duration_ms or 0) * 1e6)),
            "attributes": pairs(convention(span) | labels),
            "status": {"code": 2 if span.error else 0},
        }

    return request(*(convert(event) for event in events if isinstance(event, SpanEnd)))


FORMATS: dict[str, tuple[str, Callable[[list[Event]], bytes]]] = {
    OURS: ("x-ndjson", encode_batch),
    "GenAI, protobuf": ("x-protobuf", lambda e: as_protobuf(as_otlp(e, genai))),
    "GenAI, JSON": ("json", lambda e: json.dumps(as_otlp(e, genai)).encode()),
    "OpenInference, protobuf": ("x-protobuf", lambda e: as_protobuf(as_otlp(e, openinference))),
}


def batches() -> list[list[Event]]:
    """Make the spans of new runs, so that no format finds its texts known. A root comes last."""
    events = [event for number in range(RUNS) for event in reversed(five_turn_run(number))]
    spans: list[Event] = [event for event in events if isinstance(event, SpanEnd)]
    return [spans[at : at + SPANS_A_BATCH] for at in range(0, len(spans), SPANS_A_BATCH)]


def main() -> None:
    bodies = {
        name: [gzip.compress(encode(each), 1) for each in batches()]
        for name, (_, encode) in FORMATS.items()
    }
    elapsed, cpu = defaultdict[str, float](float), defaultdict[str, float](float)
    with (
        ServerProcess("--uri", "otlp.db") as server,
        httpx.Client(base_url=server.url, timeout=600) as client,
    ):
        process = psutil.Process(server.process.pid)
        for number in range(BATCHES + 1):
            for name, (media_type, _) in FORMATS.items():
                route = "/api/events" if name == OURS else "/v1/traces"
                headers = {"Content-Type": f"application/{media_type}", "Content-Encoding": "gzip"}
                began, used = time.perf_counter(), sum(process.cpu_times()[:2])
                client.post(route, content=bodies[name][number], headers=headers).raise_for_status()
                # The first batch loads the code and the prices.
                if number:
                    elapsed[name] += time.perf_counter() - began
                    cpu[name] += sum(process.cpu_times()[:2]) - used
        total = client.get("/api/costs", headers=server.headers).json()["total"]
        assert total["calls"] == len(FORMATS) * RUNS * 5, total
    spans = RUNS * SPANS_A_RUN - SPANS_A_BATCH
    for name in FORMATS:
        report(f"{name}: ingestion", spans / elapsed[name], "spans/s")
        report(f"{name}: the server's CPU for a span", cpu[name] / spans * 1e6, "µs")
        if name != OURS:
            report(f"{name}: rate against ours, elapsed", elapsed[OURS] / elapsed[name], "times")
            report(f"{name}: rate against ours, by CPU", cpu[OURS] / cpu[name], "times")


if __name__ == "__main__":
    with scratch_folder():
        main()

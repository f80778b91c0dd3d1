"""The runs that fill the benchmarks' stores. Release 0.2 can make them too, for comparison."""

import gzip
import os
import random
import sys
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from benchmarks._common import prose
from spanloom import Error, Event, Mark, Span, SpanEnd, Usage
from spanloom._schema.events import RunInfo
from spanloom.stores import encode_batch

try:
    from spanloom._schema.values import Shared
except ImportError:
    from spanloom._schema.shared import Shared  # type: ignore[import-not-found,no-redef]

SPANS_A_RUN = 19
RUNS = 1_000_000 // SPANS_A_RUN + 1
RUNS_A_BATCH = 25
RELEASES = 5
EXPERIMENTS = 6
CASES = 200
NOW = datetime.now(UTC)
SYSTEM_PROMPT = prose(2048)


def five_turn_run(number: int) -> list[Event]:
    """Make a run as LangGraph gives it. All the runs fall within the last six days."""
    began = NOW - timedelta(days=6) * (1 - number / RUNS)
    spans = list[Span]()
    chance = random.Random(number)

    def said(role: str, text: str) -> Shared:
        return Shared({"role": role, "parts": [{"type": "text", "content": text}]})

    def add(kind: str, name: str, parent: Span | None, **fields: Any) -> Span:
        at = began + timedelta(milliseconds=len(spans))
        fields |= {"parent_id": parent and parent.id, "status": "ok"}
        fields["duration_ms"] = round(chance.lognormvariate(6, 1), 3)
        if kind == "tool" and chance.random() < 0.01:
            fields |= {"status": "error", "error": Error("TimeoutError", "no answer")}
        spans.append(Span(id=os.urandom(8).hex(), kind=kind, name=name, started_at=at, **fields))
        return spans[-1]

    system, talk = said("system", SYSTEM_PROMPT), [said("user", f"order{number} {prose(200)}")]
    root = add("agent", "assistant", None, input={"messages": talk[:]})
    for turn in range(5):
        node = add("node", "model", root, input={"messages": talk[:]})
        usage = Usage(chance.randrange(500, 5000), 50)
        call = add("model", "model", node, input=[system, *talk], usage=usage)
        talk.append(said("assistant", prose(200)))
        call.model, call.cost_usd = ("gpt-5", "gpt-4o-mini")[turn % 2], usage.input_tokens / 8e5
        call.output, node.output = talk[-1:], {"messages": talk[-1:]}
        if turn < 4:
            node = add("node", "tools", root, input={"messages": talk[:]})
            add("tool", "search", node, input={"query": prose(20)}, output=(found := prose(1000)))
            talk.append(said("tool", found))
            node.output = {"messages": talk[-1:]}
    root.output = {"messages": talk}

    run_id = os.urandom(16).hex()
    info = _labels(number, chance)
    events: list[Event] = [
        SpanEnd(run_id=run_id, project="default", span=span, run=info if span is root else None)
        for span in spans
    ]
    if "experiment" in info.metadata:
        root.attrs = {"trial": 0, "planned_trials": CASES, "scorers": ["correct"]}
        events.append(_score(run_id, began, "correct", chance.random() < 0.7))
    elif number % 5 == 0:
        events.append(_score(run_id, began, "helpful", chance.random() < 0.8))
    return events


def _labels(number: int, chance: random.Random) -> RunInfo:
    """Label a run. The releases follow each other, and the experiments are evenly spread."""
    metadata = {"plan": chance.choice(["free", "team", "pro"])}
    experiment, case = divmod(number, RUNS // EXPERIMENTS)
    if experiment < EXPERIMENTS and case < CASES:
        metadata |= {"experiment": f"prompt-{experiment}", "case": f"case-{case}"}
    labels = {
        "session_id": f"session{number // 4}",
        "user_id": f"user{number // 4 % 1000}",
        "tags": [chance.choice(["beta", "stable"])],
        "metadata": metadata,
        "release": f"v1.{min(number * RELEASES // RUNS, RELEASES - 1)}",
    }
    return msgspec.convert(labels, RunInfo)


def _score(run_id: str, at: datetime, name: str, value: bool) -> Mark:
    return Mark(
        run_id=run_id,
        project="default",
        id=os.urandom(8).hex(),
        name="spanloom.score",
        at=at,
        attrs={"name": name, "value": value, "comment": None},
    )


def batch(first: int) -> list[Event]:
    return [event for n in range(first, first + RUNS_A_BATCH) for event in five_turn_run(n)]


if __name__ == "__main__":
    # A tenth of the runs, as this installation's apps would send them.
    batches = (encode_batch(batch(first)) for first in range(0, RUNS // 10, RUNS_A_BATCH))
    sys.stdout.buffer.write(msgspec.msgpack.encode([gzip.compress(each, 1) for each in batches]))

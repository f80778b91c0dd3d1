"""The entry point. The LangChain adapter does the recording; this one tells it what a node is."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from spanloom.adapter import Attr
from spanloom.hooks import Adapter, hookimpl

if TYPE_CHECKING:
    import typer

    from spanloom_langchain import ChainRun


def recognize_node(run: "ChainRun") -> None:
    """Make a run a `node` if it is one: its namespace then differs from its parent's."""
    metadata = run.metadata
    parent = run.parent
    node = metadata.get("langgraph_node")
    if parent is None or node is None:
        return
    execution = metadata.get("langgraph_checkpoint_ns"), node
    outer = parent.metadata
    if execution == (outer.get("langgraph_checkpoint_ns"), outer.get("langgraph_node")):
        return
    if "langsmith:hidden" in run.tags and str(node).startswith("__"):
        return
    run.kind = "node"
    run.name = str(node)
    run.hidden = False
    run.attrs[Attr.STEP] = metadata.get("langgraph_step")
    for trigger in metadata.get("langgraph_triggers") or ():
        if str(trigger).startswith("join:"):
            run.attrs.setdefault(Attr.TRIGGERS, []).append(trigger)
    # Every attempt has the same namespace; parallel executions each have their own.
    attempt = parent.memo.get(execution, 0) + 1
    parent.memo[execution] = attempt
    run.attrs[Attr.ATTEMPT] = attempt


def _demo() -> None:
    from spanloom_langgraph_cost._demo import run

    run()


@hookimpl
def spanloom_adapters() -> list[Adapter]:
    return [
        Adapter(
            name="langgraph",
            module="langchain_core",
            distribution="langgraph",
            requires=("langchain",),
            demo=_demo,
        )
    ]


@hookimpl
def spanloom_extensions(adapter: str) -> "list[Callable[[ChainRun], None]]":
    return [recognize_node] if adapter == "langchain" else []


@hookimpl
def spanloom_commands(app: "typer.Typer") -> None:
    from spanloom_langgraph_cost._summary import summary

    app.command()(summary)

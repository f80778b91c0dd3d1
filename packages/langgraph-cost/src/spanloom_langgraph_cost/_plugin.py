"""The entry point. The LangChain adapter does the recording; this one tells it what a node is."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from spanloom.hooks import Adapter, hookimpl
from spanloom_langgraph_cost._nodes import recognize_node

if TYPE_CHECKING:
    import typer

    from spanloom_langchain import ChainRun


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

"""What a run is to the reader: plumbing, an agent, or a handoff."""

import functools
import re
from typing import Any

from spanloom.adapter import Attr
from spanloom_langchain._langgraph import Graph, warn_of_change
from spanloom_langchain._runs import RecordedRun

_WRAPPER = re.compile(
    r"Runnable(?:Sequence|Parallel|Assign|Passthrough|Pick|Lambda|Callable|Branch|Each|Binding"
    r"|Retry|WithFallbacks|WithMessageHistory)\b"
)
_AGENT_INTEGRATIONS = ("langchain_create_agent", "deepagents")
_GRAPH_INTEGRATIONS = ("langgraph", *_AGENT_INTEGRATIONS)
_UNNAMED_GRAPH = "LangGraph"
# What create_react_agent and langgraph-supervisor wrap around a model call or a worker.
_PREBUILT_STEPS = frozenset(
    [
        "call_model",
        "Prompt",
        "should_continue",
        "route_tool_responses",
        "post_model_hook_router",
        "generate_structured_response",
        "process_input_messages",
        "process_output_message",
        "call_agent",
    ]
)
_NODE_TAG = "graph:step:"
_AGENT = "lc_agent_name"
_TO = "__handoff_destination"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_TARGET_ARGUMENTS = ("subagent_type", "to", "name", "agent")


def classify_chain(run: RecordedRun, orchestrator: str | None, has_name: bool) -> None:
    """Set a chain's kind and name, its graph, and whether it is hidden."""
    parent = run.parent
    metadata = run.metadata
    # Everything in a graph inherits its metadata, and adds the name of its node.
    if "langgraph_node" not in metadata:
        run.is_top_graph = metadata.get("ls_integration") in _GRAPH_INTEGRATIONS
    if parent and parent.graph:
        run.within = parent.graph
        run.hidden = "langsmith:hidden" in run.tags
        return
    # LangGraph calls a nameless routing function "RunnableCallable", but under `ainvoke` nothing.
    is_nameless_step = not has_name and "langgraph_node" in metadata
    is_wrapper = is_nameless_step or _WRAPPER.match(run.name) is not None
    if not is_wrapper:
        run.graph = Graph.starting()
    if parent is None:
        _classify_root(run, orchestrator)
        return
    if (
        parent.is_top_graph
        and not parent.has_ended
        and any(tag.startswith(_NODE_TAG) for tag in run.tags)
    ):
        warn_of_change("the frame of a graph", "some agents and breakpoints are not recognized")
    run.within = parent.within
    _classify_inner(run, parent, is_wrapper)


def _classify_root(run: RecordedRun, orchestrator: str | None) -> None:
    is_agent = run.is_top_graph and run.metadata["ls_integration"] in _AGENT_INTEGRATIONS
    if is_agent or orchestrator or (run.graph and run.graph.is_react_agent):
        run.kind = "agent"
        run.name = orchestrator or run.name
        run.attrs[Attr.MAIN] = True


def _classify_inner(run: RecordedRun, parent: RecordedRun, is_wrapper: bool) -> None:
    """Classify a chain that the app's code, or a node's, has called."""
    node = run.metadata.get("langgraph_node")
    is_node = False
    is_member = False
    if run.graph and run.within:
        run.reports_to = run.within.supervisor_of(node)
        is_node = run.within.has_as_node(node, run.graph)
        is_member = run.reports_to is not None or (is_node and run.within.is_swarm)
    agent_name = run.metadata.get(_AGENT)
    if _is_sub_agent_call(parent):
        run.kind = "agent"
        run.name = parent.name
    elif agent_name and agent_name != parent.metadata.get(_AGENT):
        run.kind = "agent"
        run.name = str(agent_name)
    elif is_member or _begins_agent(run, parent):
        run.kind = "agent"
        if run.name == _UNNAMED_GRAPH:
            run.name = (run.anchor or parent).name
    elif run.graph:
        # A node may call a graph many times at once, and each call needs a span to hold its nodes.
        run.hidden = is_node and run.name == _UNNAMED_GRAPH
    else:
        run.hidden = is_wrapper or "langsmith:hidden" in run.tags or _is_prebuilt_step(run, node)


def _is_sub_agent_call(run: RecordedRun) -> bool:
    """Whether this is the `task` tool of deepagents, whose child is the agent that it names."""
    return run.kind == "handoff" and Attr.INFERRED not in run.attrs and _TO not in run.metadata


def _begins_agent(run: RecordedRun, parent: RecordedRun) -> bool:
    if run.graph and run.graph.is_react_agent:
        return True
    integration = run.metadata.get("ls_integration")
    is_inherited = integration == parent.metadata.get("ls_integration")
    return integration in _AGENT_INTEGRATIONS and not is_inherited


def _is_prebuilt_step(run: RecordedRun, node: object) -> bool:
    if run.within is None or run.name not in _PREBUILT_STEPS:
        return False
    return run.within.is_react_agent or run.within.supervisor_of(node) is not None


@functools.lru_cache(maxsize=1024)
def _is_named_as_handoff(name: str) -> bool:
    return not {"handoff", "delegate"}.isdisjoint(map(str.lower, _WORD.findall(name)))


def classify_tool(run: RecordedRun, arguments: Any) -> None:
    """Turn a tool's run into a handoff, if it is one. A guess from its name is marked so."""
    if _TO in run.metadata:
        _make_handoff(run, [run.metadata[_TO]], {})
    elif not isinstance(arguments, dict):
        return
    elif run.name == "task" and run.metadata.get("ls_integration") in _AGENT_INTEGRATIONS:
        _make_handoff(run, [arguments.get("subagent_type")], {})
    elif _is_named_as_handoff(run.name):
        targets = [arguments.get(name) for name in _TARGET_ARGUMENTS]
        _make_handoff(run, targets, {Attr.INFERRED: True})


def _make_handoff(run: RecordedRun, targets: list[Any], attrs: dict[str, Any]) -> None:
    """Make the run a handoff to the first of `targets` that is a name, if any is."""
    for target in targets:
        if target and isinstance(target, str):
            run.attrs |= {Attr.FROM: run.agent, Attr.TO: target, "tool": run.name, **attrs}
            run.kind = "handoff"
            run.name = target
            return

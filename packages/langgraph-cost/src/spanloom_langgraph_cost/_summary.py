"""`spanloom summary`"""

from typing import Annotated

import typer

from spanloom import Run, cli
from spanloom.reports import duration, money, price_note
from spanloom_langgraph_cost._steps import NodeTotal, Step, Trace

_METRICS = [">time", ">calls", ">tokens in", ">out", ">own cost", ">inclusive"]


def summary(
    run: Annotated[
        str, typer.Argument(metavar="RUN|FILE", help="A run, or a file for all of its runs.")
    ] = "last",
    uri: cli.UriOption = None,
    as_json: cli.JsonOption = False,
) -> None:
    """Show the steps of a graph's run, and the totals of each node."""
    traces = [Trace(each) for each in reversed(cli.read_runs(run, uri))]
    if as_json:
        cli.print_json([_facts(t.run) | {"steps": t.steps, "nodes": t.nodes} for t in traces])
        return
    for trace in traces:
        _print(trace)
    sources = (source for trace in traces for source in trace.run.price_sources)
    cli.print_line(price_note(sources) if traces else "No runs found.", "dim")


def _facts(run: Run) -> dict[str, object]:
    names = ("id", "name", "status", "duration_ms", "usage", "cost_usd", "cost_complete")
    return {name: getattr(run, name) for name in (*names, "price_sources")}


def _metrics(row: Step | NodeTotal) -> list[str]:
    return [
        duration(row.latency_ms),
        str(row.calls),
        *("?" if count is None else f"{count:,}" for count in (row.tokens_in, row.tokens_out)),
        money(row.cost, row.cost_complete),
        money(row.inclusive_cost, row.inclusive_cost_complete),
    ]


def _print(trace: Trace) -> None:
    run = trace.run
    heading = [run.id[:8], run.name, run.status, duration(run.duration_ms)]
    cli.print_line(
        " ".join("  ".join([*heading, money(run.cost_usd, run.cost_complete)]).splitlines()), "bold"
    )
    if not trace.steps:
        cli.print_line("This run has no graph nodes; `spanloom show` prints its tree.\n")
        return
    cli.print_table(
        [">step", "~node", ">attempt", "status", *_METRICS],
        (
            ["" if s.step is None else str(s.step), s.node, str(s.attempt), s.status, *_metrics(s)]
            for s in trace.steps
        ),
    )
    if len(trace.nodes) < len(trace.steps):
        print()
        cli.print_table(
            ["~node", ">executions", *_METRICS],
            ([total.node, str(total.executions), *_metrics(total)] for total in trace.nodes),
        )
    print()

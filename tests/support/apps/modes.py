"""Run an application in each of the ways that its framework allows."""

import asyncio

MODES = ("sync", "async", "stream")
GRAPH_MODES = (*MODES, "astream")


def run_agent(mode, agent, given, **options):
    from agents import Runner

    async def streamed():
        result = Runner.run_streamed(agent, given, **options)
        try:
            async for _ in result.stream_events():
                pass
        finally:
            # The SDK ends its trace in a task of its own, which may outlast the stream.
            await asyncio.gather(result.run_loop_task, return_exceptions=True)
        return result

    if mode == "sync":
        return Runner.run_sync(agent, given, **options)
    return asyncio.run(streamed() if mode == "stream" else Runner.run(agent, given, **options))


def run_graph(mode, graph, given, config=None):
    """The streamed modes make the model calls stream too. Returns the last state."""

    def last_state(chunks):
        return [value for kind, value in chunks if kind == "values"][-1]

    async def streamed():
        return [c async for c in graph.astream(given, config, stream_mode=["values", "messages"])]

    if mode == "sync":
        return graph.invoke(given, config)
    if mode == "async":
        return asyncio.run(graph.ainvoke(given, config))
    if mode == "stream":
        return last_state(graph.stream(given, config, stream_mode=["values", "messages"]))
    return last_state(asyncio.run(streamed()))

"""`@trace` records a function, and changes nothing that its caller can see."""

import asyncio
import inspect

import pytest

import spanloom
from support.runs import all_runs, assert_tree, only_run


@spanloom.trace
def step(number, *more, scale=1):
    """Multiply."""
    return number * scale


def test_a_function():
    assert step(2, "x", scale=3) == 6
    [span] = only_run().spans
    assert (span.input, span.output) == ({"number": 2, "*args": ["x"], "scale": 3}, 6)
    assert (step.__doc__, str(inspect.signature(step))) == ("Multiply.", "(number, *more, scale=1)")


def test_methods_leave_out_their_object():
    class Shop:
        @spanloom.trace("price check", kind="tool")
        def price(self, item):
            return self.rate(item)

        @spanloom.trace
        @classmethod
        def rate(cls, item):
            return 3

    assert Shop().price("tea") == 3
    assert_tree(only_run(), "tool price check\n  custom rate")
    assert [span.input for span in only_run().spans] == [{"item": "tea"}] * 2


def test_a_coroutine_that_fails():
    @spanloom.trace
    async def fetch():
        step(1)
        raise ConnectionError("down")

    assert inspect.iscoroutinefunction(fetch)
    with pytest.raises(ConnectionError):
        asyncio.run(fetch())
    assert_tree(only_run(), "custom fetch [error]\n  custom step")
    assert 'raise ConnectionError("down")' in only_run().error.traceback
    assert only_run().error.traceback.count("  File ") == 1


def test_a_generator_passes_on_sends_throws_and_its_result():
    @spanloom.trace
    def echo():
        heard = yield "ready"
        try:
            yield heard
        except KeyError:
            yield "caught"
        return "done"

    talk = echo()
    assert [next(talk), talk.send("hi"), talk.throw(KeyError())] == ["ready", "hi", "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(talk)
    assert (only_run().status, only_run().spans[0].output) == ("ok", ["ready", "hi", "caught"])


def test_a_generator_adopts_its_own_work_but_not_its_consumers():
    @spanloom.trace
    def numbers():
        with spanloom.span("inside"):
            yield step(1)
            yield step(2)

    with spanloom.start_run("job"):
        for _ in numbers():
            with spanloom.span("consume"):
                pass
    assert_tree(
        only_run(),
        """
        run job
          custom numbers
            custom inside
              custom step
              custom step
          custom consume
          custom consume
        """,
    )


def test_a_dropped_generator_is_cancelled_and_an_unstarted_one_is_nothing():
    @spanloom.trace
    def numbers():
        yield from range(5)

    numbers()
    next(numbers())
    assert (only_run().status, only_run().spans[0].output) == ("cancelled", [0])


def test_an_async_generator_finished_closed_and_left_to_the_loop():
    cleaned = []

    @spanloom.trace
    async def numbers():
        try:
            yield step(1)
            yield step(2)
        finally:
            cleaned.append(True)

    async def main():
        assert [n async for n in numbers()] == [1, 2]
        closed, left = numbers(), numbers()
        await anext(closed)
        await closed.aclose()
        await anext(left)
        return left

    assert inspect.isasyncgenfunction(numbers)
    asyncio.run(main())
    assert len(cleaned) == 3
    assert [(run.status, run.span_count) for run in all_runs()] == [
        ("ok", 3),
        ("cancelled", 2),
        ("cancelled", 2),
    ]

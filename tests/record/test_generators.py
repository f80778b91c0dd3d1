"""A generator is one run, in whatever context each of its steps is taken."""

import asyncio
import contextlib
import contextvars
import gc
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

import spanloom
from spanloom._record import context
from spanloom_langchain import RequestHandler
from support.plain_calls import ask
from support.runs import all_runs, assert_billed, assert_tree, only_run, stored_bytes


@pytest.fixture(autouse=True)
def nothing_is_left_held():
    # The tests of the guards break the release on purpose, and may have left something.
    before = dict(context.generator_blocks), dict(context._places)
    yield
    assert (context.generator_blocks, context._places) == before


def note(name):
    with spanloom.span(name):
        return spanloom.current_run_id()


def in_fresh_contexts(generator):
    """As Starlette steps it."""
    with ThreadPoolExecutor(1) as pool:
        while item := pool.submit(contextvars.Context().run, next, generator, None).result():
            yield item


@contextlib.contextmanager
def by_context_manager(name):
    with spanloom.start_run(name):
        yield


def by_exit_stack(name):
    class Request:
        def __enter__(self):
            self.stack = contextlib.ExitStack()
            self.stack.enter_context(by_context_manager(name))

        def __exit__(self, *error):
            return self.stack.__exit__(*error)

    return Request()


@pytest.mark.parametrize(
    "opens", [spanloom.start_run, by_context_manager, by_exit_stack, RequestHandler]
)
def test_calls_between_yields_are_one_run(provider, autolog, opens):
    def answer():
        with opens("chat"):
            yield ask(provider, "chat")
            with spanloom.span("check"):
                yield ask(provider, "chat")
                yield ask(provider, "chat")
            yield from (note(name) for name in ["last"])

    *_, run_id = in_fresh_contexts(answer())
    assert_tree(
        run := only_run(),
        """
        run chat
          model gpt-5
          custom check
            model gpt-5
            model gpt-5
          custom last
        """,
    )
    assert run.id == run_id
    assert_billed(provider, run)


@pytest.mark.parametrize("stepped", [iter, in_fresh_contexts])
def test_generators_stepped_in_turn_stay_apart(stepped):
    def answer(name):
        with spanloom.start_run(name):
            for _ in range(3):
                yield note(name)

    list(zip(stepped(answer("a")), stepped(answer("b")), strict=True))
    note("afterwards")
    names = [[span.name for span in run.spans] for run in all_runs()]
    assert names == [["a"] * 4, ["b"] * 4, ["afterwards"]]


def test_a_generator_that_calls_itself_nests():
    def walk(depth):
        with spanloom.span(f"level{depth}"):
            yield "entered"
            yield from walk(depth + 1) if depth < 1 else ()
            yield note("after")

    list(in_fresh_contexts(walk(0)))
    assert_tree(only_run(), "custom level0\n  custom level1\n    custom after\n  custom after")


def test_an_async_generator_whose_steps_are_tasks():
    async def answer():
        async with spanloom.start_run("chat"):
            for name in "ab":
                await asyncio.sleep(0)
                yield note(name)

    async def main():
        stream = answer()

        async def step():
            return await anext(stream, None)

        while await asyncio.create_task(step()):
            pass

    asyncio.run(main())
    assert_tree(only_run(), "run chat\n  custom a\n  custom b")


@pytest.fixture
def fixture_with_a_run():
    with spanloom.start_run("fixture") as run:
        yield run


def test_a_fixtures_run_still_covers_its_test(fixture_with_a_run):
    def steps():
        with spanloom.span("steps"):
            yield note("inner")

    assert [note("plain"), *steps()] == [fixture_with_a_run.id] * 2


def test_a_traced_generator_keeps_its_work_inside_a_later_block():
    @spanloom.trace
    def source():
        yield from map(note, "ab")

    def consumer(items):
        with spanloom.start_run("consumer"):
            yield from items

    next(items := source())
    list(in_fresh_contexts(consumer(items)))
    assert [[s.name for s in run.spans] for run in all_runs()] == [
        ["source", "a", "b"],
        ["consumer"],
    ]


def test_a_dropped_generator_is_cancelled():
    def answer():
        with spanloom.start_run("chat"):
            yield

    contextvars.Context().run(next, cycle := answer())
    cycle = [cycle]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert only_run().status == "cancelled"


def test_untraced_and_a_budget_hold_in_later_steps(provider, autolog):
    def answer():
        with spanloom.start_run("chat"):
            with spanloom.untraced():
                yield "first"
                yield note("private") or "unrecorded"
            with spanloom.budget(calls=1):
                while True:
                    yield ask(provider, "chat")

    with pytest.raises(spanloom.BudgetExceeded):
        list(zip(range(9), in_fresh_contexts(answer()), strict=False))
    assert (len(provider.requests), only_run().status) == (1, "blocked")
    assert b"private" not in stored_bytes()


def test_a_traced_function_lasts_as_long_as_the_generator_that_it_returns():
    def pieces():
        yield note("first") and "a"
        raise ValueError("broke")

    @spanloom.trace
    def answer():
        note("plan")
        return pieces()

    stream = answer()
    assert (stream.__name__, only_run().status) == ("pieces", "running")
    with pytest.raises(ValueError, match="broke"):
        list(in_fresh_contexts(stream))
    assert_tree(run := only_run(), "custom answer [error]\n  custom plan\n  custom first")
    assert (run.spans[0].output, run.error.traceback.count("  File ")) == (["a"], 1)


def test_a_traced_coroutine_that_returns_an_async_generator():
    async def pieces():
        yield note("first") and "a"

    @spanloom.trace
    async def answer():
        return pieces()

    async def main():
        return [piece async for piece in await answer()]

    assert asyncio.run(main()) == ["a"]
    assert_tree(only_run(), "custom answer\n  custom first")


def test_a_returned_generator_is_closed_only_when_the_app_would_close_it():
    def numbers():
        try:
            yield from range(9)
        finally:
            note("closed")

    shared = numbers()
    get_shared = spanloom.trace("shared")(lambda: shared)
    assert [next(get_shared()) for _ in range(3)] == [0, 1, 2]
    shared = numbers()
    next(last := get_shared())
    last.close()
    assert list(shared) == []
    next(spanloom.trace("own")(lambda: numbers())())
    names = [[span.name for span in run.spans] for run in all_runs()]
    assert names == [["shared"]] * 3 + [["closed"], ["shared", "closed"], ["own", "closed"]]


def test_so_is_a_returned_async_generator():
    async def numbers():
        for number in range(9):
            yield number

    async def main():
        shared, taken = numbers(), []
        for _ in range(3):
            taken.append(await anext(spanloom.trace(lambda: shared)()))
            await asyncio.sleep(0.01)
        return taken

    assert asyncio.run(main()) == [0, 1, 2]
    assert [run.status for run in all_runs()] == ["cancelled", "ok", "ok"]


def test_a_returned_generator_that_is_primed_or_awaitable_is_left_alone():
    def echo():
        yield (yield)

    def primed():
        next(talk := echo())
        return talk

    assert spanloom.trace(primed)().send("hi") == "hi"

    @types.coroutine
    def pause():
        yield

    async def main():
        await spanloom.trace(lambda: pause())()

    asyncio.run(main())
    assert {run.status for run in all_runs()} == {"ok"}

"""The context follows work into pools, threads and tasks, for each of two users at once."""

import asyncio
import contextvars
import gc
import inspect
import queue
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import anyio
import pytest
from agents import Agent, RunConfig, Runner, function_tool
from langchain_core.runnables import RunnableLambda

import spanloom
from spanloom._record import context, handoffs
from support.processes import run_program
from support.provider import Reply, call, clients
from support.runs import all_runs, assert_billed, assert_tree, span, spans, stored_bytes
from support.users import FOLLOWERS, USERS, Visit, at_once, say

pytestmark = pytest.mark.usefixtures("autolog")


@pytest.fixture
def pools():
    """Both users share these, and the first to come starts the executor's threads."""
    with ThreadPoolExecutor(2) as executor, ThreadPool(2) as thread_pool:
        yield executor, thread_pool


def in_thread(thread):
    thread.start()
    return thread.join


def in_subclass(work):
    class Worker(threading.Thread):
        def run(self):
            work()

    return in_thread(Worker())


def in_loop(hand_off):
    async def main():
        await hand_off()

    asyncio.run(main())
    return lambda: None


def in_task(work):
    async def task():
        work()

    return in_loop(lambda: asyncio.create_task(task()))


def in_executor(executor, work):
    return in_loop(lambda: asyncio.get_running_loop().run_in_executor(executor, work))


def in_copy(executor, work):
    return executor.submit(contextvars.copy_context().run, work).result


def in_job_of_job(executor, work):
    def job():
        with ThreadPoolExecutor(1) as inner:
            inner.submit(work).result()

    return executor.submit(job).result


# Each hands off `work`, and returns a function that waits for it.
JOBS = {
    "submit": lambda pools, work: pools[0].submit(work).result,
    "map": lambda pools, work: pools[0].map(lambda _: work(), [1]).__next__,
    "copied context": lambda pools, work: in_copy(pools[0], work),
    "job of a job": lambda pools, work: in_job_of_job(pools[0], work),
    "thread of a job": lambda pools, work: (
        pools[0].submit(lambda: in_thread(threading.Thread(target=work))()).result
    ),
    "apply_async": lambda pools, work: pools[1].apply_async(func=work).get,
    "imap": lambda pools, work: pools[1].imap(lambda _: work(), [1]).next,
    "starmap_async": lambda pools, work: pools[1].starmap_async(work, [()]).get,
}
WAYS = JOBS | {
    "run_in_executor": lambda pools, work: in_executor(pools[0], work),
    "to_thread": lambda pools, work: in_loop(lambda: asyncio.to_thread(work)),
    "anyio": lambda pools, work: in_loop(lambda: anyio.to_thread.run_sync(work)),
    "thread": lambda pools, work: in_thread(threading.Thread(target=work)),
    "subclass": lambda pools, work: in_subclass(work),
    "timer": lambda pools, work: in_thread(threading.Timer(0, work)),
    "task": lambda pools, work: in_task(work),
}


@pytest.mark.parametrize("follower", FOLLOWERS)
@pytest.mark.parametrize("way", WAYS)
def test_what_follows_the_work(provider, pools, monkeypatch, way, follower):
    visit = Visit(provider, follower, monkeypatch)

    def serve(user):
        with visit.block(user):
            WAYS[way](pools, lambda: visit.work(user))()

    at_once(serve)
    visit.check()


@pytest.mark.parametrize("follower", FOLLOWERS)
@pytest.mark.parametrize("way", JOBS)
def test_a_job_outlasts_its_block(provider, pools, monkeypatch, way, follower):
    visit = Visit(provider, follower, monkeypatch)

    def serve(user):
        has_ended = threading.Event()
        with visit.block(user):
            wait = JOBS[way](pools, lambda: (has_ended.wait(), visit.work(user)))
        has_ended.set()
        wait()

    at_once(serve)
    visit.check()


def test_a_pools_threads_inherit_nothing(provider):
    seen = []
    pool = ThreadPoolExecutor(1, initializer=lambda: seen.append(spanloom.current_run_id()))
    with pool, spanloom.start_run("chat", user_id="ann"), spanloom.budget(calls=0):
        pool.submit(int).result()
        stranger = contextvars.Context()
        stranger.run(pool.submit, say, provider, "I am Bob").result()
    assert seen == [None]
    assert [(run.user_id, run.span_count) for run in all_runs()] == [("ann", 1), (None, 1)]


class ThreadWorker:
    """Does whatever it is given, for as long as the program runs."""

    def start(self):
        self.jobs, self.done = queue.Queue(), queue.Queue()
        self.thread = threading.Thread(target=self.serve)
        self.thread.start()

    def serve(self):
        for job in iter(self.jobs.get, None):
            try:
                job()
            finally:
                self.done.put(None)

    def do(self, job):
        self.jobs.put(job)
        self.done.get()

    def stop(self):
        self.jobs.put(None)
        self.thread.join()


class TaskWorker:
    def start(self):
        self.loop = asyncio.new_event_loop()
        self.jobs = asyncio.Queue()
        self.task = self.loop.create_task(self.serve())

    async def serve(self):
        while job := await self.jobs.get():
            try:
                job()
            finally:
                self.jobs.task_done()

    def do(self, job):
        self.jobs.put_nowait(job)
        self.loop.run_until_complete(self.jobs.join())

    def stop(self):
        self.jobs.put_nowait(None)
        self.loop.run_until_complete(self.task)
        self.loop.close()


@pytest.fixture(params=[ThreadWorker, TaskWorker])
def worker(request):
    worker = request.param()
    yield worker
    worker.stop()


@pytest.mark.parametrize("budget_is_outside", [False, True])
def test_a_worker_leaves_the_run_and_the_budget_that_started_it(
    provider, worker, budget_is_outside
):
    budget = spanloom.budget(calls=1)
    blocks = [spanloom.start_run("chat", user_id="ann"), budget]
    with blocks[budget_is_outside], blocks[not budget_is_outside]:
        worker.start()
        worker.do(lambda: say(provider, "I am Ann"))

    def for_bob():
        with spanloom.start_run("chat", user_id="bob"):
            say(provider, "I am Bob")

    def through_a_pool():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(say, provider, "Nobody").result()

    for job in lambda: say(provider, "Nobody"), for_bob, through_a_pool:
        worker.do(job)
    runs = all_runs()
    assert [run.user_id for run in runs] == ["ann", None, "bob", None]
    assert [len(spans(run, "model")) for run in runs] == [1] * 4
    assert budget.spent_calls == 1


def test_so_does_one_that_a_chain_started(provider, worker):
    with spanloom.budget(calls=0):
        RunnableLambda(lambda _: worker.start()).invoke(1, {"metadata": {"user_id": "ann"}})
    worker.do(lambda: say(provider, "Nobody"))
    assert [(run.user_id, run.status) for run in all_runs()] == [("ann", "ok"), (None, "ok")]


def test_a_worker_that_names_another_user_leaves_a_run_that_is_still_open(provider, worker):
    def serve(user):
        with spanloom.start_run("job", user_id=user):
            say(provider, f"I am {user}")

    with spanloom.start_run("chat", user_id="ann"):
        worker.start()
        worker.do(lambda: serve("bob"))
        worker.do(lambda: serve("ann"))
    ann, bob = all_runs()
    assert_tree(ann, "run chat\n  run job\n    model gpt-5")
    assert (bob.user_id, bob.question, "bob" in repr(ann.spans)) == ("bob", "I am bob", False)


def test_a_batch_keeps_a_run_for_each_user_under_its_budget(provider):
    def serve(user):
        with spanloom.start_run("job", user_id=user):
            say(provider, user)

    budget = spanloom.budget(calls=9)
    with spanloom.start_run("batch"), budget, ThreadPoolExecutor(1) as pool:
        list(pool.map(serve, USERS))
    assert ([run.user_id for run in all_runs()], budget.spent_calls) == ([None, *USERS], 2)


def test_the_programs_budget_still_covers_a_worker(provider, worker):
    with spanloom.budget(calls=9) as budget:
        with spanloom.start_run("chat"):
            worker.start()
        worker.do(lambda: say(provider, "Nobody"))
    assert budget.spent_calls == 1


def test_a_thread_outside_any_run_has_a_budget_only_during_its_block(provider):
    worker = ThreadWorker()
    with spanloom.budget(calls=1) as budget:
        worker.start()
        worker.do(lambda: say(provider, "First"))
    worker.do(lambda: say(provider, "Second"))
    worker.stop()
    assert (budget.spent_calls, len(provider.requests)) == (1, 2)


@pytest.mark.parametrize("follower", ["anonymizer", "content switch", "untraced"])
def test_work_that_outlives_its_run_stays_as_private(provider, monkeypatch, worker, follower):
    with Visit(provider, follower, monkeypatch).block("ann"):
        worker.start()
    worker.do(lambda: say(provider, "The secret of ann"))
    assert len(provider.requests) == 1
    assert b"secret of ann" not in stored_bytes()


def test_a_langchain_steps_jobs_are_under_it(provider, pools):
    both = threading.Barrier(2)

    def step(user):
        pools[0].submit(lambda: (both.wait(), say(provider, user))).result()

    at_once(lambda user: RunnableLambda(step).invoke(user, {"metadata": {"user_id": user}}))
    for run in all_runs():
        assert_tree(run, "chain step\n  model gpt-5")
        assert span(run, "model").input[0]["parts"][0]["content"] == run.user_id
    assert_billed(provider, *all_runs())


@pytest.mark.parametrize("is_traced", [True, False])
def test_the_agents_sdks_switch_holds_in_a_tools_job(provider, pools, is_traced):
    @function_tool
    def look_up() -> str:
        pools[0].submit(say, provider, "The diagnosis").result()
        return "Done"

    provider.replies(Reply(calls=[call("look_up")]), Reply("Found"), Reply("Hi"))
    agent = Agent("desk", model=clients.agents_model(provider), tools=[look_up])
    config = RunConfig(trace_include_sensitive_data=False, tracing_disabled=not is_traced)
    asyncio.run(Runner.run(agent, "Go", run_config=config))
    assert_billed(provider, *all_runs())
    assert len(all_runs()) == (1 if is_traced else 3)
    assert b"diagnosis" not in stored_bytes()


def test_no_variable_of_the_apps_is_carried_or_lost():
    variable, seen = contextvars.ContextVar("app", default="unset"), []
    variable.set("the caller's")
    with ThreadPoolExecutor(1, initializer=variable.set, initargs=["the pool's"]) as pool:
        pool.submit(int).result()
        with spanloom.start_run("chat"):
            seen.append(pool.submit(variable.get).result())
            pool.submit(variable.set, "a job's").result()
            seen.append(pool.submit(variable.get).result())
            thread = threading.Thread(target=lambda: seen.append(variable.get()))
            in_thread(thread)()
    plain = threading.Thread(target=lambda: seen.append(variable.get()))
    in_thread(plain)()
    assert seen[:3] == ["the pool's", "a job's", seen[3]]


def test_arguments_and_errors_are_the_apps_own():
    with spanloom.start_run("chat"), ThreadPoolExecutor(1) as pool:
        given = {"fn": 1, "func": 2, "self": 3, "pool": 4}
        assert pool.submit(dict, **given).result() == given
        assert isinstance(pool.submit(int, "x").exception(), ValueError)
        with pytest.raises(TypeError, match="fn"):
            pool.submit()
        thread = threading.Thread(target=int)
        in_thread(thread)()
        with pytest.raises(RuntimeError, match="started once"):
            thread.start()
        assert "run" not in vars(thread)
    assert str(inspect.signature(pool.submit)) == "(fn, /, *args, **kwargs)"


def test_nothing_of_the_apps_is_kept_alive():
    class Payload:
        pass

    payload = Payload()
    thread = threading.Thread(target=id, args=[payload])
    references = [weakref.ref(payload), weakref.ref(thread)]
    gc.disable()
    try:
        with spanloom.start_run("chat"):
            with ThreadPoolExecutor(1) as pool:
                future = pool.submit(id, payload)
            in_thread(thread)()
            del payload, thread
            assert (future.done(), [each() for each in references]) == (True, [None, None])
    finally:
        gc.enable()


def test_wrapping_twice_wraps_once(monkeypatch):
    with spanloom.start_run("chat"):
        before = threading.Thread.start, ThreadPoolExecutor.submit
        monkeypatch.setattr(handoffs, "_is_installed", False)
        handoffs.install_wrappers()
    assert (threading.Thread.start, ThreadPoolExecutor.submit) == before


def test_a_failure_to_take_the_context_does_not_stop_the_work(monkeypatch, swallowed):
    done = []
    with spanloom.start_run("chat"), ThreadPoolExecutor(1) as pool, monkeypatch.context() as patch:
        patch.setattr(context, "is_content_off", lambda: 1 / 0)
        pool.submit(done.append, "job").result()
        in_thread(threading.Thread(target=done.append, args=["thread"]))()
    assert done == ["job", "thread"]
    assert {type(error) for _, error in swallowed} == {ZeroDivisionError}
    swallowed.clear()


@pytest.mark.slow
def test_gevent():
    program = """
        from gevent import monkey
        monkey.patch_all()
        import threading, gevent, spanloom
        from concurrent.futures import ThreadPoolExecutor

        def note(name):
            with spanloom.span(name):
                gevent.sleep(0)

        def serve(user):
            with spanloom.start_run("chat", user_id=user):
                pool.submit(note, f"job of {user}").result()
                gevent.spawn(note, f"greenlet of {user}").join()
                thread = threading.Thread(target=note, args=[f"thread of {user}"])
                thread.start()
                thread.join()

        with ThreadPoolExecutor(1) as pool:
            gevent.joinall([gevent.spawn(serve, user) for user in ("ann", "bob")], raise_error=True)
            pool.submit(note, "nobody's").result()
    """
    assert run_program(program).stderr == ""
    found = {run.user_id: [each.name for each in run.spans] for run in all_runs()}
    assert found.pop(None) == ["nobody's"]
    ways = "job", "greenlet", "thread"
    assert found == {user: ["chat", *(f"{way} of {user}" for way in ways)] for user in USERS}

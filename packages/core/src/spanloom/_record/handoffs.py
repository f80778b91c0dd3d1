"""Carry the context into the jobs of thread pools, and into threads and greenlets."""

import contextvars
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from spanloom._export import pool
from spanloom._export.pool import is_ours
from spanloom._patches import Method, when_imported, wrap_method
from spanloom._record import responses
from spanloom._record.context import Context, Job, capture, pool_jobs
from spanloom._safety.guard import guarded
from spanloom._settings.settings import is_disabled

_is_installed = False


def install_wrappers() -> None:
    """Switch on the wrappers that carry the context. Called wherever a context begins."""
    global _is_installed
    if _is_installed or is_disabled() or is_ours.get():
        return
    when_imported("threading", _patch_threads)
    when_imported("concurrent.futures.thread", _patch_executor)
    when_imported("multiprocessing.pool", _patch_thread_pool)
    when_imported("gevent.greenlet", _patch_greenlets)
    responses.install()
    # Only now, so that no other thread hands off work before the wrappers are there.
    _is_installed = True


_POOLS = frozenset(
    {
        "anyio._backends._asyncio",
        "concurrent.futures.process",
        "concurrent.futures.thread",
        "multiprocessing.pool",
        "multiprocessing.queues",
        "trio._core._thread_cache",
    }
)
"""The modules whose threads serve whoever gives them a job."""
_THREAD_POOL_METHODS = (
    "apply_async",
    "imap",
    "imap_unordered",
    "map",
    "map_async",
    "starmap",
    "starmap_async",
)


def _patch_threads(module: ModuleType) -> None:
    wrap_method(module.Thread, "start", _wrap_start)


def _patch_executor(module: ModuleType) -> None:
    wrap_method(module.ThreadPoolExecutor, "submit", _wrap_submit)


def _patch_thread_pool(module: ModuleType) -> None:
    for name in _THREAD_POOL_METHODS:
        wrap_method(module.ThreadPool, name, _wrap_submit)


def _patch_greenlets(module: ModuleType) -> None:
    module.Greenlet.add_spawn_callback(_carry_into_greenlet)


def _wrap_submit(submit: Method) -> Method:
    def wrapper(executor: Any, /, *args: Any, **kwargs: Any) -> Any:
        context = _context_of_jobs(executor)
        if context is not None and args:
            args = (_as_job(args[0], context), *args[1:])
        elif context is not None and "func" in kwargs:
            kwargs["func"] = _as_job(kwargs["func"], context)
        return submit(executor, *args, **kwargs)

    return wrapper


@guarded
def _context_of_jobs(executor: object) -> Context | None:
    # Python 3.14's pool of interpreters is a thread pool that pickles its jobs.
    interpreters = sys.modules.get("concurrent.futures.interpreter")
    if interpreters is not None and isinstance(executor, interpreters.InterpreterPoolExecutor):
        return None
    return None if is_ours.get() else capture()


def _as_job(function: Callable[..., Any], context: Context) -> Callable[..., Any]:
    def run_job(*args: Any, **kwargs: Any) -> Any:
        thread = threading.get_ident()
        job = pool_jobs[thread] = Job(context.trace)
        replaced = context.for_job(job, is_other_thread=True).swap_in()
        try:
            return function(*args, **kwargs)
        finally:
            replaced.swap_in()
            job.is_done = True
            pool_jobs.pop(thread, None)

    return run_job


def _wrap_start(start: Method) -> Method:
    def wrapper(thread: threading.Thread, /, *args: Any, **kwargs: Any) -> Any:
        undo = _carry_into_thread(thread)
        try:
            return start(thread, *args, **kwargs)
        except Exception:
            if undo is not None:
                undo()
            raise

    return wrapper


@guarded
def _carry_into_thread(thread: threading.Thread) -> Callable[[], None] | None:
    """Have the thread begin in the caller's context. Returns a function that undoes this."""
    context = _context_of_thread(thread)
    if context is None:
        return None
    run = thread.run
    attributes = vars(thread)
    has_own_run = "run" in attributes

    def undo() -> None:
        if has_own_run:
            attributes["run"] = run
        else:
            attributes.pop("run", None)

    def run_thread() -> None:
        # First of all, since the thread would otherwise be kept alive by a cycle.
        undo()
        context.swap_in()
        run()

    attributes["run"] = run_thread
    return undo


def _context_of_thread(thread: threading.Thread) -> Context | None:
    """None if the thread is to be left as it is."""
    # From Python 3.14, the app can choose a thread's context.
    has_context = isinstance(getattr(thread, "_context", None), contextvars.Context)
    if has_context or thread.ident is not None or is_ours.get():
        return None
    target = getattr(thread, "_target", None) or type(thread)
    module = str(getattr(target, "__module__", ""))
    if module == pool.__name__:
        return None
    if module in _POOLS:
        # Python 3.14 can copy all variables into a new thread, so a pool's are cleared.
        return Context() if getattr(sys.flags, "thread_inherit_context", False) else None
    context = capture()
    return None if context is None else context.for_thread()


@guarded
def _carry_into_greenlet(greenlet: Any) -> None:
    # A patched thread runs on a greenlet, and has been dealt with as a thread.
    is_thread = isinstance(getattr(greenlet._run, "__self__", None), threading.Thread)
    if is_thread or greenlet.gr_context is not None or is_ours.get():
        return
    context = capture()
    if context is not None:
        variables = contextvars.Context()
        variables.run(context.for_thread().swap_in)
        greenlet.gr_context = variables

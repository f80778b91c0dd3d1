"""The jobs that plug-ins ask the server to repeat, and the options that they add to `ui`."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from spanloom import SettingError, Store
from spanloom.adapter import extensions
from spanloom.hooks import Job


class StartedJob(NamedTuple):
    name: str
    seconds: float
    work: Callable[[str | None], None]

    async def run(self, address: str | None) -> None:
        """Do the work once, on a thread. If cancelled, let it finish while the store is open."""
        task = asyncio.ensure_future(asyncio.to_thread(self.work, address))
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            await asyncio.wait([task])
            raise


def _options_of(job: Job) -> list[inspect.Parameter]:
    parameters = inspect.signature(job.start, eval_str=True).parameters.values()
    return [each for each in parameters if each.kind is each.KEYWORD_ONLY]


def with_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Put the jobs' options in the place of the command's `**options`."""

    def with_options(**given: Any) -> None:
        command(**given)

    own = inspect.signature(command).parameters.values()
    parameters = [each for each in own if each.kind is not each.VAR_KEYWORD]
    parameters += [option for job in extensions("server") for option in _options_of(job)]
    with_options.__doc__ = command.__doc__
    # Typer reads both.
    with_options.__dict__["__signature__"] = inspect.Signature(parameters)
    with_options.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_options


def start_jobs(store: Store, options: dict[str, Any]) -> list[StartedJob]:
    """Give each job its options, and list those that have work to do."""
    jobs: list[Job] = extensions("server")
    unknown = options.keys() - {option.name for job in jobs for option in _options_of(job)}
    if unknown:
        raise SettingError(f"no installed plug-in has the option {min(unknown)}")
    started = []
    for job in jobs:
        own = {each.name: options[each.name] for each in _options_of(job) if each.name in options}
        work = job.start(store, **own)
        if work is not None:
            started.append(StartedJob(job.name, job.seconds, work))
    return started

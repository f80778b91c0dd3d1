"""What the pytest marker does during one test."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from msgspec import structs

from spanloom import Run, Usage
from spanloom.adapter import price
from spanloom.reports import money
from spanloom.stores import RunQuery, open_store
from spanloom.testing import watch
from spanloom_replay._endpoints import Endpoints, Variables, missing_keys
from spanloom_replay._playback.gate import Permissions
from spanloom_replay._playback.player import Player
from spanloom_replay._process.interceptor import taking_part
from spanloom_replay._protocol import ProcessSettings
from spanloom_replay._proxy import server  # noqa: F401 (Or the proxy's thread would import it.)
from spanloom_replay._recordings.calls import span_of
from spanloom_replay._recordings.events import write_test
from spanloom_replay._recordings.inputs import input_of
from spanloom_replay._recordings.recorded import Recorded
from spanloom_replay._session import Session

_AGAIN = "If the change is meant, run with --spanloom-record=all."
_NO_TRAFFIC = (
    "the test made no model call. A program in another language must take its base URL from "
    "an exported OPENAI_BASE_URL or ANTHROPIC_BASE_URL"
)


class Original(NamedTuple):
    """The recorded run, as the fixture gives it."""

    input: Any
    question: str | None
    answer: str | None
    run: Run


def read(path: Path) -> Recorded:
    """Read a test's recording."""
    with open_store(path) as store:
        return Recorded(event for run in store.search(RunQuery()) for event in store.events(run.id))


def original(recorded: Recorded) -> Original:
    first, last = recorded.runs[0], recorded.runs[-1]
    return Original(input_of(recorded), first.question, last.answer, first)


@contextlib.contextmanager
def _setting(variables: Variables) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.shared.items():
            patch.setenv(name, value)
        # `os.environ` does not see these, but a child in another language inherits them.
        for name, value in variables.proxied.items():
            os.putenv(name, value)
        try:
            yield
        finally:
            for name in variables.proxied:
                if name in os.environ:
                    os.putenv(name, os.environ[name])
                else:
                    os.unsetenv(name)


@contextlib.contextmanager
def serving_early(endpoints: Endpoints, offline: bool) -> Iterator[None]:
    """Lead clients that are made on import, and processes that outlive a test, to the endpoints."""
    shared, proxied = endpoints.variables(
        os.environ, ProcessSettings(asks_first=True, answers_tools=True)
    )
    if offline:
        shared |= missing_keys(os.environ, [])
    with _setting(Variables(shared, proxied)):
        yield


class RecordedTest:
    """One marked test. If it `is_live`, it calls the provider and is recorded.

    With `run_tools=None`, all tools run.
    """

    def __init__(self, path: Path, is_live: bool, loose: bool, run_tools: list[str] | None) -> None:
        self._path = path
        self.is_live = is_live
        self.recorded: Recorded | None = None
        player = None
        if not is_live:
            self.recorded = read(path)
            self.recorded.check(str(path))
            player = Player(self.recorded, loose=loose)
        self._permissions = None if run_tools is None else Permissions(run_tools, in_test=True)
        self.session = Session(player, permissions=self._permissions)

    @property
    def notes(self) -> list[str]:
        return self.session.player.notes if self.session.player else []

    @contextlib.contextmanager
    def running(self, endpoints: Endpoints) -> Iterator[None]:
        """Send the block's traffic, and that of its child processes, to this test's session."""
        terms = self.session.terms
        idle = endpoints.session
        endpoints.session = self.session
        try:
            with (
                _setting(endpoints.variables(os.environ, terms)),
                # Replayed calls cost nothing, so their prices must not add to a store's totals.
                watch(exclusive=terms.is_offline) as self._runs,
                taking_part(self.session, terms, endpoints.proxy.url),
            ):
                yield
        finally:
            endpoints.session = idle

    def problem(self, max_cost: float | None) -> str | None:
        """Say what is wrong, once the test has passed or has diverged."""
        player = self.session.player
        if player and self._permissions:
            unknown = self._permissions.unknown_names(player.tool_history.names)
            if unknown:
                return "\n".join(filter(None, [unknown, self.session.problem]))
        problem = self.session.problem
        if problem:
            runs = len(self.recorded.runs) if self.recorded else 0
            several = f"\nThe file holds {runs} runs, and the test must repeat them all."
            return f"{problem}{several if runs > 1 else ''}\n{_AGAIN}"
        if not self.is_live:
            return None if max_cost is None else self._outgrown(max_cost)
        if not self.session.exchanges():
            return _NO_TRAFFIC
        if self._runs.withholds_content:
            return "the app withholds content, so none was kept; drop that setting in this test"
        return None

    def _outgrown(self, limit: float) -> str | None:
        """Say so if longer prompts could cost over `limit`. No token is shorter than a byte."""
        growth = self.session.player.growth if self.session.player else []
        most = 0.0
        for exchange, added in growth:
            span = span_of(exchange, content=False)
            billing = span.billing and structs.replace(span.billing, reported_usd=None)
            grown = structs.replace(span, usage=(span.usage or Usage()) + Usage(added))
            cost = price(structs.replace(grown, billing=billing)).cost_usd
            was = price(structs.replace(span, billing=billing)).cost_usd
            if cost is None and added:
                most = float("inf")
            else:
                most += (cost or 0) - (was or 0)
        if not most or self._runs.cost_usd + most <= limit:
            return None
        return (
            f"the prompts have {sum(added for _, added in growth):,} bytes that the recording "
            f"lacks, so its usage cannot show that the cost is within {money(limit)}. {_AGAIN}"
        )

    def save(self, name: str, failed: bool) -> None:
        """Write what the test did as its recording."""
        # A test that takes its input from the recording must find it there again.
        given = input_of(self.recorded) if self.recorded else None
        write_test(self._path, name, given, self._runs, self.session.exchanges(), failed)

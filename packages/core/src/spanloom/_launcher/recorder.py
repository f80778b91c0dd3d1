"""Gather what a command's processes report into one run."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from msgspec import structs

from spanloom._flush import flush
from spanloom._launcher.process import running, with_sitecustomize
from spanloom._launcher.signature import sign
from spanloom._plugins import adapters
from spanloom._record.current_run import relay_into
from spanloom._record.parents import start_span
from spanloom._record.scope import label_runs
from spanloom._reports.formats import harmless, money
from spanloom._runs.outcomes import COMMAND_FAILED
from spanloom._runs.totals import is_paid_for, totals
from spanloom._schema.errors import SettingError
from spanloom._schema.events import Event, Mark, SpanEnd
from spanloom._schema.records import HeartbeatRecord
from spanloom._schema.span import Error, Span
from spanloom._settings import settings
from spanloom._settings.watchers import PRIVATE, Link
from spanloom._stores.relay import Relay

_POLL_SECONDS = 0.05
_POLLS_BEFORE_KILL = 100
_FLUSH_SECONDS = 45.0
_CANCELLING = (signal.SIGINT, signal.SIGTERM)
_WINDOWS_CTRL_C = 0xC000013A


class Tap(Protocol):
    """Sits between a recorded command and its run, as spanloom-replay does."""

    def start(self, recording: "Recording", env: dict[str, str]) -> None:
        """Called before the command starts. May change its environment."""

    def pass_on(self, events: list[Event]) -> list[Event]:
        """Called many times a second. Returns the events to store now."""

    def finish(self) -> list[Event]:
        """Called when the command has ended, or could not start. Returns the last events."""


class Recording:
    """One command, and the run that its processes report into.

    If it is `unattended`, it gets no input, and its output goes to standard error.
    Once it has started, `run_id` and `root_id` say where a tap's own events belong.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        tap: Tap | None = None,
        cwd: str | None = None,
        agent_spans: bool = True,
        unattended: bool = False,
    ) -> None:
        if settings.is_disabled():
            raise SettingError("SPANLOOM_DISABLED is set, so nothing would be recorded; unset it")
        self.command = list(command)
        self.cwd = cwd
        self._tap = tap
        self._agent_spans = agent_spans
        self._unattended = unattended
        self.attrs: dict[str, Any] = {}
        """These go on the run's root."""
        self.outcome: tuple[str, Error] | None = None
        """A status and its cause, in place of what the exit status says."""
        self.must_stop = False
        """Set this to have the command terminated."""
        self._calls: dict[str, Span] = {}
        self._saw_spans = False

    @property
    def is_private(self) -> bool:
        """Whether the app has, so far, withheld any content from its traces."""
        return Path(self._folder, PRIVATE).exists()

    def run(self) -> int:
        """Run the command to its end, and return its exit status."""
        with tempfile.TemporaryDirectory(prefix="spanloom-", ignore_cleanup_errors=True) as folder:
            self._folder = folder
            self._root = start_span("run", _name_of(self.command), actor="app")
            self.run_id = self._root.run_id
            self.root_id = self._root.id
            self._project = settings.get_project()
            try:
                status = self._follow()
            except SettingError as error:
                self._root.end(error=Error("CommandNotRun", str(error)))
                raise
            self._end(status)
        return status

    def _environment(self) -> dict[str, str]:
        link = Link(self._folder, self.run_id, self._project, settings.get_tracking_uri())
        env = dict(os.environ) | link.environment() | with_sitecustomize(os.environ)
        watched = adapters.installed().values() if self._agent_spans else ()
        env["SPANLOOM_RECORDER_MODULES"] = " ".join(
            module for adapter in watched for module in adapters.modules_of(adapter)
        )
        return env

    def _follow(self) -> int:
        """Start the command, and store what it reports until it ends."""
        env = self._environment()
        relay = Relay(self._folder)
        tap = self._tap
        if tap:
            tap.start(self, env)
        with contextlib.ExitStack() as stack:
            try:
                child = stack.enter_context(running(self.command, env, self.cwd, self._unattended))
            except SettingError:
                if tap:
                    tap.finish()
                raise
            status = None
            polls_since_stop = 0
            while status is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status = child.wait(_POLL_SECONDS)
                events = [
                    self._adopt(event)
                    for event in relay.take()
                    if not HeartbeatRecord.matches(event)
                ]
                self._store(tap.pass_on(events) if tap else events)
                if self.must_stop:
                    polls_since_stop += 1
                    if polls_since_stop == 1:
                        child.terminate()
                    elif polls_since_stop == _POLLS_BEFORE_KILL:
                        child.kill()
            self._store(tap.finish() if tap else [])
        return status

    def _adopt(self, event: Event) -> Event:
        """Move a process's event into the run. The labels of its own run become this one's."""
        event.run_id = self.run_id
        event.project = self._project
        if not isinstance(event, Mark):
            info = event.run
            if info:
                labels = info.session_id, info.tags, info.user_id, info.metadata or None
                label_runs(self._root.scope, self.root_id, *labels)
            event.run = None
            event.span.parent_id = event.span.parent_id or self.root_id
        return event

    def _store(self, events: list[Event]) -> None:
        for event in events:
            relay_into(self._root, event)
            if not isinstance(event, Mark):
                self._saw_spans = True
                span = event.span
                # A span may end as another kind, once the calls within it have its bill.
                is_known = span.id in self._calls
                if (is_paid_for(span) and not is_known) or (
                    is_known and isinstance(event, SpanEnd)
                ):
                    self._calls[span.id] = structs.replace(span, input=None, output=None)

    def _end(self, status: int) -> None:
        outcome, error = self.outcome or _outcome_of(status)
        cwd = self.cwd or os.getcwd()
        if not self.is_private:
            signature = sign(settings.get_tracking_uri(), self.run_id, self.command, cwd)
            self.attrs |= {"command": self.command, "cwd": cwd, "signature": signature}
        self._root.end(status=outcome, error=error, details=self.attrs | {"exit_status": status})
        is_stored = flush(_FLUSH_SECONDS)
        # A program that was stopped had no chance, and the tap says why.
        if not self._saw_spans and self.outcome is None:
            _say(f"nothing was recorded: {self._why_nothing()}")
        total = totals(self._calls.values())
        cost = money(total.cost_usd, total.cost_complete)
        _say(f"run {self.run_id} {outcome}, cost {cost}{'' if is_stored else '; NOT STORED'}")

    def _why_nothing(self) -> str:
        notes = Path(self._folder)
        if not self._agent_spans:
            return "the adapters are off, and no model call was captured"
        if (notes / "foreign").exists():
            return f"Spanloom is not installed for {(notes / 'foreign').read_text('utf-8')}"
        if (notes / "attached").exists():
            return "the framework reported no run. Is its tracing switched off?"
        if (notes / "python").exists():
            return "the program imported no framework or client that has an adapter installed"
        why = "no Python read PYTHONPATH: it is another language, or has the flag -I, -E or -S"
        how = "export its base URL, such as OPENAI_BASE_URL=https://api.openai.com/v1"
        return f"{why}. To capture such a program's calls, {how}" if self._tap else why


def _name_of(command: list[str]) -> str:
    """Name the program and its script. Arguments may hold what the app's anonymizer would hide."""
    words = [Path(word).name for word in command[:2]]
    is_script = words[-1].endswith((".py", ".js", ".ts", ".sh"))
    return " ".join(words) if is_script else words[0]


def _outcome_of(status: int) -> tuple[str, Error | None]:
    if status == 0:
        return "ok", None
    if -status in _CANCELLING or status - 128 in _CANCELLING or status == _WINDOWS_CTRL_C:
        return "cancelled", None
    how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
    return "error", Error(COMMAND_FAILED, f"the command {how}")


def _say(text: str) -> None:
    print(f"spanloom: {harmless(text)}", file=sys.stderr)

"""Replay one run, or each of several."""

import json
import os
import signal
import sys
from collections import Counter
from typing import NamedTuple, NoReturn

import typer

import spanloom
from spanloom import SettingError
from spanloom.cli import print_note
from spanloom.recorder import Recording, exit_like, trusted_command
from spanloom_replay._commands import table
from spanloom_replay._commands.selecting import Source
from spanloom_replay._commands.table import Measures, Row
from spanloom_replay._limit import CostLimit
from spanloom_replay._playback.permissions import Permissions
from spanloom_replay._playback.player import Player
from spanloom_replay._programs import obstacle_to_joining
from spanloom_replay._recordings.inputs import input_of
from spanloom_replay._recordings.reading import Recorded
from spanloom_replay._session import Session
from spanloom_replay._tap import SessionTap

_WINDOWS_CTRL_C = 0xC000013A
_INTERRUPTED = (-signal.SIGINT, -signal.SIGTERM, 128 + signal.SIGINT, _WINDOWS_CTRL_C)


class Choices(NamedTuple):
    command: list[str]
    permissions: Permissions | None
    """None lets every tool run."""
    loose: bool
    live_from: int | None
    model: str | None
    max_cost: float | None


class _Replay:
    """Raises SettingError if the run cannot be replayed."""

    def __init__(self, source: Source, choices: Choices, limit: CostLimit | None) -> None:
        self.recorded = recorded = source.read()
        recorded.check(f"run {source.run.id[:8]}")
        self._command, self._cwd = _command_for(source, recorded, choices.command)
        if choices.permissions:
            obstacle = obstacle_to_joining(
                self._command, os.environ, self._cwd, must_be_python=True
            )
            if obstacle:
                raise SettingError(choices.permissions.refusal_of_program(obstacle))
        self.player = Player(recorded, loose=choices.loose, live_from=choices.live_from)
        self.session = Session(
            self.player, permissions=choices.permissions, model=choices.model, limit=limit
        )
        self.run_id: str | None = None

    def run(self, *, unattended: bool) -> int:
        if self.session.divergence:
            return 1
        original = self.recorded.runs[0]
        spanloom.set_project(original.project)
        tap = SessionTap(self.session)
        recording = Recording(self._command, tap=tap, cwd=self._cwd, unattended=unattended)
        recording.attrs["forked_from" if self.player.goes_live else "replay_of"] = original.id
        status = recording.run()
        self.run_id = recording.run_id
        for note in self.player.notes:
            print_note(note)
        return status


def _command_for(
    source: Source, recorded: Recorded, typed: list[str]
) -> tuple[list[str], str | None]:
    if typed:
        return [_filled(word, recorded) for word in typed], None
    run = recorded.runs[0]
    if "exit_status" not in run.spans[0].attrs:
        raise SettingError("this run holds no command; give the one that makes it after --")
    if "[masked]" in str(run.spans[0].attrs.get("command")):
        raise SettingError("this run's command holds a masked credential; give it after --")
    if source.file or not (trusted := trusted_command(run, spanloom.get_tracking_uri())):
        raise SettingError(
            "this run was not recorded here, so its command is not run unseen; "
            "check it with `spanloom show --full`, and give it after --"
        )
    return trusted


def _filled(word: str, recorded: Recorded) -> str:
    """Only a whole argument is replaced, so that a user's text never becomes part of a script."""
    if word == "{input}":
        return json.dumps(input_of(recorded))
    if word != "{question}":
        return word
    if (question := recorded.runs[0].question) is None or "\0" in question:
        raise SettingError("this run has no question that {question} could stand for; try {input}")
    return question


def _unknown_tools(replays: list[_Replay], choices: Choices) -> str | None:
    """Say which names of --run-tool no recording has, and no program has used so far."""
    if choices.permissions is None or not replays:
        return None
    names = {name for replay in replays for name in replay.player.tool_history.names}
    return choices.permissions.unknown_names(names)


def _announce(replays: list[_Replay], choices: Choices) -> None:
    """Say which tools will run. A name that seems mistyped may still be that of a new tool."""
    unknown = _unknown_tools(replays, choices)
    if unknown:
        print_note(unknown)
    counts: Counter[str] = Counter()
    for replay in replays:
        counts += replay.player.tool_history.count()
    running = [
        f"{name} ({count}×)"  # noqa: RUF001
        for name, count in counts.items()
        if choices.permissions is None or choices.permissions.lets_run(name)
    ]
    if running:
        print_note(f"these tools will really run: {', '.join(running)}")


def _limit_of(choices: Choices) -> CostLimit | None:
    return None if choices.max_cost is None else CostLimit(choices.max_cost)


def _refuse_unknown_tools(replays: list[_Replay], choices: Choices) -> None:
    unknown = _unknown_tools(replays, choices)
    if unknown:
        raise SettingError(unknown)


def replay_one(source: Source, choices: Choices) -> NoReturn:
    replay = _Replay(source, choices, limit := _limit_of(choices))
    _announce([replay], choices)
    status, session = replay.run(unattended=False), replay.session
    for note in filter(None, [session.divergence, *(limit.notes() if limit else ())]):
        print_note(note)
    print_note(f"{replay.player.matched} of {replay.player.total} matched")
    _refuse_unknown_tools([replay], choices)
    exit_like(1 if session.problem else status)


def replay_suite(sources: list[Source], choices: Choices, form: str) -> NoReturn:
    limit = _limit_of(choices)
    replays: list[_Replay | str] = []
    for source in sources:
        try:
            replays.append(_Replay(source, choices, limit))
        except SettingError as error:
            replays.append(str(error))
    ready = [each for each in replays if isinstance(each, _Replay)]
    _announce(ready, choices)
    rows, stop = [], None
    for source, replay in zip(sources, replays, strict=True):
        stop = stop or (limit.refusal() if limit and choices.live_from else None)
        if isinstance(replay, str) or stop:
            rows.append(_skipped(source, replay if isinstance(replay, str) else str(stop)))
            continue
        # A line of its own, because the program writes to the same terminal.
        if sys.stderr.isatty():
            print_note(f"replaying {len(rows) + 1} of {len(sources)}: run {source.run.id[:8]}")
        try:
            status = replay.run(unattended=True)
        except SettingError as error:
            rows.append(_skipped(source, str(error)))
            continue
        rows.append(_row(replay, status))
        stop = "the replay was interrupted" if status in _INTERRUPTED else None
    for note in limit.notes() if limit else ():
        print_note(note)
    table.show(rows, form)
    _refuse_unknown_tools(ready, choices)
    raise typer.Exit(0 if table.has_passed(rows) else 1)


def _skipped(source: Source, reason: str) -> Row:
    original = Measures.of(spanloom.get_run(source.run.id, uri=source.file))
    return Row(source.run.id, source.run.name, "skipped", reason, original, None)


def _last_reply(run: spanloom.Run) -> object:
    """Of a run of several turns, `answer` is only the first."""
    output = next((span.output for span in reversed(run.spans) if span.kind == "model"), None)
    messages = output if isinstance(output, list) else []
    parts = (part for each in messages if isinstance(each, dict) for part in each.get("parts", ()))
    return [part.get("content") for part in parts if part.get("type") == "text"]


def _row(replay: _Replay, status: int) -> Row:
    run, session = replay.recorded.runs[0], replay.session
    original = Measures.of(run)
    now = Measures.of(spanloom.get_run(replay.run_id)) if replay.run_id else None
    outcome, detail = "forked" if replay.player.goes_live else "matched", None
    ending = f"the command exited with status {status}" if status else ""
    if session.blocked:
        outcome, detail = "blocked", session.blocked
    elif problem := session.problem:
        outcome = "diverged"
        detail = problem if session.divergence or not status else f"{problem}, and {ending}"
    elif status and run.status in ("ok", "paused"):
        outcome, detail = "failed", f"{ending}, and the original was {run.status}"
    elif now and None not in (now.answer, original.answer) and now.answer != original.answer:
        detail = f"another answer: {now.answer}"
    elif now and now.answer and _last_reply(spanloom.get_run(now.id)) != _last_reply(run):
        detail = "the last reply differs"
    elif not status and run.status == "error":
        detail = "the original failed, and the command now succeeds"
    return Row(run.id, run.name, outcome, detail, original, now)

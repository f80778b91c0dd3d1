"""Choose the runs that the command names, and replay one, or each of several."""

import json
import os
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

import typer

import spanloom
from spanloom import Run, SettingError, cli
from spanloom.cli import print_note
from spanloom.recorder import Recording, exit_like, trusted_command
from spanloom.stores import RunQuery, open_store
from spanloom_replay._command import table
from spanloom_replay._command.table import Measures, Row
from spanloom_replay._cost_limit import CostLimit
from spanloom_replay._playback.gate import Permissions
from spanloom_replay._playback.player import Player
from spanloom_replay._programs import obstacle_to_joining
from spanloom_replay._recordings.inputs import input_of
from spanloom_replay._recordings.recorded import Recorded
from spanloom_replay._session import Session
from spanloom_replay._tap import SessionTap

_MADE_BY_A_REPLAY = {"replay_of", "forked_from"}

_WINDOWS_CTRL_C = 0xC000013A
_INTERRUPTED = (-signal.SIGINT, -signal.SIGTERM, 128 + signal.SIGINT, _WINDOWS_CTRL_C)


class Source(NamedTuple):
    """A run to replay, and where it is."""

    run: Run
    file: str | None
    """None for the store."""

    def read(self) -> Recorded:
        with open_store(self.file) as store:
            return Recorded(store.events(self.run.id))


def select(names: list[str], uri: str | None, wanted: RunQuery) -> list[Source]:
    """Return the named runs, each once, in the order of the names and then oldest first."""
    spanloom.set_tracking_uri(uri)
    if not names and wanted == RunQuery():
        raise SettingError("name a run, a file or a folder, or give a filter such as --since 1d")
    found = [each for name in _with_files(names) for each in _named(name, uri, wanted)]
    return list({source.run.id: source for source in found}.values())


def _with_files(names: list[str]) -> Iterator[str | None]:
    """Yield the names, with each folder's files in its place. None stands for the whole store."""
    for name in names:
        if name == "last" or not Path(name).is_dir():
            yield name
            continue
        files = sorted(Path(name).rglob("*.jsonl"))
        if not files:
            raise SettingError(f"there is no .jsonl file in {name}")
        yield from map(str, files)
    if not names:
        yield None


def _named(name: str | None, uri: str | None, wanted: RunQuery) -> list[Source]:
    runs = cli.read_runs(name, uri, wanted)
    if wanted != RunQuery():
        # Or each pass would double the next.
        runs = [run for run in runs if not _MADE_BY_A_REPLAY.intersection(run.spans[0].attrs)]
    elif not runs:
        raise SettingError(f"there are no runs in {name}")
    file = None if name is None or name.isalnum() else name
    return [Source(run, file) for run in reversed(runs)]


class Choices(NamedTuple):
    """The command's options."""

    command: list[str]
    permissions: Permissions | None
    """None lets every tool run."""
    loose: bool
    live_from: int | None
    model: str | None
    max_cost: float | None


class _Replay:
    """The replay of one run. Making it raises SettingError if the run cannot be replayed."""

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
    """Return the command to run, and its folder: the one typed, or else the one recorded."""
    if typed:
        return [_filled(word, recorded) for word in typed], None
    run = recorded.runs[0]
    if "exit_status" not in run.spans[0].attrs:
        raise SettingError("this run holds no command; give the one that makes it after --")
    if "[masked]" in str(run.spans[0].attrs.get("command")):
        raise SettingError("this run's command holds a masked credential; give it after --")
    trusted = None if source.file else trusted_command(run, spanloom.get_tracking_uri())
    if trusted is None:
        raise SettingError(
            "this run was not recorded here, so its command is not run unseen; "
            "check it with `spanloom show --full`, and give it after --"
        )
    return trusted


def _filled(word: str, recorded: Recorded) -> str:
    """Fill in `{input}` or `{question}`, but only as a whole argument, never inside a script."""
    if word == "{input}":
        return json.dumps(input_of(recorded))
    if word != "{question}":
        return word
    question = recorded.runs[0].question
    if question is None or "\0" in question:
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


def _print_notes_of(limit: CostLimit | None) -> None:
    if limit:
        for note in limit.notes():
            print_note(note)


def _refuse_unknown_tools(replays: list[_Replay], choices: Choices) -> None:
    unknown = _unknown_tools(replays, choices)
    if unknown:
        raise SettingError(unknown)


def replay_one(source: Source, choices: Choices) -> NoReturn:
    """Replay a run at the terminal, and exit as its program does."""
    limit = _limit_of(choices)
    replay = _Replay(source, choices, limit)
    _announce([replay], choices)
    status = replay.run(unattended=False)
    session = replay.session
    if session.divergence:
        print_note(session.divergence)
    _print_notes_of(limit)
    print_note(f"{replay.player.matched} of {replay.player.total} matched")
    _refuse_unknown_tools([replay], choices)
    exit_like(1 if session.problem else status)


def replay_suite(sources: list[Source], choices: Choices, form: str) -> NoReturn:
    """Replay each run in turn, and print a table of the results."""
    limit = _limit_of(choices)
    replays: list[_Replay | str] = []
    for source in sources:
        try:
            replays.append(_Replay(source, choices, limit))
        except SettingError as error:
            replays.append(str(error))
    ready = [each for each in replays if isinstance(each, _Replay)]
    _announce(ready, choices)
    rows = []
    stop = None
    for source, replay in zip(sources, replays, strict=True):
        if limit and choices.live_from and not stop:
            stop = limit.refusal()
        if isinstance(replay, str):
            rows.append(_skipped(source, replay))
            continue
        if stop:
            rows.append(_skipped(source, stop))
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
        if status in _INTERRUPTED:
            stop = "the replay was interrupted"
    _print_notes_of(limit)
    table.show(rows, form)
    _refuse_unknown_tools(ready, choices)
    raise typer.Exit(0 if table.has_passed(rows) else 1)


def _skipped(source: Source, reason: str) -> Row:
    original = Measures.of(spanloom.get_run(source.run.id, uri=source.file))
    return Row(source.run.id, source.run.name, "skipped", reason, original, None)


def _last_reply(run: spanloom.Run) -> object:
    """Return the texts of a run's last reply. Of several turns, `answer` is only the first."""
    output = next((span.output for span in reversed(run.spans) if span.kind == "model"), None)
    messages = output if isinstance(output, list) else []
    parts = (part for each in messages if isinstance(each, dict) for part in each.get("parts", ()))
    return [part.get("content") for part in parts if part.get("type") == "text"]


def _row(replay: _Replay, status: int) -> Row:
    """Compare a replay that has ended with its original."""
    original = replay.recorded.runs[0]
    again = spanloom.get_run(replay.run_id) if replay.run_id else None
    failure = _failure(replay, status)
    if failure:
        result, detail = failure
    else:
        result = "forked" if replay.player.goes_live else "matched"
        detail = _difference(original, again, status)
    measures = Measures.of(again) if again else None
    return Row(original.id, original.name, result, detail, Measures.of(original), measures)


def _failure(replay: _Replay, status: int) -> tuple[str, str | None] | None:
    """Return the result and its reason, if the replay has not passed."""
    session = replay.session
    original = replay.recorded.runs[0]
    ending = f"the command exited with status {status}"
    if session.blocked:
        return "blocked", session.blocked
    if session.problem and status and not session.divergence:
        return "diverged", f"{session.problem}, and {ending}"
    if session.problem:
        return "diverged", session.problem
    if status and original.status in ("ok", "paused"):
        return "failed", f"{ending}, and the original was {original.status}"
    return None


def _difference(original: Run, again: Run | None, status: int) -> str | None:
    """Say what is other than in the original, in a replay that has passed."""
    if again and again.answer is not None:
        if original.answer not in (None, again.answer):
            return f"another answer: {again.answer}"
        if again.answer and _last_reply(again) != _last_reply(original):
            return "the last reply differs"
    if not status and original.status == "error":
        return "the original failed, and the command now succeeds"
    return None

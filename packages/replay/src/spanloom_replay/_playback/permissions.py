"""Which tools the user lets run, and how a stop says so."""

import difflib
import shlex
from collections.abc import Collection, Iterable

from spanloom_replay._messages import DivergenceError


class Permissions:
    """No tool runs but those in `run_tools`. In a test, messages use the marker's spelling."""

    def __init__(self, run_tools: Iterable[str] = (), *, in_test: bool = False) -> None:
        self._run_tools = frozenset(run_tools)
        self._in_test = in_test
        self._met: set[str] = set()

    def lets_run(self, name: str) -> bool:
        self._met.add(name)
        return name in self._run_tools

    def stop_at_tool(self, name: str, reason: str) -> DivergenceError:
        """Return the error that stops the replay, with the two ways on."""
        ways = f"To let it run, use {self._for_one(name)}; to let every tool run, {self._for_all}."
        separator = "\n" if "\n" in reason else ". "
        return DivergenceError(reason + separator + ways)

    def refusal_of_program(self, reason: str) -> str:
        """Say that a program is not run, since it cannot join."""
        return (
            f"{reason}. A program that cannot join the replay could repeat a tool's effects, so it "
            f"is not run. To run it anyway, with all its tools, use {self._for_all}."
        )

    def unknown_names(self, recorded: Collection[str]) -> str | None:
        """Say which named tools neither the recording nor, so far, the program has."""
        known = sorted({*recorded, *self._met})
        problems = []
        for name in sorted(self._run_tools.difference(known)):
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"it has {', '.join(known) or 'none'}"
            problems.append(f"{self._for_one(name)}: the recording has no such tool; {hint}")
        return "\n".join(problems) or None

    def _for_one(self, name: str) -> str:
        return f"run_tools=[{name!r}]" if self._in_test else f"--run-tool {shlex.quote(name)}"

    @property
    def _for_all(self) -> str:
        return "tools='live'" if self._in_test else "--tools live"

"""Tell from a command line that its program could not join a replay.

A Python joins through `PYTHONPATH`, and there finds out by itself what its environment lacks. This
is for what would never get that far.
"""

import enum
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_PYTHON = re.compile(r"(?:python|pypy)[\d.]*[dtw]?|pyw?")
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash"})
# These start the program that their arguments name, and pass the environment on.
_LAUNCHERS = {
    *("env", "exec", "command", "time", "timeout", "nice", "ionice", "nohup", "stdbuf"),
    *("setsid", "taskset", "caffeinate", "xargs", "uv", "uvx", "pixi", "mamba", "micromamba"),
}
_RUNTIMES = {
    *("node", "nodejs", "npx", "npm", "pnpm", "yarn", "tsx", "ts-node", "deno", "bun", "bunx"),
    *("ruby", "bundle", "java", "kotlin", "gradle", "mvn", "go", "cargo", "dotnet", "php"),
    *("elixir", "mix", "Rscript", "julia"),
}
# These start a program without our variables, or on another machine.
_ISOLATORS = frozenset({"docker", "podman", "kubectl", "ssh", "sudo", "su", "doas"})
# These are never mere helpers: they call a model, and run its tools.
_AGENTS = frozenset({"claude", "codex", "gemini"})
_UV_OPTIONS = ("--with", "--from", "--group", "--extra", "--package", "--project", "--directory")
_KEYWORDS = {"if", "then", "else", "elif", "while", "until", "do", "!", "{", "}", "export"}
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PYTHON_FLAGS = re.compile(r"-([A-Za-z]*?)(?:([cmWX])(.*))?", re.S)
_MOST_FILES = 100
_MOST_SCRIPT_BYTES = 200_000


class _Python(enum.IntEnum):
    """Whether a command starts a Python."""

    NO = 0
    PERHAPS = 1
    YES = 2


class _Verdict(NamedTuple):
    python: _Python = _Python.NO
    obstacle: str | None = None
    """Why a Python or an agent that the command starts would not join."""
    runtime: str | None = None
    """A program that the command starts, and that runs another language or somewhere else."""


def obstacle_to_joining(
    command: Sequence[str], env: Mapping[str, str], cwd: str | None, *, must_be_python: bool
) -> str | None:
    """Say why the command's program cannot join, if the command shows that.

    Unless it `must_be_python`, only an agent or a Python that would not join is an obstacle.
    """
    verdict = _Reader(env, cwd).read(list(command))
    if verdict.obstacle or not must_be_python:
        return verdict.obstacle
    if verdict.runtime in _ISOLATORS:
        return f"{verdict.runtime} starts its program out of the replay's reach"
    if verdict.runtime or not verdict.python:
        return f"{verdict.runtime or _name_of(command[0])} is not a Python program"
    return None


def starts_python(command: Sequence[str], env: Mapping[str, str], cwd: str | None) -> bool:
    return _Reader(env, cwd).read(list(command)).python is _Python.YES


def _name_of(program: str) -> str:
    return re.sub(r"\.exe$", "", os.path.basename(program), flags=re.I)


class _Reader:
    def __init__(self, env: Mapping[str, str], cwd: str | None) -> None:
        self._search_path = env.get("PATH", os.defpath)
        self._cwd = cwd or "."
        self._files_read = 0

    def read(self, words: list[str]) -> _Verdict:
        name = _name_of(words[0])
        if _PYTHON.fullmatch(name):
            return _Verdict(_Python.YES, _isolating_flag(words[1:]))
        if name in _RUNTIMES or name in _ISOLATORS:
            return _Verdict(runtime=name)
        if name in _SHELLS:
            return self._read_shell(words[1:])
        if name in _LAUNCHERS:
            return self._read_launcher(name, words[1:])
        if "$" in words[0]:
            is_named_so = "py" in name.lower()
            return _Verdict(_Python.PERHAPS, _isolating_flag(words[1:]) if is_named_so else None)
        path = self._find(words[0])
        if path is None:
            # Starting it will fail with a better message, or a launcher knows where it is.
            return _Verdict(_Python.PERHAPS)
        first_line = self._text_of(path).partition("\n")[0]
        if name in _AGENTS and "python" not in first_line:
            return _Verdict(obstacle=f"{name} is an agent that is not a Python program")
        if first_line.startswith("#!") and first_line[2:].strip():
            return self.read([*first_line[2:].split(), path, *words[1:]])
        is_link_to_python = _PYTHON.fullmatch(_name_of(os.path.realpath(path)))
        # On Windows a package's command is a small program beside its Python.
        if is_link_to_python or Path(path).with_name("python.exe").exists():
            return _Verdict(_Python.YES, _isolating_flag(words[1:]) if is_link_to_python else None)
        return _Verdict()

    def _find(self, program: str) -> str | None:
        if os.path.dirname(program):
            program = os.path.join(self._cwd, program)
        return shutil.which(program, path=self._search_path)

    def _text_of(self, path: str) -> str:
        path = os.path.join(self._cwd, path)
        self._files_read += 1
        # A script may name itself, and reading a pipe would take what the program is to read.
        if self._files_read > _MOST_FILES or not os.path.isfile(path):
            return ""
        try:
            with open(path, "rb") as file:
                return file.read(_MOST_SCRIPT_BYTES).decode(errors="replace")
        except OSError:
            return ""

    def _read_launcher(self, name: str, words: list[str]) -> _Verdict:
        """Each launcher has options of its own, so take the first word that names a program."""
        if name == "command" and words[:1] == ["-v"]:
            return _Verdict()
        obstacle = None
        # A program that is not found here may be in the launcher's own environment.
        verdict = _Verdict(_Python.NO if name == "exec" else _Python.PERHAPS)
        for place, word in enumerate(words):
            before = words[place - 1] if place else ""
            if name == "env" and word in ("-", "-i", "--ignore-environment"):
                obstacle = f"`env {word}` drops the variables through which Python joins"
            obstacle = obstacle or _replaces_path(word)
            if name == "env" and word.endswith("PYTHONPATH") and "-u" in before + word:
                obstacle = "`env -u` drops PYTHONPATH, through which Python joins"
            if word.startswith("-") or _ASSIGNMENT.match(word) or before in ("--python", "-p"):
                continue
            if word.endswith(".py") or before in ("-m", "--module"):
                verdict = _Verdict(_Python.YES)
                break
            is_known = _PYTHON.fullmatch(_name_of(word)) or word in _RUNTIMES or "$" in word
            is_a_value = name in ("uv", "uvx") and before in _UV_OPTIONS
            if word != "run" and not is_a_value and (is_known or self._find(word)):
                verdict = self.read(words[place:])
                break
        if obstacle and verdict.python:
            return verdict._replace(obstacle=obstacle)
        return verdict

    def _read_shell(self, words: list[str]) -> _Verdict:
        for place, word in enumerate(words):
            is_an_option_name = place and re.fullmatch(r"[-+]\w*o", words[place - 1])
            if re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", word) and words[place + 1 :]:
                return self._read_script(words[place + 1])
            if not word.startswith(("-", "+")) and not is_an_option_name:
                return self._read_script(self._text_of(word))
        return _Verdict()

    def _read_script(self, text: str) -> _Verdict:
        """A script is taken for Python if one of its commands may be, and none rules that out."""
        # So begins a package's command when the path of its Python is too long for `#!`.
        if "\n'''exec' " in text[:100]:
            return _Verdict(_Python.YES)
        verdicts = []
        lost_path = None
        for words in _commands_in(text):
            while words and (words[0] in _KEYWORDS or _ASSIGNMENT.match(words[0])):
                lost_path = lost_path or _replaces_path(words[0])
                del words[0]
            if not words or not self._is_a_program(words[0]):
                continue
            verdict = self.read(words)
            if verdict.python and not verdict.obstacle:
                verdict = verdict._replace(obstacle=lost_path)
            verdicts.append(verdict)
        return _Verdict(
            max((each.python for each in verdicts), default=_Python.NO),
            next((each.obstacle for each in verdicts if each.obstacle), None),
            next((each.runtime for each in verdicts if each.runtime), None),
        )

    def _is_a_program(self, word: str) -> bool:
        """Not so a shell's own command, or a function of the script."""
        name = _name_of(word)
        is_known = name in _LAUNCHERS or name in _RUNTIMES or _PYTHON.fullmatch(name)
        return bool(is_known or "$" in word or os.path.dirname(word) or self._find(word))


def _isolating_flag(arguments: list[str]) -> str | None:
    is_a_value = False
    for word in arguments:
        if is_a_value or word.startswith("--"):
            is_a_value = word == "--check-hash-based-pycs"
            continue
        match = _PYTHON_FLAGS.fullmatch(word)
        if match is None:
            return None
        flags, option, value = match.groups()
        for flag in "IES":
            if flag in flags:
                return f"Python's flag -{flag} keeps it from joining; drop that flag"
        if option in ("c", "m") or word == "-":
            return None
        is_a_value = bool(option and not value)
    return None


def _replaces_path(word: str) -> str | None:
    if word.startswith("PYTHONPATH=") and not re.search(r"\$\{?PYTHONPATH", word):
        return (
            "the command replaces PYTHONPATH, through which Python joins; set that variable "
            "before the replay starts, or add to it"
        )
    return None


def _commands_in(script: str) -> Iterator[list[str]]:
    """Yield the words of each simple command. Here-documents are data, and are left out."""
    script = re.sub(
        r"<<-?\s*(['\"]?)(\w+)\1([^\n]*)\n.*?\n\s*\2$", r"\3", script, flags=re.S | re.M
    )
    script = re.sub(r"(?m)(?:^|(?<=\s))#[^\n]*", "", script.replace("\\\n", " "))
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    words: list[str] = []
    try:
        for word in lexer:
            if word.strip(";&|()\n") or not word:
                words.append(word)
            elif words:
                yield words
                words = []
    except ValueError:
        pass  # An open quote: the shell will complain of it.
    if words:
        yield words

"""How a scorer is named, called and read, and the few scorers that we ship."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from spanloom import Run, SettingError
from spanloom.stores import score_event
from spanloom_evals._cases import as_text
from spanloom_evals._judge import Judge
from spanloom_evals._trials import SKIPPED, Grade, ScoreValue

Function = Callable[..., Any]
Scorers = Iterable[Function] | Mapping[str, Function]

ARGUMENTS = ("input", "output", "expected", "metadata", "run")
_ANY_RUN = "0" * 32


class Scorer:
    """A function of the user's, with its name and the arguments that it takes."""

    def __init__(self, function: Function, name: str | None = None) -> None:
        if not callable(function):
            raise SettingError(f"a scorer must be a function, not {function!r}")
        try:
            self._function = function() if isinstance(function, type) else function
        except TypeError as error:
            raise SettingError(f"the scorer {function.__name__} cannot be made: {error}") from None
        self.name = (name or name_of(self._function)).strip()
        _checked(self.name, True)
        self.needs_expected = function in (exact_match, contains)
        self.is_judge = isinstance(function, Judge)
        if isinstance(function, Judge):
            # This refuses a missing key.
            function.connect()

        self._arguments: list[str] = []
        for parameter in inspect.signature(self._function).parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                self._arguments = list(ARGUMENTS)
            elif parameter.name in ARGUMENTS and parameter.kind is not parameter.POSITIONAL_ONLY:
                self._arguments.append(parameter.name)
            elif parameter.default is parameter.empty:
                choices = f"name its parameters any of {', '.join(ARGUMENTS)}"
                raise SettingError(f"the scorer {self.name} takes {parameter.name}; {choices}")
        if isinstance(function, functools.partial):
            self._arguments = [each for each in self._arguments if each not in function.keywords]

    def call(self, values: Mapping[str, Any]) -> Any:
        return self._function(**{name: values[name] for name in self._arguments})

    def read(self, result: Any) -> Grade:
        """Read what the function returned. Raises an error if that is no score."""
        comment = None
        if hasattr(result, "score"):
            # autoevals has `error`, and keeps a model's reason in `metadata`.
            if getattr(result, "error", None):
                raise ValueError(result.error)
            details = getattr(result, "metadata", None)
            reason = details.get("rationale") if isinstance(details, Mapping) else None
            comment = getattr(result, "comment", reason)
            result = result.score
        if result is None:
            result = SKIPPED
        return Grade(_checked(self.name, result), str(comment) if comment else None)


def _checked(name: str, value: object) -> ScoreValue:
    """Give a value as a store would keep it. Raises SettingError if none would."""
    stored: ScoreValue = score_event(_ANY_RUN, name, value).attrs["value"]
    return stored


def name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return name_of(function.func)
    name = getattr(function, "name", None) or getattr(function, "__name__", None)
    return str(name or type(function).__name__).strip("<>")


def prepare(given: Scorers) -> list[Scorer]:
    """Check the scorers, before any money is spent."""
    if isinstance(given, Mapping):
        return [Scorer(function, name) for name, function in given.items()]
    if not isinstance(given, Iterable):
        raise SettingError("scorers must be a list; put brackets around a single one")
    scorers = [Scorer(function) for function in given]
    names = [scorer.name for scorer in scorers]
    for name in names:
        if names.count(name) > 1:
            raise SettingError(f"two scorers are named {name}; give a dict of names and scorers")
    return scorers


def exact_match(output: Any, expected: Any) -> bool:
    """Score whether the output is the expected one. Space around a text does not count."""
    wanted = _expected_text(expected)
    return bool(output == expected) or as_text(output).strip() == wanted


def contains(output: Any, expected: Any) -> bool:
    """Score whether the output holds the expected text, or each of a list, in any case."""
    wanted = expected if isinstance(expected, list) and expected else [expected]
    texts = [_expected_text(each).casefold() for each in wanted]
    if "" in texts:
        raise ValueError("the expected text is empty, so any answer would hold it")
    said = as_text(output).casefold()
    return all(text in said for text in texts)


def _expected_text(expected: Any) -> str:
    if expected is None:
        raise ValueError("the case has no expected answer")
    return as_text(expected).strip()


def called_tools(*names: str) -> Callable[[Run], bool]:
    """Make a scorer of whether a run called these tools in this order, among any others."""
    if not names:
        raise SettingError("called_tools needs the name of a tool")

    def called_tools(run: Run) -> bool:
        calls = (span.name for span in run.spans if span.kind == "tool")
        # Each search goes on from where the last one ended.
        return all(name in calls for name in names)

    return called_tools

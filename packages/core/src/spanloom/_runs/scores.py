"""Read a run's scores, and choose runs by them."""

import operator
import re
from collections.abc import Iterable

from spanloom._runs.labels import as_key
from spanloom._schema.errors import SettingError
from spanloom._schema.events import Mark
from spanloom._schema.queries import ScoreFilter
from spanloom._schema.records import ScoreRecord, ScoreValue, is_score_number
from spanloom._schema.run import RunSummary, Score

COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    ">=": operator.ge,
    ">": operator.gt,
}
_FILTER = re.compile(r"([^<=>]*[^<=>!])(<=|>=|==|<|=|>)(.+)", re.S)
_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,30}(\.[0-9]*)?|(\.[0-9]+))(e[+-]?[0-9]+)?", re.I)


def scores_in(marks: Iterable[Mark]) -> list[Score]:
    """Return the scores that these marks hold. Damaged ones are passed over."""
    return [
        Score(score.name, score.value, score.comment, mark.span_id, mark.at)
        for mark, score in ScoreRecord.read_all(marks)
    ]


def typed_value(text: str) -> ScoreValue:
    """Return what someone means by a text: true, false, a number, or else a label."""
    text = text.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    number = _NUMBER.fullmatch(text)
    if number is None or not is_score_number(float(text)):
        return text
    is_whole = not any(number.groups())
    return int(text) if is_whole else float(text)


def _meant(value: ScoreValue) -> ScoreValue:
    """Return a value in the type that it was meant as. A form sends everything as text."""
    return typed_value(value) if isinstance(value, str) else value


def _comparable(value: ScoreValue) -> float | str:
    """Return a value as filters compare it. True is 1, and false is 0."""
    value = _meant(value)
    return as_key(value) if isinstance(value, str) else float(value)


def counted_scores(run: RunSummary) -> list[tuple[Score, float | None, str | None]]:
    """Return the scores that filters and sums count, each with its number or else its label.

    Those are the latest of each name, on the run and on each span.
    """
    latest = {(as_key(score.name), score.span_id): score for score in run.scores}
    counted: list[tuple[Score, float | None, str | None]] = []
    for (name, span_id), given in latest.items():
        score = Score(name, _meant(given.value), None, span_id, given.at)
        value = _comparable(given.value)
        if isinstance(value, str):
            counted.append((score, None, value))
        else:
            counted.append((score, value, None))
    return counted


def score_filter(text: str) -> ScoreFilter:
    """Read a filter such as `accuracy<0.5`, for `RunQuery.scores`. Raises SettingError."""
    found = _FILTER.fullmatch(text.strip()) if isinstance(text, str) else None
    if not found or found[3].strip()[0] in "<=>":
        raise SettingError(
            f"the score filter {text!r} must be a name, one of < <= = >= >, and a value,"
            " such as 'accuracy<0.5' or thumb=false; in a shell, put it in quotes"
        )
    sign = found[2].replace("==", "=")
    quoted = re.fullmatch('"(.*)"', found[3].strip(), re.S)
    value = _comparable(quoted[1] if quoted else found[3])
    if isinstance(value, str) and sign != "=":
        raise SettingError(f"the score filter {text!r} needs a number after {sign}, such as 0.5")
    return found[1].strip(), sign, value


def filter_text(name: str, sign: str, value: float | str) -> str:
    """Write a filter as the text that `score_filter` reads."""
    if name.endswith("!"):
        # Otherwise it would read as the sign !=, which is refused.
        name += " "
    if isinstance(value, str) and value[:1] in '<=>"':
        value = f'"{value}"'
    return f"{name}{sign}{value}"


def passes(run: RunSummary, filters: Iterable[ScoreFilter]) -> bool:
    """Whether a run has a score that passes each filter."""
    return all(_has_score(run, *each) for each in filters)


def _has_score(run: RunSummary, name: str, sign: str, wanted: float | str) -> bool:
    for score, number, label in counted_scores(run):
        value = label if isinstance(wanted, str) else number
        if score.name == name and value is not None and COMPARISONS[sign](value, wanted):
            return True
    return False

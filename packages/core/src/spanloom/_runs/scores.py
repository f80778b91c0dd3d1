"""Read a run's scores, and choose runs by them."""

import operator
import re
from collections.abc import Iterable

from spanloom._runs.labels import as_key
from spanloom._schema.errors import SettingError
from spanloom._schema.events import Mark
from spanloom._schema.records import ScoreRecord, ScoreValue, is_score_number
from spanloom._schema.run import RunSummary, Score
from spanloom._schema.sinks import ScoreFilter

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
    """What someone means by this text: true, false, a number, or else a label."""
    if (text := text.strip()).lower() in ("true", "false"):
        return text.lower() == "true"
    if (number := _NUMBER.fullmatch(text)) and is_score_number(float(text)):
        return float(text) if any(number.groups()) else int(text)
    return text


def _meant(value: ScoreValue) -> ScoreValue:
    """A form sends bools and numbers as text."""
    return typed_value(value) if isinstance(value, str) else value


def _comparable(value: ScoreValue) -> float | str:
    """True is 1 and false is 0."""
    value = _meant(value)
    return as_key(value) if isinstance(value, str) else float(value)


def counted_scores(run: RunSummary) -> list[tuple[Score, float | None, str | None]]:
    """The latest of each name on the run and on each span, with its number or else its label."""
    latest = {(as_key(each.name), each.span_id): each for each in run.scores}
    return [
        (Score(name, _meant(each.value), None, span_id, each.at), *_columns(each.value))
        for (name, span_id), each in latest.items()
    ]


def _columns(given: ScoreValue) -> tuple[float | None, str | None]:
    value = _comparable(given)
    return (None, value) if isinstance(value, str) else (value, None)


def score_filter(text: str) -> ScoreFilter:
    """Read a filter such as `accuracy<0.5`, for `RunQuery.scores`. Raises SettingError."""
    found = _FILTER.fullmatch(text.strip()) if isinstance(text, str) else None
    if not found or found[3].strip()[0] in "<=>":
        raise SettingError(
            f"the score filter {text!r} must be a name, one of < <= = >= >, and a value,"
            " such as 'accuracy<0.5' or thumb=false; in a shell, put it in quotes"
        )
    quoted = re.fullmatch('"(.*)"', found[3].strip(), re.S)
    sign, value = found[2].replace("==", "="), _comparable(quoted[1] if quoted else found[3])
    if isinstance(value, str) and sign != "=":
        raise SettingError(f"the score filter {text!r} needs a number after {sign}, such as 0.5")
    return found[1].strip(), sign, value


def filter_text(name: str, sign: str, value: float | str) -> str:
    """What `score_filter` reads as this filter."""
    needs_quotes = isinstance(value, str) and value[:1] in '<=>"'
    said = f'"{value}"' if needs_quotes else value
    return f"{name}{' ' * name.endswith('!')}{sign}{said}"


def passes(run: RunSummary, filters: Iterable[ScoreFilter]) -> bool:
    def holds(name: str, sign: str, wanted: float | str) -> bool:
        held = (
            label if isinstance(wanted, str) else number
            for score, number, label in counted_scores(run)
            if score.name == name
        )
        return any(each is not None and COMPARISONS[sign](each, wanted) for each in held)

    return all(holds(*each) for each in filters)

"""The rules, read from a TOML file and checked."""

import math
import re
import tomllib
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from spanloom import MemorySink, SettingError
from spanloom.stores import CostQuery, RunQuery, queryable, run_query

SUMS = ("cost", "runs", "unpriced_calls")
"""The metrics that are 0 when nothing runs. The others then have no value."""
SCORE = "score."
_METRICS = (*SUMS, "failure_rate", "p95_ms")
_WINDOW = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LONGEST_WINDOW = timedelta(days=366)


class Where(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Which runs a rule looks at. The names are those of the commands' filters."""

    project: str | None = None
    status: str | None = None
    session: str | None = None
    user: str | None = None
    release: str | None = None
    model: str | None = None
    tool: str | None = None
    tag: str | list[str] = []
    meta: dict[str, str | bool | int] = {}
    score: str | list[str] = []

    @property
    def may_name_a_person(self) -> bool:
        return bool(self.user or self.session or self.meta or self.tag)

    def query(self, since: datetime | None, until: datetime) -> RunQuery:
        """Choose the matching runs of a period."""
        return run_query(
            since=since,
            until=until,
            project=self.project,
            status=self.status,
            session_id=self.session,
            user_id=self.user,
            release=self.release,
            model=self.model,
            tool=self.tool,
            tags=self.tag,
            metadata=self.meta,
            score=self.score,
        )


def listed(given: str | list[str]) -> tuple[str, ...]:
    """Read a setting that is one text or several."""
    return (given,) if isinstance(given, str) else tuple(given)


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    """One table `[[tool.spanloom.alerts]]`."""

    name: Annotated[str, Meta(min_length=1, max_length=200)]
    metric: str
    window: str
    by: str | None = None
    above: float | None = None
    below: float | None = None
    times_usual: Annotated[float, Meta(gt=0)] | None = None
    min_runs: Annotated[int, Meta(ge=0)] = 1
    where: Where = Where()
    notify: str | list[str] = []
    viewer: str | None = None
    """The address at which those who are notified reach `spanloom ui`."""

    @property
    def length(self) -> timedelta:
        """The window's length. Raises SettingError."""
        length = timedelta()
        given = _WINDOW.fullmatch(self.window)
        if given:
            amount, unit = given.groups()
            length = timedelta(**{_UNITS[unit]: float(amount)})
        if not timedelta() < length <= _LONGEST_WINDOW:
            raise SettingError(f"window is {self.window!r}; give one such as 15m or 1d, up to 366d")
        return length

    @property
    def score_name(self) -> str | None:
        """The score whose mean is the metric, if any."""
        return self.metric.removeprefix(SCORE) if self.metric.startswith(SCORE) else None

    @property
    def watches_for_less(self) -> bool:
        return self.below is not None or (self.times_usual or 1) < 1

    @property
    def watches_for_silence(self) -> bool:
        return self.watches_for_less and self.metric in SUMS


def _check(rule: Rule) -> None:
    """Raise a SettingError for a rule that is wrong, or could never fire."""
    if rule.metric not in _METRICS and not rule.score_name:
        choices = ", ".join(_METRICS)
        raise SettingError(f"metric is {rule.metric!r}; choose from {choices} and score.NAME")
    limits = [each for each in (rule.above, rule.below, rule.times_usual) if each is not None]
    if len(limits) != 1 or not math.isfinite(limits[0]):
        raise SettingError("give one number, as above, below or times_usual")
    if rule.times_usual == 1:
        raise SettingError("times_usual must be over 1 for a rise, or under 1 for a fall")
    if rule.metric == "failure_rate" and ((rule.above or 0) >= 1 or (rule.below or 0) > 1):
        raise SettingError("failure_rate runs from 0 to 1, so write 5% as 0.05")
    if rule.below is not None and rule.below <= 0 and not rule.score_name:
        raise SettingError(f"{rule.metric} is never below {rule.below:g}")
    if rule.viewer is not None and not re.fullmatch(r"https?://[^\s#@]+", rule.viewer):
        raise SettingError("viewer must be an address such as https://spanloom.example.com")
    # An empty store refuses the same keys and filters as any other.
    empty = MemorySink()
    now = datetime.now().astimezone()
    runs = rule.where.query(now - rule.length, now)
    queryable(empty).costs(CostQuery(runs=runs, by="model" if rule.by is None else rule.by))


def read_rules(path: Path | None) -> list[Rule]:
    """Read the rules of this file, or else of the nearest pyproject.toml that has any."""
    if path is not None:
        rules = _rules_in(path)
        if not rules:
            raise SettingError(f"{path} has no [[tool.spanloom.alerts]]")
        return rules
    for folder in (Path.cwd(), *Path.cwd().parents):
        path = folder / "pyproject.toml"
        # A fault in another project's file must not stop the server.
        if path.is_file() and b"spanloom" in path.read_bytes():
            rules = _rules_in(path)
            if rules:
                return rules
    return []


class _Table(Struct):
    alerts: list[dict[str, Any]] = []


class _Tools(Struct):
    spanloom: _Table = msgspec.field(default_factory=_Table)


class _File(Struct):
    tool: _Tools = msgspec.field(default_factory=_Tools)


def _rules_in(path: Path) -> list[Rule]:
    try:
        file = msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), _File)
    except OSError as error:
        raise SettingError(f"{path}: {error.strerror}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise SettingError(f"{path}: {error}") from None
    rules: dict[str, Rule] = {}
    for number, table in enumerate(file.tool.spanloom.alerts, start=1):
        try:
            rule = msgspec.convert(table, Rule)
            _check(rule)
            if rule.name in rules:
                raise SettingError("another rule has that name")
        except (SettingError, msgspec.ValidationError) as error:
            raise SettingError(f"{path}: the rule {table.get('name', number)!r}: {error}") from None
        rules[rule.name] = rule
    return list(rules.values())

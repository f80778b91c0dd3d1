"""What a message says. It has names and figures, and nothing that was asked or answered."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from urllib.parse import urlencode

from msgspec import structs

from spanloom import Finding, Run, Store
from spanloom.reports import counted, duration, figure, money
from spanloom.stores import RunQuery, Tally, load_runs, queryable
from spanloom_alerts._figures import Group, Meter, Reading, narrowed, score_sum, tallies
from spanloom_alerts._rules import Rule

_LONGEST_NAME = 80
_INSPECTED_RUNS = 10
_MOST_SPANS_INSPECTED = 5000
_SUBJECTS = {
    "cost": "The cost",
    "runs": "The number of runs",
    "unpriced_calls": "The number of unpriced calls",
    "failure_rate": "The failure rate",
    "p95_ms": "The p95 latency",
}
# What a chat or a mail program would turn into a tag, a link or a mention.
_MARKUP = {r"<": "\u2039", r">": "\u203a", r"\]\(": "] (", r"://": "[://]", r"(?<!\w)@": "\uff20"}


class Message(NamedTuple):
    title: str
    """The same when an alert fires and when it is over, by which PagerDuty pairs the two."""
    body: str
    is_over: bool = False


class _Part(NamedTuple):
    """What some runs add to a figure."""

    size: float
    words: str


def plain(recorded: str) -> str:
    """Put recorded text on one short line, in which nothing is markup."""
    text = "".join(char if char.isprintable() else " " for char in recorded[:_LONGEST_NAME])
    for markup, stand_in in _MARKUP.items():
        text = re.sub(markup, stand_in, text)
    return text + "…" if len(recorded) > _LONGEST_NAME else text


class Writer:
    """Writes the messages of one rule."""

    def __init__(self, store: Store, rule: Rule, viewer: str) -> None:
        self._store = store
        self._rule = rule
        self._viewer = (rule.viewer or viewer).rstrip("/")

    def firing(self, group: Group | None, reading: Reading, at: datetime) -> Message:
        """Say what the figure was in the window that ended `at`, and why.

        `group` is None if its runs have been deleted.
        """
        lines = [self.breach(reading, at)]
        if group is not None:
            lines += self._causes(group, reading, at)
            lines.append(f"The runs: {self._viewer}/#{self.address(group, reading, at)}")
        return Message(self.title(group), "\n".join(lines))

    def breach(self, reading: Reading, at: datetime) -> str:
        """Say what the figure was, beside its limit or what is usual."""
        if reading.usual is None:
            side = "below" if self._rule.watches_for_less else "above"
            comparison = f"{side} the limit of {self._figure(reading.limit)}"
        else:
            comparison = f"where {self._figure(reading.usual)} is usual"
        return f"{self._statement(reading, at)}, {comparison}."

    def summary(self, reading: Reading | None, at: datetime, is_over: bool) -> str:
        """Say what the figure is now."""
        if reading is None or reading.value is None:
            figure = f"The last {self._rule.window} had too few runs to judge."
        else:
            figure = f"{self._statement(reading, at)}."
        return f"This alert is over. {figure}" if is_over else figure

    def title(self, group: Group | None) -> str:
        """Name the rule, and the group if it has any."""
        if self._rule.by is None:
            return self._rule.name
        key = "(deleted)" if group is None else plain(group.key or "")
        return f"{self._rule.name}: {self._rule.by} {key}"

    def address(self, group: Group, reading: Reading, at: datetime) -> str:
        """Give the viewer's address for the runs to look at, after its "#"."""
        runs = self._window(group, at)
        if self._rule.watches_for_silence:
            runs = structs.replace(runs, since=None)
        else:
            runs = self._to_blame(runs, reading)
        filters = [
            ("project", runs.project),
            ("since", runs.since and _in_address(runs.since)),
            ("until", runs.until and _in_address(runs.until + timedelta(seconds=1))),
            ("status", runs.status),
            ("user", runs.user_id),
            ("session", runs.session_id),
            ("model", runs.model),
            ("tool", runs.tool),
            ("release", runs.release),
            *(("trait", f"{name}={value}") for name, value in runs.labels),
            *(("tag", tag) for tag in runs.tags),
            *(("meta", f"{key}={value}") for key, value in runs.metadata),
            *(("score", f"{name}{sign}{value}") for name, sign, value in runs.scores),
            ("sort", {"cost": "cost", "p95_ms": "duration"}.get(self._rule.metric)),
        ]
        given = [(name, value) for name, value in filters if value]
        return urlencode(given, safe=":")

    def _window(self, group: Group, at: datetime) -> RunQuery:
        return narrowed(Meter(self._store, self._rule, at).window(), self._rule.by, group)

    def _causes(self, group: Group, reading: Reading, at: datetime) -> Iterator[str]:
        """Write the lines that say why the figure was what it was."""
        runs = self._window(group, at)
        if self._rule.watches_for_silence:
            yield from self._last_run(runs)
            return
        windows = Meter(self._store, self._rule, at).usual_windows()
        usual = [narrowed(window, self._rule.by, group) for window in windows]
        yield from self._largest_parts(runs, usual, reading)
        to_blame = self._to_blame(runs, reading)
        yield from self._commonest_error(to_blame)
        yield from self._lost_runs(to_blame)
        yield from self._findings(to_blame)

    def _statement(self, reading: Reading, at: datetime) -> str:
        subject = _SUBJECTS.get(self._rule.metric, f"The mean of the score {self._rule.score_name}")
        figure = self._figure(reading.value)
        if not reading.is_complete:
            figure = f"at least {figure}"
        return f"{subject} was {figure} in the {self._rule.window} up to {_time(at)}"

    def _figure(self, value: float | None) -> str:
        match self._rule.metric:
            case "cost":
                return money(value)
            case "failure_rate":
                return f"{(value or 0) * 100:.3g}%"
            case "p95_ms":
                return duration(value)
        return figure(value or 0)

    def _last_run(self, runs: RunQuery) -> Iterator[str]:
        if self._rule.by != "provider":
            for run in queryable(self._store).search(structs.replace(runs, since=None, limit=1)):
                yield f"The last run began at {_time(run.started_at)}."

    def _largest_parts(
        self, runs: RunQuery, usual: list[RunQuery], reading: Reading
    ) -> Iterator[str]:
        """Name the user, model and release that added most, beyond their usual part."""
        if self._rule.by == "provider":
            return
        keys = [by for by in ("user", "model", "release") if by != self._rule.by]
        parts = [self._largest_part(by, runs, usual, reading) for by in keys]
        if any(parts):
            yield f"Added most: {', '.join(filter(None, parts))}."

    def _largest_part(
        self, by: str, runs: RunQuery, usual: list[RunQuery], reading: Reading
    ) -> str | None:
        """Name the value of one key that added most, if any added more than usual."""
        found = tallies(self._store, runs, by, self._rule.metric)
        added = {group: self._part(tally, reading).size for group, tally in found.items()}
        for earlier in usual:
            for group, tally in tallies(self._store, earlier, by, self._rule.metric).items():
                if group in added:
                    added[group] -= self._part(tally, reading).size / len(usual)
        largest = max(sorted(added), key=added.__getitem__, default=None)
        if largest is None or added[largest] <= 0:
            return None
        return f"{by} {plain(largest.key or '')} ({self._part(found[largest], reading).words})"

    def _part(self, tally: Tally, reading: Reading) -> _Part:
        """Say how much some runs add to the figure, as a number and in words."""
        match self._rule.metric:
            case "cost":
                return _Part(tally.usd or 0, money(tally.usd, not tally.unpriced))
            case "runs":
                return _Part(tally.runs, counted(tally.runs, "run"))
            case "unpriced_calls":
                return _Part(tally.unpriced, counted(tally.unpriced, "call"))
            case "failure_rate":
                return _Part(tally.failed_runs, f"{tally.failed_runs:,} of {tally.runs:,} failed")
            case "p95_ms":
                return _Part(tally.duration_ms, f"{duration(tally.duration_ms)} in all")
        total, count = score_sum(tally, self._rule.metric)
        excess = total - count * (reading.limit or 0)
        words = f"{counted(count, 'score')}, mean {self._figure(total / (count or 1))}"
        return _Part(-excess if self._rule.watches_for_less else excess, words)

    def _to_blame(self, runs: RunQuery, reading: Reading) -> RunQuery:
        """Keep the runs that failed, or whose score is past the limit, if the rule is on those."""
        rule = self._rule
        if rule.metric == "failure_rate" and not rule.watches_for_less:
            return structs.replace(runs, status=runs.status or "failed")
        if rule.score_name:
            side = "<" if rule.watches_for_less else ">"
            past = rule.score_name, side, reading.limit or 0.0
            return structs.replace(runs, scores=(*runs.scores, past))
        return runs

    def _commonest_error(self, runs: RunQuery) -> Iterator[str]:
        """Name the commonest error by its type and span, since its message may quote a prompt."""
        errors = tallies(self._store, runs, "error", "runs")
        if errors:
            error = max(sorted(errors), key=lambda group: errors[group].runs)
            count = counted(errors[error].runs, "run")
            yield f"Commonest error: {plain(error.key or '')} ({count})."

    def _lost_runs(self, runs: RunQuery) -> Iterator[str]:
        """Count the runs whose process died. They have failed, but hold no error."""
        if runs.status in (None, "failed", "lost"):
            lost = structs.replace(runs, status="lost")
            for tally in tallies(self._store, lost, None, "runs").values():
                yield f"Lost, as when a process is killed: {counted(tally.runs, 'run')}."

    def _findings(self, runs: RunQuery) -> Iterator[str]:
        """Say what is found in the worst run, and what most often in the worst few."""
        sort, worst = "cost", "costliest"
        if self._rule.metric == "p95_ms":
            sort, worst = "duration", "slowest"
        query = structs.replace(runs, sort=sort, limit=_INSPECTED_RUNS)
        summaries = queryable(self._store).search(query)
        small = [run for run in summaries if run.span_count <= _MOST_SPANS_INSPECTED]
        counts: Counter[str] = Counter()
        told: list[str] = []
        for run in load_runs(self._store, small):
            found = list(dict.fromkeys(_finding_name(run, each) for each in run.findings))
            counts.update(found)
            if found and run.id == summaries[0].id:
                size = f"{money(run.cost_usd, run.cost_complete)}, {duration(run.duration_ms)}"
                told = found[:3]
                names = ", ".join(told)
                yield f"The {worst} run, {run.id[:8]} ({size.rstrip(', ')}), has: {names}."
        for name, count in counts.most_common(1):
            if count > 1 or name not in told:
                yield f"Commonest finding: {name} ({count} of the {len(small)} {worst} runs)."


def _finding_name(run: Run, finding: Finding) -> str:
    """Name a finding by its kind and span, since its own words quote arguments and results."""
    kind = plain(finding.kind).replace("_", " ")
    for span in run.spans:
        if finding.span_ids[:1] == [span.id]:
            return f"{kind} in the {plain(span.kind)} {plain(span.name)}"
    return kind


def _in_address(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"

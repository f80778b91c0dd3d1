"""One check of the rules: fire what is new, end what is over, and send what is owed."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

from msgspec import Struct, structs

from spanloom import Store
from spanloom.stores import queryable
from spanloom_alerts._figures import Group, Meter, Reading, narrowed
from spanloom_alerts._messages import Message, Writer
from spanloom_alerts._rules import Rule
from spanloom_alerts._state import REFRESH, Alert, Record, State
from spanloom_alerts._targets import Target, targets_of

_CLAIM = timedelta(minutes=5)
_RETRY_AFTER_END = timedelta(days=1)
_ABANDONED = timedelta(days=35)


class Outcome(Struct):
    """What a check did about one alert."""

    rule: str
    key: str | None
    state: str
    """`firing` or `over`."""
    value: float | None
    limit: float | None
    title: str
    message: str
    sent: int = 0
    failures: list[str] = []


def failures_of(outcomes: Iterable[Outcome]) -> list[str]:
    """List the deliveries that failed, each once."""
    return list(dict.fromkeys(failure for outcome in outcomes for failure in outcome.failures))


class Checker:
    """Checks rules against a store. Making one refuses a wrong URL."""

    def __init__(self, store: Store, rules: list[Rule]) -> None:
        self._store = store
        self._rules = [(rule, targets_of(rule)) for rule in rules]

    def check(self, viewer: str, now: datetime, *, dry_run: bool = False) -> Iterator[Outcome]:
        """Yield an outcome for each alert that is firing, or has just ended."""
        # Read before measuring, so that an older figure cannot end another server's newer alert.
        state = State(self._store, read_only=dry_run)
        for rule, targets in self._rules:
            check = _RuleCheck(self._store, state, rule, targets, viewer, now)
            yield from check.outcomes(dry_run)
        for name, record in state.records().items():
            # Its rule has been removed or changed.
            if not dry_run and now - record.alert.checked_at > _ABANDONED:
                state.replace(name, None)


class _RuleCheck:
    """One check of one rule."""

    def __init__(
        self,
        store: Store,
        state: State,
        rule: Rule,
        targets: list[Target],
        viewer: str,
        now: datetime,
    ) -> None:
        self._store = store
        self._state = state
        self._rule = rule
        self._targets = {state.hashed(target.written): target for target in targets}
        self._writer = Writer(store, rule, viewer)
        self._meter = Meter(store, rule, now)
        self._now = now
        self._failures: dict[str, str] = {}
        """A target that has failed is not tried again until the next check."""

    def outcomes(self, dry_run: bool) -> Iterator[Outcome]:
        """Judge the rule's stored alerts and its new ones. Unless `dry_run`, act on each."""
        prefix = self._state.prefix(self._rule)
        records = self._state.records(prefix)
        groups = {name: self._state.group_of(name, record) for name, record in records.items()}
        unnamed = {name for name, group in groups.items() if group is None}
        readings = self._meter.readings({group for group in groups.values() if group is not None})
        for group, reading in sorted(readings.items()):
            name = prefix + self._state.hashed(group)
            if reading.is_breach or name in records:
                groups[name] = group

        for name, known in groups.items():
            stored = records.get(name)
            current = None if known is None else readings[known]
            record = self._advanced(stored, known, current, needs_run=name in unnamed)
            outcome = self._outcome(record, known, current)
            if not dry_run:
                self._settle(name, stored, record, known, outcome)
            elif current and not record.ended_at:
                outcome.message = self._writer.firing(known, current, self._now).body
            yield outcome

    def _outcome(self, record: Record, group: Group | None, reading: Reading | None) -> Outcome:
        is_over = record.ended_at is not None
        return Outcome(
            rule=self._rule.name,
            key=group.key if group else None,
            state="over" if is_over else "firing",
            value=reading.value if reading else None,
            limit=record.alert.limit,
            title=self._writer.title(group),
            message=self._writer.summary(reading, self._now, is_over),
        )

    def _advanced(
        self, stored: Record | None, group: Group | None, reading: Reading | None, needs_run: bool
    ) -> Record:
        """Give the record that goes with the latest reading."""
        if group is None or reading is None or not reading.is_breach:
            assert stored is not None
            return structs.replace(stored, ended_at=stored.ended_at or self._now)
        if stored is None or stored.ended_at:
            # Whoever has not heard that it was over need not hear that it is back.
            told = stored.told - stored.told_over if stored else frozenset()
            where = None if self._rule.where.may_name_a_person else self._rule.where
            alert = self._alert(group, reading)
            return Record(alert, reading, self._run_of(group), told=told, where=where)
        if needs_run or self._now - stored.alert.checked_at > REFRESH:
            alert = structs.replace(stored.alert, checked_at=self._now)
            return structs.replace(stored, alert=alert, run_id=self._run_of(group))
        return stored

    def _alert(self, group: Group, reading: Reading) -> Alert:
        rule = self._rule
        return Alert(
            rule=rule.name,
            metric=rule.metric,
            window=rule.window,
            project=rule.where.project,
            by=rule.by,
            key=group.key if rule.by == "provider" else None,
            value=reading.value,
            limit=reading.limit,
            fired_at=self._now,
            checked_at=self._now,
        )

    def _run_of(self, group: Group) -> str | None:
        """Find a run from which the group's key can be read later."""
        if self._rule.by in (None, "provider"):
            return None
        runs = narrowed(self._rule.where.query(None, self._now), self._rule.by, group)
        found = queryable(self._store).search(structs.replace(runs, limit=1))
        return found[0].id if found else None

    def _settle(
        self,
        name: str,
        stored: Record | None,
        record: Record,
        group: Group | None,
        outcome: Outcome,
    ) -> None:
        """Store the record, and send its messages, unless another process is doing so."""
        if stored and stored.claimed_until and stored.claimed_until > datetime.now(UTC):
            return
        if self._owed(record):
            claimed = structs.replace(record, claimed_until=datetime.now(UTC) + _CLAIM)
            if not self._state.replace(name, claimed):
                return
            stored = claimed
            record = self._send(record, group, outcome)
        record = structs.replace(record, claimed_until=None)
        is_done = record.ended_at and (
            not self._owed(record) or self._now - record.ended_at > _RETRY_AFTER_END
        )
        if is_done:
            self._state.replace(name, None)
        elif record != stored:
            self._state.replace(name, record)

    def _owed(self, record: Record) -> list[str]:
        """List the targets that have not heard of the alert's present state."""
        heard = record.told_over if record.ended_at else record.told
        return [target for target in self._targets if target not in heard]

    def _send(self, record: Record, group: Group | None, outcome: Outcome) -> Record:
        """Send what is owed. A target that missed the alert hears of it before its end."""
        untold = [target for target in self._owed(record) if target not in record.told]
        if untold:
            message = self._writer.firing(group, record.reading, record.alert.fired_at)
            reached = self._deliver(message, untold, outcome)
            record = structs.replace(record, told=record.told | reached)
            if not record.ended_at:
                outcome.message = message.body
        if record.ended_at:
            waiting = [target for target in self._owed(record) if target in record.told]
            message = Message(outcome.title, outcome.message, is_over=True)
            reached = self._deliver(message, waiting, outcome)
            record = structs.replace(record, told_over=record.told_over | reached)
        return record

    def _deliver(self, message: Message, targets: list[str], outcome: Outcome) -> set[str]:
        """Send a message, note in `outcome` how that went, and return the targets reached."""
        reached = set()
        for target in targets:
            failure = self._failures.get(target) or self._targets[target].send(message)
            if failure:
                self._failures[target] = failure
                outcome.failures.append(failure)
            else:
                reached.add(target)
        outcome.sent += len(reached)
        return reached

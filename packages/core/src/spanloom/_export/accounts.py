"""What this process knows of one shared budget in one period, and the calls that wait on it.

All of it is read and changed under `lock`.
"""

import functools
import hashlib
import time
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from msgspec import structs

from spanloom._privacy.policy import Policy
from spanloom._safety.forks import ForkLock, random_id
from spanloom._schema.budgets import BudgetAnswer, BudgetReport, Limits, Per, Spending

lock = ForkLock()
"""The one lock of all budgets. Nobody holds it while a store is asked."""

WAIT_SECONDS = 1.0
"""How long a call waits for the store."""


class AccountName(NamedTuple):
    """What tells one account from another."""

    project: str
    key: str
    per: Per | None
    ends_at: datetime | None


class Privacy(NamedTuple):
    """How a key is to be masked, and the user whom it names."""

    policy: Policy
    user_id: str | None


class Ticket:
    """One call's request to one account."""

    def __init__(self, account: "Account", limits: Limits, is_strict: bool) -> None:
        self.account = account
        self.limits = limits
        self.is_strict = is_strict
        self.deadline = time.monotonic() + WAIT_SECONDS
        self.is_granted: bool | None = None
        """None while it waits."""
        self.obstacle: str | None = None
        """What was wrong with the store, if the call is refused for that."""
        self.wakers: list[Callable[[], object]] = []
        """Called once it is decided."""

    def decide(self, is_granted: bool) -> None:
        """Grant or refuse the call, or change that. Only a granted call is counted."""
        self.account.add(calls=is_granted - bool(self.is_granted))
        self.account.waiting.pop(self, None)
        self.is_granted = is_granted
        while self.wakers:
            self.wakers.pop()()

    def decide_alone(self, obstacle: str | None, must_refuse: bool = False) -> None:
        """Decide without the store, by what it last said and what was spent here since."""
        if obstacle is not None and (self.is_strict or must_refuse):
            self.obstacle = obstacle
        self.decide(self.obstacle is None and self.limits.used(self.account.total) < 1)


class Account:
    """This process's share of a key's spending, and the other shares as last heard of."""

    def __init__(self, name: AccountName) -> None:
        self.name = name
        self.limits = Limits()
        self.waiting: dict[Ticket, None] = {}
        self.privacy: Privacy | None = None
        self.used_at = time.monotonic()
        self.is_erased = False
        """True from an erasure to the next call. What earlier calls cost is then dropped."""
        self._begin_share()

    def _begin_share(self) -> None:
        self._share = random_id()
        self._reports = 0
        self._is_known = False
        self._usd = 0.0
        self._tokens = 0
        self._calls = 0
        self._others = Spending()
        self.stored_privacy: Privacy | None = None

    @functools.cached_property
    def _key_hash(self) -> str:
        # The masked key will not do, since an anonymizer may make many keys alike.
        return hashlib.sha256(self.name.key.encode()).hexdigest()[:32]

    @property
    def own(self) -> Spending:
        return Spending(max(self._usd, 0), max(self._tokens, 0), max(self._calls, 0))

    @property
    def total(self) -> Spending:
        return self._others + self.own

    def add(self, calls: int = 0, tokens: int = 0, usd: float = 0) -> None:
        if not self.is_erased:
            self._calls += calls
            self._tokens += tokens
            self._usd += usd

    def report(self, tickets: list[Ticket] | None) -> BudgetReport:
        """Make the next report. Without a list of tickets, it says nothing of calls."""
        self._reports += 1
        report = BudgetReport(
            project=self.name.project,
            key_hash=self._key_hash,
            per=self.name.per,
            ends_at=self.name.ends_at,
            limits=self.limits,
            share=self._share,
            number=self._reports,
            is_known=self._is_known,
            spent=self.own,
        )
        if tickets is None:
            return report
        return structs.replace(report, wanted=[ticket.limits for ticket in tickets])

    def take_answer(self, report: BudgetReport, answer: BudgetAnswer) -> bool:
        """Note what the store has said. False if the share has been erased, and begun anew."""
        if report.share != self._share:
            return False
        if answer.is_erased:
            self._begin_share()
            self.is_erased = not self.waiting
            return False
        self._is_known = True
        self._others = answer.others
        return True

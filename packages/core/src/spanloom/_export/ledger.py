"""Keep the accounts of shared budgets in step with their store, from our threads.

A store has two lanes. One asks for the calls that wait. The other reports what calls have cost, and
masks the keys, so that no call waits behind that.
"""

import contextlib
import math
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from spanloom._export import accounts, pool
from spanloom._export.accounts import Account, AccountName, Privacy, Ticket, lock
from spanloom._export.exporter import PREPARING
from spanloom._privacy.cleaner import Cleaner
from spanloom._safety.forks import in_forked_child
from spanloom._safety.guard import counts, report, warn, warn_of_loss
from spanloom._schema.budgets import (
    LONGEST_KEY,
    MOST_REPORTS,
    BudgetAnswer,
    BudgetReport,
    BudgetStore,
    Limits,
)
from spanloom._schema.errors import SettingError, SpanloomError, StoreBusyError

if TYPE_CHECKING:
    from spanloom._stores.budget_spool import BudgetSpool

_MOST_TICKETS = 200
_SHORT_PAUSE = 0.05
_LONG_PAUSE = 1.0
_IDLE_SECONDS = 3600.0
_QUIET_SECONDS = 60.0
_FLUSH_SECONDS = 3.0

ledgers: dict[object, "Ledger"] = {}
"""By the store's URI, or the id of its object."""


class _Sent(NamedTuple):
    account: Account
    report: BudgetReport
    tickets: list[Ticket]
    privacy: Privacy | None
    """That of the key, if the report is to bring it."""


class _Lane:
    """A job of the pool. It sends one request at a time, for all accounts that have news."""

    is_process_wide = True

    def __init__(self, ledger: "Ledger", store: BudgetStore, asks_for_calls: bool) -> None:
        self._ledger = ledger
        self._store = store
        self._asks_for_calls = asks_for_calls
        self._news: dict[Account, None] = {}
        self._sending: list[_Sent] = []
        self._may_find_spooled = asks_for_calls
        """True at first, and after a failure, during which another process may have ended."""
        self.due = 0.0
        self.in_sink_since = math.inf
        self.failed_at = -math.inf
        """When the latest request began that failed in a way which waiting does not mend."""

    @property
    def has_work(self) -> bool:
        return bool(self._news or self._sending)

    def unreported(self) -> list[Account]:
        """List the accounts whose news the store has not confirmed."""
        return [*self._news, *(sent.account for sent in self._sending)]

    def add(self, account: Account, at_once: bool) -> None:
        self._news[account] = None
        if at_once or self not in pool.scheduled:
            self.hurry()

    def hurry(self) -> None:
        self.due = 0.0
        pool.scheduled[self] = None
        pool.wake_by(0.0, jobs=len(pool.scheduled))

    def step(self) -> None:
        """Send the news of some accounts, and act on the answer."""
        with lock:
            if not self._news:
                return
            # The lane must not seem idle between the two lists.
            batch = [self._prepare(account) for account in list(self._news)[:MOST_REPORTS]]
            self._sending = batch
            for sent in batch:
                del self._news[sent.account]
        began = time.monotonic()
        try:
            reports = [_with_key(sent) for sent in batch]
            began = self.in_sink_since = time.monotonic()
            self._send_spooled()
            answered = list(zip(batch, self._store.spend(reports), strict=True))
        except Exception as error:
            with lock:
                self._fail(batch, error, began)
        else:
            with lock:
                for sent, answer in answered:
                    self._settle(sent, answer)
                if self._asks_for_calls and time.monotonic() - began < accounts.WAIT_SECONDS:
                    self._ledger.note_answer()
                if self._news:
                    self.due = 0.0
        finally:
            self.in_sink_since = math.inf
            self._sending = []

    def _send_spooled(self) -> None:
        """Tell the store what processes spent that ended while it was away."""
        if self._may_find_spooled and self._ledger.spool is not None:
            self._ledger.spool.send_to(self._store)
        self._may_find_spooled = False

    def _prepare(self, account: Account) -> _Sent:
        if self._asks_for_calls:
            tickets = list(account.waiting)[:_MOST_TICKETS]
            return _Sent(account, account.report(tickets), tickets, None)
        privacy = None if account.privacy == account.stored_privacy else account.privacy
        return _Sent(account, account.report(None), [], privacy)

    def _settle(self, sent: _Sent, answer: BudgetAnswer) -> None:
        """Decide the calls that an answer is about, and see whether the store must hear more."""
        account = sent.account
        is_behind = False
        if account.take_answer(sent.report, answer):
            account.stored_privacy = sent.privacy or account.stored_privacy
            for ticket, is_granted in zip(sent.tickets, answer.granted, strict=True):
                if ticket.is_granted is None:
                    ticket.decide(is_granted)
            # A call may have stopped waiting meanwhile, and been decided otherwise.
            is_behind = account.own.calls != sent.report.spent.calls + sum(answer.granted)
        if self._asks_for_calls and (is_behind or account.waiting):
            self._news[account] = None
        if account.is_erased:
            self._ledger.drop_news(account)

    def drop(self, account: Account) -> None:
        self._news.pop(account, None)

    def _fail(self, batch: list[_Sent], error: Exception, began: float) -> None:
        """Keep the news for the next try. A busy store is tried again while a call can wait."""
        self._news.update(dict.fromkeys(sent.account for sent in batch))
        is_busy = isinstance(error, StoreBusyError)
        if not is_busy:
            self.failed_at = began
        self.due = time.monotonic() + _LONG_PAUSE
        cause = str(error)
        if not isinstance(error, SpanloomError):
            report("reporting to a shared budget", error)
            cause = f"it failed with {type(error).__name__}"
        if not self._asks_for_calls:
            return
        self._may_find_spooled = True
        self._ledger.note_failure(cause, is_unfit=isinstance(error, SettingError))
        for ticket in [each for account in self._news for each in account.waiting]:
            if is_busy and time.monotonic() < ticket.deadline:
                self.due = time.monotonic() + _SHORT_PAUSE
            else:
                self._ledger.give_up(ticket)


class _Lanes(NamedTuple):
    calls: _Lane
    costs: _Lane


def _with_key(sent: _Sent) -> BudgetReport:
    """Add the key and its user to a report, masked as a run's user id is."""
    if sent.privacy is None:
        return sent.report
    policy, user_id = sent.privacy
    cleaner = Cleaner(policy, lambda how: counts.update(["anonymizer_failures"]))
    with PREPARING if policy.anonymizers else contextlib.nullcontext():
        key = cleaner.label(sent.account.name.key)[:LONGEST_KEY]
        user_id = user_id and cleaner.label(user_id)[:LONGEST_KEY]
    return structs.replace(sent.report, key=key, user_id=user_id)


class Ledger:
    """The accounts of one store. With no store, this process keeps them to itself.

    The caller of each method holds the lock.
    """

    def __init__(
        self,
        store: BudgetStore | None,
        close: Callable[[], None] | None = None,
        spool: "BudgetSpool | None" = None,
    ) -> None:
        self._store = store
        self.close = close
        """Closes the store, if it was opened for this."""
        self.spool = spool
        self.start_afresh()

    def start_afresh(self) -> None:
        """Begin without accounts, as a forked child must."""
        self._accounts: dict[AccountName, Account] = {}
        self._swept_at = time.monotonic()
        self._warned_at = -math.inf
        self.obstacle: str | None = None
        """Why calls do not wait for the store, while they do not."""
        self._latest_error: str | None = None
        self.is_unfit = False
        """Whether the store has said that it keeps no budgets."""
        self.lanes: _Lanes | None = None
        if self._store is not None:
            self.lanes = _Lanes(
                calls=_Lane(self, self._store, asks_for_calls=True),
                costs=_Lane(self, self._store, asks_for_calls=False),
            )

    def busy_lanes(self) -> list[_Lane]:
        """List the lanes that have news or a request. This alone needs no lock."""
        return [lane for lane in self.lanes or () if lane.has_work]

    def account(self, name: AccountName) -> Account:
        """Return an account, which is opened at its first use."""
        now = time.monotonic()
        if now - self._swept_at > _IDLE_SECONDS:
            self._swept_at = now
            self._forget_idle(now)
        account = self._accounts.get(name)
        if account is None:
            account = self._accounts[name] = Account(name)
        account.used_at = now
        return account

    def _forget_idle(self, now: float) -> None:
        # Without the store, only the accounts know what has been spent.
        if self.lanes and self.obstacle is None:
            for name, account in list(self._accounts.items()):
                if now - account.used_at > _IDLE_SECONDS:
                    del self._accounts[name]

    def ask(self, account: Account, limits: Limits, is_strict: bool) -> Ticket:
        """Ask for one call. This does not wait."""
        ticket = Ticket(account, limits, is_strict)
        account.limits = limits
        account.is_erased = False
        account.waiting[ticket] = None
        if not self.lanes or (self.obstacle and not (is_strict or self.is_unfit)):
            self._decide_alone(ticket)
        elif account.privacy == account.stored_privacy:
            # The request brings the costs along.
            self.drop_news(account)
        self.report_calls(account)
        return ticket

    def note_answer(self) -> None:
        """The store has answered in time, so calls wait for it again."""
        self.obstacle = None
        self._latest_error = None
        self.is_unfit = False

    def note_failure(self, cause: str, is_unfit: bool) -> None:
        self._latest_error = cause
        self.is_unfit = is_unfit

    def give_up(self, ticket: Ticket) -> None:
        """Decide a call for which the store has had its time. Later ones then do not wait."""
        if ticket.is_granted is not None:
            return
        self.obstacle = self._latest_error or "it has not answered in time"
        self._decide_alone(ticket)
        self.report_calls(ticket.account)

    def _decide_alone(self, ticket: Ticket) -> None:
        ticket.decide_alone(self.obstacle, self.is_unfit)
        if self.obstacle is None or ticket.obstacle is not None:
            return
        if time.monotonic() - self._warned_at > _QUIET_SECONDS:
            self._warned_at = time.monotonic()
            warn(
                "until their store is back, shared budgets count only this process's new calls: "
                f"{self.obstacle}"
            )

    def report_calls(self, account: Account) -> None:
        """Have the store hear of an account's calls, and say what the other processes spent."""
        if self.lanes and not account.is_erased:
            self.lanes.calls.add(account, at_once=bool(account.waiting) or self.obstacle is None)

    def report_costs(self, account: Account) -> None:
        """Have the store hear what an account's calls have cost, and its key if it lacks that."""
        if self.lanes and not account.is_erased:
            self.lanes.costs.add(account, at_once=self.obstacle is None)

    def drop_news(self, account: Account) -> None:
        for lane in self.lanes or ():
            lane.drop(account)


def _busy_lanes() -> list[_Lane]:
    return [lane for ledger in list(ledgers.values()) for lane in ledger.busy_lanes()]


def wait_until_reported(timeout: float) -> bool:
    """Give the stores a few seconds to take all news, and return whether they have it."""
    began = time.monotonic()
    give_up = began + min(timeout, _FLUSH_SECONDS)
    for lane in _busy_lanes():
        lane.hurry()
    while time.monotonic() < give_up and not sys.is_finalizing():
        if all(lane.failed_at >= began for lane in _busy_lanes()):
            break
        if not pool.work_if_no_thread_can():
            time.sleep(0.002)
    return not _busy_lanes()


def spool_unreported() -> None:
    """Keep for the next start what the stores have not heard of, or say that it is lost."""
    for ledger in list(ledgers.values()):
        with lock:
            unreported = {account for lane in ledger.busy_lanes() for account in lane.unreported()}
            # They go without their keys, so that none can bring back a user who is erased.
            reports = [account.report([]) for account in unreported]
        if reports:
            warn_of_loss(_spool(ledger, reports))


def _spool(ledger: Ledger, reports: list[BudgetReport]) -> str:
    """Keep reports on disk if that can be done, and say what has become of them."""
    if ledger.spool is not None and not ledger.is_unfit:
        with contextlib.suppress(OSError):
            ledger.spool.add(reports)
            folder = ledger.spool.folder
            return f"a shared budget's last calls wait in {folder}, until the next start"
    return "a shared budget may lack this process's last calls: its store was away"


def close_ledgers() -> None:
    """Close the stores that were opened for budgets, unless a request may be under way."""
    for ledger in list(ledgers.values()):
        if ledger.close is not None and not ledger.busy_lanes():
            ledger.close()


def forget_ledgers(timeout: float) -> None:
    """Drop all accounts, and the news that their stores do not take now, as after a test."""
    wait_until_reported(timeout)
    for lane in _busy_lanes():
        pool.scheduled.pop(lane, None)
    close_ledgers()
    ledgers.clear()


def _leave_to_parent() -> None:
    for ledger in ledgers.values():
        ledger.start_afresh()


in_forked_child(_leave_to_parent)

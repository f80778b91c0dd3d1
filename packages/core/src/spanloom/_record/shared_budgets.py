"""The app's side of budgets that processes share: find the store, ask it, and wait for it."""

import contextlib
import functools
import sys
import threading
import time
import weakref
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from spanloom._calls.http import hooks
from spanloom._export import pool
from spanloom._export.accounts import Account, AccountName, Privacy, Ticket, lock
from spanloom._export.ledger import Ledger, ledgers
from spanloom._plugins import uris
from spanloom._privacy.policy import Policy
from spanloom._record.scope import Scope
from spanloom._reports.formats import counted, money
from spanloom._schema.budgets import BudgetStore, Limits, Per, Spending, names_user, period_end
from spanloom._schema.errors import BudgetExceeded, SettingError
from spanloom._schema.sinks import TraceSink
from spanloom._settings import settings, watchers
from spanloom._stores.budget_spool import BudgetSpool

_TRIO_LOOK_SECONDS = 0.002
_own_ledgers: "weakref.WeakKeyDictionary[object, Ledger]" = weakref.WeakKeyDictionary()
"""Those of tests and replays, which must not use up a real budget."""


class Cap(NamedTuple):
    """A shared budget, with the store and the project that it was entered under."""

    ledger: Ledger
    project: str
    key: str
    per: Per | None
    limits: Limits
    is_strict: bool

    def account(self) -> Account:
        """Return the account of the current period."""
        ends_at = period_end(self.per, datetime.now(UTC))
        return self.ledger.account(AccountName(self.project, self.key, self.per, ends_at))


def find_ledger() -> Ledger:
    """Return the ledger of the first store that keeps budgets. Raises if there is none."""
    if settings.only_watchers_record():
        return _own_ledgers.setdefault(watchers.active[-1], Ledger(None))
    if getattr(hooks.interceptor, "is_replay", False):
        return _own_ledgers.setdefault(hooks.interceptor, Ledger(None))
    targets = settings.default_targets()
    if watchers.recorder:
        targets = [watchers.recorder.uri, *targets]
    for target in targets:
        ledger = _ledger_of(target)
        if ledger is not None:
            return ledger
    from spanloom._stores.memory import MemorySink

    if targets and all(isinstance(each, MemorySink) for each in targets):
        return _own_ledgers.setdefault(targets[0], Ledger(None))
    names = [uris.shown(each) if isinstance(each, str) else type(each).__name__ for each in targets]
    raise SettingError(
        "a budget with a key needs a store that processes can share it in: SQLite, PostgreSQL or "
        f"a server on one of those. Runs go to {', '.join(names) or 'no store'}"
    )


def _ledger_of(target: TraceSink | str) -> Ledger | None:
    name = target if isinstance(target, str) else id(target)
    if name not in ledgers:
        # This loads the store's code, which our threads must not. It connects only when used.
        store = uris.open_sink(target) if isinstance(target, str) else target
        close = None if store is target else store.close
        if isinstance(store, BudgetStore):
            ledgers.setdefault(name, Ledger(store, close, _spool_of(target, store)))
        elif close is not None:
            close()
    return ledgers.get(name)


def _spool_of(target: TraceSink | str, store: BudgetStore) -> BudgetSpool | None:
    """Return a store's spool, or None if another process could not tell that it has this store."""
    # A server's URI is not enough, since the API key decides the project.
    place = getattr(store, "spool_name", None) or getattr(store, "path", None)
    if place is None and isinstance(target, str):
        place = uris.shown(target)
    return None if place is None else BudgetSpool(str(place))


def merged(caps: Iterable[Cap]) -> tuple[Cap, ...]:
    """Make one of the caps that share an account, so that a call counts there once."""
    found: dict[object, Cap] = {}
    for cap in caps:
        name = cap.ledger, cap.project, cap.key, cap.per
        other = found.get(name)
        if other is not None:
            limits = _lowest(cap.limits, other.limits)
            found[name] = cap._replace(limits=limits, is_strict=cap.is_strict or other.is_strict)
        else:
            found[name] = cap
    return tuple(found.values())


def _lowest(one: Limits, other: Limits) -> Limits:
    lowest = {}
    for field in Limits.__struct_fields__:
        given = {getattr(one, field), getattr(other, field)} - {None}
        if given:
            lowest[field] = min(given)
    return Limits(**lowest)


def limit_reached(limits: Limits, usd: float, tokens: int, calls: int) -> str | None:
    """Say which limit is reached, if one is."""
    if limits.calls is not None and calls >= limits.calls:
        return f"the budget of {counted(limits.calls, 'model call')} is used up"
    if limits.tokens is not None and tokens >= limits.tokens:
        return f"{tokens:,} tokens are spent, of a budget of {limits.tokens:,}"
    if limits.usd is not None and usd >= limits.usd:
        return f"{money(usd)} is spent, of a budget of {money(limits.usd)}"
    return None


def _refusal(account: Account, limits: Limits, spent: Spending) -> BudgetExceeded:
    """Word a refusal. It leaves the key out, since apps log it and show it."""
    reason = limit_reached(limits, spent.usd, spent.tokens, spent.calls) or "the budget is used up"
    ends_at = account.name.ends_at
    if ends_at is None:
        return BudgetExceeded(reason)
    ending = f"its {account.name.per} ends at {ends_at:%Y-%m-%d %H:%M} UTC"
    refusal = BudgetExceeded(f"{reason}; {ending}")
    refusal.resets_at = ends_at
    return refusal


def known_refusal(caps: Iterable[Cap]) -> BudgetExceeded | None:
    """Refuse a call by what the store last said. The caller holds the lock."""
    for cap in caps:
        account = cap.account()
        spent = account.total + Spending(calls=len(account.waiting))
        if cap.limits.used(spent) >= 1:
            # An erasure may have freed the budget since.
            account.limits = cap.limits
            cap.ledger.report_calls(account)
            return _refusal(account, cap.limits, spent)
    return None


def charge(
    caps: Iterable[Cap], scope: Scope, calls: int = 0, tokens: int = 0, usd: float = 0
) -> None:
    """Add what a call has cost, and have the store told. The caller holds the lock."""
    for cap in caps:
        account = cap.account()
        account.limits = cap.limits
        if calls:
            # Nobody asked for this call, so nothing else would end an erasure.
            account.is_erased = False
        account.add(calls, tokens, usd)
        account.privacy = _privacy(cap.key, scope)
        cap.ledger.report_costs(account)
        if calls:
            cap.ledger.report_calls(account)


def report_keys(caps: Iterable[Cap], scope: Scope) -> None:
    """Have the store told the keys that it lacks. The caller holds the lock."""
    for cap in caps:
        account = cap.account()
        account.privacy = _privacy(cap.key, scope)
        if account.privacy != account.stored_privacy:
            cap.ledger.report_costs(account)


def _privacy(key: str, scope: Scope) -> Privacy:
    policy = scope.policy
    user_id = None
    for run in scope.runs:
        policy = functools.reduce(Policy.adding, run.anonymizers, policy)
        if run.user_id and names_user(key, run.user_id):
            user_id = run.user_id
    return Privacy(policy, user_id)


def may_wait() -> bool:
    """Whether this thread may wait for a store: it is not ours, and runs no event loop."""
    asyncio = sys.modules.get("asyncio.events")
    if asyncio is not None and asyncio._get_running_loop() is not None:
        return False
    return not (pool.is_ours.get() or _is_in_trio())


def _is_in_trio() -> bool:
    try:
        sys.modules["trio.lowlevel"].current_task()
    except (KeyError, AttributeError, RuntimeError):
        return False
    return True


class Permit:
    """One call's tickets, one for each of its shared budgets. It is made under the lock."""

    def __init__(self, caps: Iterable[Cap]) -> None:
        self._tickets = {
            cap.ledger.ask(cap.account(), cap.limits, cap.is_strict): cap.ledger for cap in caps
        }

    @property
    def is_pending(self) -> bool:
        return any(ticket.is_granted is None for ticket in self._tickets)

    def wait(self) -> None:
        """Block until each ticket is decided: by its store, or without it once its time is up."""
        for ticket, ledger in self._tickets.items():
            decided = threading.Lock()
            decided.acquire()
            with lock:
                if ticket.is_granted is not None:
                    continue
                ticket.wakers.append(decided.release)
            while ticket.is_granted is None and pool.work_if_no_thread_can():
                pass
            if not decided.acquire(timeout=_seconds_left(ticket)):
                with lock:
                    ledger.give_up(ticket)

    async def wait_async(self) -> None:
        """Like `wait`, but the event loop goes on."""
        for ticket, ledger in self._tickets.items():
            if _is_in_trio():
                while ticket.is_granted is None and _seconds_left(ticket):
                    await sys.modules["trio"].sleep(_TRIO_LOOK_SECONDS)
            else:
                await _wait_in_asyncio(ticket)
            with lock:
                ledger.give_up(ticket)

    def refusal(self) -> BudgetExceeded | None:
        """Return the first refusal so far."""
        for ticket in self._tickets:
            if ticket.obstacle is not None:
                return BudgetExceeded(f"a shared budget cannot ask its store: {ticket.obstacle}")
            if ticket.is_granted is False:
                return _refusal(ticket.account, ticket.limits, ticket.account.total)
        return None

    def close(self, was_used: bool) -> None:
        """Count the call if it was made, and not otherwise, whatever the stores have said."""
        for ticket, ledger in self._tickets.items():
            if ticket.is_granted is not was_used:
                ticket.decide(was_used)
                ledger.report_calls(ticket.account)


def _seconds_left(ticket: Ticket) -> float:
    return max(ticket.deadline - time.monotonic(), 0)


async def _wait_in_asyncio(ticket: Ticket) -> None:
    import asyncio

    loop = asyncio.get_running_loop()
    decided = asyncio.Event()

    def wake() -> None:
        # The loop may have closed.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(decided.set)

    with lock:
        if ticket.is_granted is not None:
            return
        ticket.wakers.append(wake)
    timer = loop.call_later(_seconds_left(ticket), decided.set)
    try:
        await decided.wait()
    finally:
        timer.cancel()

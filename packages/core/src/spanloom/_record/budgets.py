"""Limits on what model calls may spend: the one place where we stop the app on purpose."""

import math
from types import FrameType
from typing import Self, get_args

from msgspec import structs

from spanloom._calls.bill import billed_once
from spanloom._calls.prices import overrides
from spanloom._calls.prices.quote import Quote, how_to_price, priced, quote
from spanloom._export.accounts import lock
from spanloom._export.records import next_number
from spanloom._plugins import adapters
from spanloom._record import context, handoffs, shared_budgets
from spanloom._record.context import BudgetBlock, budget_blocks, budgets_in_force, find_span
from spanloom._record.live_span import LiveSpan
from spanloom._record.scope import Scope
from spanloom._record.shared_budgets import Cap, Permit, limit_reached
from spanloom._runs.totals import Totals, totals
from spanloom._safety.guard import warn_once
from spanloom._schema.budgets import LONGEST_KEY, Limits, Per
from spanloom._schema.errors import BudgetExceeded, SettingError
from spanloom._schema.span import Span
from spanloom._settings.settings import get_project, is_disabled


class Budget:
    """Limits on model calls, and what has been spent under them. Made by `budget`.

    Enter it again, anywhere, to put more work under the same limits.
    """

    def __init__(
        self, limits: Limits, key: str | None = None, per: Per | None = None, strict: bool = False
    ) -> None:
        self._limits = limits
        self._key = key
        self._per = per
        self._is_strict = strict
        self._cap: Cap | None = None
        """Set when a budget with a key is entered. The store then decides, not `spent_usd`."""
        self.spent_usd = 0.0
        """Counted only if there is a limit in dollars, or a key."""
        self.spent_tokens = 0
        self.spent_calls = 0
        self._untraced_calls = 0
        """Admitted outside any span, and not seen since."""
        self._untraced_permits: list[Permit] = []

    def _spend(self, calls: int = 0, tokens: int = 0, usd: float = 0) -> None:
        """Add to what has been spent. The caller holds the lock."""
        self.spent_calls += calls
        self.spent_tokens += tokens
        if self._limits.usd is not None or self._cap:
            self.spent_usd = round(self.spent_usd + usd, 15)

    def __enter__(self) -> Self:
        if self._key is not None and not is_disabled():
            ledger = shared_budgets.find_ledger()
            project = get_project()
            self._cap = Cap(ledger, project, self._key, self._per, self._limits, self._is_strict)
        handoffs.install_wrappers()
        span = find_span()
        block = BudgetBlock(self, span.scope.trace if span else None, next_number())
        budget_blocks.set((*budget_blocks.get(), block))
        generator = context.entering_generator()
        if generator is not None:
            context.hold_in_generator(generator, block)
        return self

    def __exit__(self, *exception: object) -> None:
        generator = context.entering_generator() if context.generator_blocks else None
        self._close_block(generator)
        if self._untraced_calls:
            warn_once(
                "a run under a budget is not traced, so its tokens and dollars are not counted"
            )
        if not (self.spent_calls or adapters.enabled or is_disabled()):
            warn_once("a budget saw no model call, and no adapter is on; call spanloom.autolog()")

    def _close_block(self, generator: FrameType | None) -> None:
        """End the innermost block of this budget. A generator may have begun it elsewhere."""
        entered = budget_blocks.get()
        held = context.generator_blocks.get(generator, ()) if generator else ()
        for block in (*held, *reversed(entered)):
            if isinstance(block, BudgetBlock) and block.budget is self:
                block.is_open = False
                budget_blocks.set(tuple(each for each in entered if each is not block))
                if generator:
                    context.release_from_generator(generator, block)
                return

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()


def budget(
    usd: float | None = None,
    tokens: int | None = None,
    calls: int | None = None,
    *,
    key: str | None = None,
    per: Per | None = None,
    strict: bool = False,
) -> Budget:
    """In this block, refuse the next model call once any of these limits is reached.

    The refused call raises `BudgetExceeded`, and its run ends as blocked.

    Budgets with one `key` share their spending, across all processes that use the store. It starts
    again `per` hour, day, week or month, in UTC. `strict` refuses calls while the store is away.
    """
    if usd is None and tokens is None and calls is None:
        raise SettingError("a budget needs a limit: usd=, tokens= or calls=")
    if usd is not None and not (type(usd) in (int, float) and 0 <= usd < math.inf):
        raise SettingError(f"usd must be a number of dollars, 0 or more, not {usd!r}")
    for name, limit in ("tokens", tokens), ("calls", calls):
        if limit is not None and not (type(limit) is int and limit >= 0):
            raise SettingError(f"{name} must be a whole number, 0 or more, not {limit!r}")
    if key is not None or per is not None or strict is not False:
        _check_sharing(key, per, strict)
    return Budget(Limits(usd, tokens, calls), key, per, strict)


def _check_sharing(key: object, per: object, strict: object) -> None:
    if key is None:
        raise SettingError('per= and strict= are for a budget with a key, such as key="everyone"')
    # The message leaves the key out, since it may be personal.
    if not (isinstance(key, str) and key.strip() and key.isprintable()):
        raise SettingError('key must be one line of text, such as f"user:{user_id}"')
    if len(key) > LONGEST_KEY:
        raise SettingError(f"key must have at most {LONGEST_KEY} characters")
    if per is not None and per not in get_args(Per):
        raise SettingError(f'per must be "hour", "day", "week" or "month", not {per!r}')
    if not isinstance(strict, bool):
        raise SettingError(f"strict must be True or False, not {strict!r}")


class Meter:
    """One span's tie to its budgets."""

    _permits: tuple[Permit, ...] = ()
    """Under a shared budget, one for each call that is admitted here."""
    _is_held = False
    """Whether the latest call that was admitted here has yet to hear from its stores."""
    _has_asked = False

    def __init__(self, budgets: tuple[Budget, ...], outer: "Meter | None") -> None:
        self._budgets = budgets
        self._outer = outer
        self._admitted = 0
        """Calls that are counted already, and have not ended."""
        self.is_sent = False
        """Whether this span's own call is on its way, so that no inner call is the same one."""

    def _caps(self) -> tuple[Cap, ...]:
        for each in self._budgets:
            if each._cap:
                return shared_budgets.merged(each._cap for each in self._budgets if each._cap)
        return ()

    def admit(self, scope: Scope, waits: bool = True) -> BudgetExceeded | None:
        """Count this span's own call, or refuse it. Several layers may ask, and it counts once.

        Once that call is sent, to ask again is to repeat it. On an event loop the store's answer
        may be `pending`: whoever can await that then asks again.
        """
        with lock:
            self._has_asked = True
            is_repeat = self.is_sent and not self._is_held
            self._is_held = False
            if is_repeat:
                self._admitted = 0
                self._close_permits(were_used=True)
                refusal = self._count(waits)
            else:
                refusal = None if self._claim() else self._count(waits)
            permits = self._permits
            if refusal or permits:
                shared_budgets.report_keys(self._caps(), scope)
        if refusal or not permits:
            return refusal
        return self.hear_stores(permits[-1], waits)

    def admit_next(self, is_traced: bool) -> BudgetExceeded | None:
        """Count or refuse a call whose span is still to open: under this one if `is_traced`."""
        with lock:
            refusal = self._count(waits=True)
            permits = self._permits
        if refusal is None and permits:
            refusal = self.hear_stores(permits[-1], waits=True)
        if refusal is None and not is_traced:
            with lock:
                self._budgets[0]._untraced_permits += permits
                for each in self._budgets:
                    each._untraced_calls += 1
        return refusal

    @property
    def pending(self) -> Permit | None:
        """The permit of the call that was admitted before its stores had answered."""
        return self._permits[-1] if self._is_held and self._permits else None

    def hear_stores(self, permit: Permit, waits: bool = False) -> BudgetExceeded | None:
        """Wait for the stores if this thread may, and take back a call that one has refused."""
        if waits and permit.is_pending and shared_budgets.may_wait():
            permit.wait()
        with lock:
            refusal = permit.refusal()
            self._is_held = refusal is None and permit.is_pending
            if refusal and permit in self._permits:
                permit.close(was_used=False)
                self._permits = tuple(each for each in self._permits if each is not permit)
                self._admitted -= 1
                for each in self._budgets:
                    each._spend(calls=-1)
        return refusal

    def refusal_now(self) -> BudgetExceeded | None:
        """Return the refusal that a call would meet now, without counting one or asking a store."""
        with lock:
            return self._own_refusal() or shared_budgets.known_refusal(self._caps())

    def _own_refusal(self) -> BudgetExceeded | None:
        for each in self._budgets:
            if each._cap is None:
                limits = each._limits
                reason = limit_reached(limits, each.spent_usd, each.spent_tokens, each.spent_calls)
                if reason:
                    return BudgetExceeded(reason)
        return None

    def _count(self, waits: bool) -> BudgetExceeded | None:
        """Check and count in one step, so that parallel calls cannot pass a limit on calls."""
        refusal = self._own_refusal()
        if refusal:
            return refusal
        caps = self._caps()
        if caps:
            # The answer may come too late. And a call that one key refuses should not first take
            # the last place under another.
            if len(caps) > 1 or not (waits and shared_budgets.may_wait()):
                refusal = shared_budgets.known_refusal(caps)
                if refusal:
                    return refusal
            self._permits += (Permit(caps),)
        for each in self._budgets:
            each._spend(calls=1)
        self._admitted += 1
        return None

    def _close_permits(self, were_used: bool) -> None:
        for permit in self._permits:
            permit.close(were_used)
        self._permits = ()

    def _claim(self) -> bool:
        """Whether the call is counted: here, or by an outer span, whose count then moves here."""
        meter: Meter | None = self
        while meter is not None and (not meter._admitted or (meter.is_sent and meter is not self)):
            meter = meter._outer
        if meter is not None and meter._budgets == self._budgets:
            meter._admitted -= 1
            if meter._permits and meter is not self:
                self._permits += meter._permits[:1]
                meter._permits = meter._permits[1:]
        elif self._outer is None and all(each._untraced_calls for each in self._budgets):
            for each in self._budgets:
                each._untraced_calls -= 1
            if self._budgets[0]._untraced_permits:
                self._permits += (self._budgets[0]._untraced_permits.pop(),)
        else:
            return False
        self._admitted += 1
        return True

    def refund(self) -> None:
        """Take back the count of what was admitted here, which has proved to be no call."""
        with lock:
            self._close_permits(were_used=False)
            for each in self._budgets:
                each._spend(calls=-self._admitted)
            self._admitted = 0

    def pass_on(self) -> "Meter":
        """Make the meter of a span under this one, which takes over the call admitted here."""
        meter = Meter(self._budgets, self)
        meter._admitted = self._admitted
        meter._permits = self._permits
        meter._has_asked = True
        self._permits = ()
        self._admitted = 0
        return meter

    def charge(self, call: Span, inner: list[Span], scope: Scope) -> list[Span]:
        """Charge what `call` adds to the calls within it, which are charged already.

        Returns the calls that are billed, of them all.
        """
        # The rule compares costs, so a call is priced under any budget.
        price = quote(call, overrides.registered)
        inner = [structs.replace(each, parent_id=call.id) for each in inner]
        spans = billed_once([priced(call, price), *inner])
        before = totals(inner)
        after = totals(spans)
        is_silent = call.usage is None and price.usd is None
        is_call = after.calls > before.calls and not (inner and is_silent)
        tokens = _tokens_in(after) - _tokens_in(before)
        usd = (after.cost_usd or 0) - (before.cost_usd or 0)
        with lock:
            was_counted = is_call and self._claim()
            if was_counted:
                self._admitted -= 1
            calls = 1 if is_call and not was_counted else 0
            for each in self._budgets:
                each._spend(calls, tokens, usd)
            caps = self._caps()
            if caps:
                if is_call:
                    self._close_permits(were_used=True)
                shared_budgets.charge(caps, scope, calls, tokens, usd)
        if is_call:
            could_refuse = was_counted or self._has_asked or bool(inner)
            self._warn_of(spans[0], price, could_refuse)
        else:
            self.refund()
        return [span for span in spans if span.kind == "model"]

    def _warn_of(self, call: Span, price: Quote, could_refuse: bool) -> None:
        """Say what the budgets could not do for this call."""
        model = call.model or call.name
        if any(each._limits.usd is not None for each in self._budgets):
            if price.unknown_model:
                warn_once(
                    f"a budget cannot count the dollars of {model}, which has no price. "
                    f"Add a limit on tokens or calls, or {how_to_price(model)}"
                )
            elif call.cost_note:
                warn_once(
                    f"a budget cannot count all the dollars of a call to {model}: {call.cost_note}"
                )
        if not could_refuse:
            warn_once(_could_not_refuse(model))
        if call.usage is None and any(each._limits.tokens is not None for each in self._budgets):
            warn_once(f"a budget cannot count the tokens of a call to {model}, which reported none")


def _tokens_in(total: Totals) -> int:
    return total.usage.input_tokens + total.usage.output_tokens if total.usage else 0


def meter_under(parent: LiveSpan | None) -> Meter | None:
    """Make the meter of a span that starts now under `parent`. None if no budget covers it."""
    outer = parent.meter if parent else None
    blocks = budgets_in_force(parent)
    if outer is None and not blocks:
        return None
    found = tuple(block.budget for block in blocks)
    if outer:
        found = outer._budgets + found
    if is_disabled():
        return None
    return Meter(tuple(dict.fromkeys(found)), outer)


def refusal_now(parent: LiveSpan | None) -> BudgetExceeded | None:
    """Return the refusal that a call under `parent` would meet now, without counting one."""
    meter = meter_under(parent)
    return meter.refusal_now() if meter else None


def charge_cost(span: LiveSpan, usd: float) -> None:
    """Charge the budgets around a span for a cost that is no model call, such as a tool's."""
    meter = meter_under(span)
    if meter is not None:
        with lock:
            for each in meter._budgets:
                each._spend(usd=usd)
            shared_budgets.charge(meter._caps(), span.scope, usd=usd)


def widened(span: LiveSpan) -> Meter | None:
    """Return the meter of a call that is about to be sent, with any budget entered in its span."""
    meter = span.meter
    if meter is not None:
        for block in budgets_in_force(span):
            if block.budget not in meter._budgets:
                break
        else:
            return meter
    wider = meter_under(span)
    if wider is None or meter is None:
        return wider or meter
    if meter.is_sent:
        return meter
    meter.refund()
    return wider


def _could_not_refuse(model: str) -> str:
    helper = "for the Agents SDK, pass run_config=spanloom_openai_agents.budgeted()"
    return (
        f"a budget counted a call to {model} that it had no way to refuse, because no adapter saw "
        f"it being sent. Before such a call, raise what spanloom.adapter.admit_next_call() "
        f"returns, or {helper}"
    )

"""Limits on what model calls may spend: the one place where we stop the app on purpose."""

import math
from types import FrameType
from typing import Self

from msgspec import structs

from spanloom._calls.bill import billed_once
from spanloom._calls.prices import overrides
from spanloom._calls.prices.quote import Quote, how_to_price, priced, quote
from spanloom._export.records import next_number
from spanloom._plugins import adapters
from spanloom._record import generators, wrappers
from spanloom._record.context import BudgetBlock, budget_blocks, current_span
from spanloom._record.handoffs import budgets_in_force
from spanloom._record.open_span import OpenSpan
from spanloom._reports.formats import counted, money
from spanloom._runs.totals import Totals, totals
from spanloom._safety.forks import ForkLock
from spanloom._safety.guard import warn_once
from spanloom._schema.errors import BudgetExceeded, SettingError
from spanloom._schema.span import Span
from spanloom._settings.settings import is_disabled

_lock = ForkLock()


class Budget:
    """Limits on model calls, and what has been spent under them. Made by `budget`.

    Enter it again, anywhere, to put more work under the same limits.
    """

    def __init__(self, usd: float | None, tokens: int | None, calls: int | None) -> None:
        self._max_usd, self._max_tokens, self._max_calls = usd, tokens, calls
        self.spent_usd = 0.0
        """Counted only if there is a limit in dollars."""
        self.spent_tokens = 0
        self.spent_calls = 0
        self._untraced_calls = 0
        """Admitted outside any span, and not seen since."""

    def _reached(self) -> str | None:
        if self._max_calls is not None and self.spent_calls >= self._max_calls:
            return f"the budget of {counted(self._max_calls, 'model call')} is used up"
        if self._max_tokens is not None and self.spent_tokens >= self._max_tokens:
            return f"{self.spent_tokens:,} tokens are spent, of a budget of {self._max_tokens:,}"
        if self._max_usd is not None and self.spent_usd >= self._max_usd:
            return f"{money(self.spent_usd)} is spent, of a budget of {money(self._max_usd)}"
        return None

    def __enter__(self) -> Self:
        wrappers.install()
        span = current_span()
        block = BudgetBlock(self, span._scope.trace if span else None, next_number())
        budget_blocks.set((*budget_blocks.get(), block))
        if generator := generators.entering_generator():
            generators.hold(generator, block)
        return self

    def __exit__(self, *exception: object) -> None:
        generator = generators.entering_generator() if generators.held else None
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
        held = generators.held.get(generator, ()) if generator else ()
        for block in (*held, *reversed(entered)):
            if isinstance(block, BudgetBlock) and block.budget is self:
                block.is_open = False
                budget_blocks.set(tuple(each for each in entered if each is not block))
                if generator:
                    generators.release(generator, block)
                return

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()


def budget(usd: float | None = None, tokens: int | None = None, calls: int | None = None) -> Budget:
    """In this block, refuse the next model call once any of these limits is reached.

    The refused call raises `BudgetExceeded`, and its run ends as blocked.
    """
    if usd is None and tokens is None and calls is None:
        raise SettingError("a budget needs a limit: usd=, tokens= or calls=")
    if usd is not None and not (type(usd) in (int, float) and 0 <= usd < math.inf):
        raise SettingError(f"usd must be a number of dollars, 0 or more, not {usd!r}")
    for name, limit in ("tokens", tokens), ("calls", calls):
        if limit is not None and not (type(limit) is int and limit >= 0):
            raise SettingError(f"{name} must be a whole number, 0 or more, not {limit!r}")
    return Budget(usd, tokens, calls)


class Meter:
    """One span's tie to its budgets."""

    def __init__(self, budgets: tuple[Budget, ...], outer: "Meter | None") -> None:
        self._budgets, self._outer = budgets, outer
        self._admitted = 0
        """Calls that are counted already, and have not ended."""
        self._has_asked = False
        self.is_sent = False
        """Whether this span's own call is on its way, so that no inner call is the same one."""

    def admit(self) -> BudgetExceeded | None:
        """For this span's own call. Several layers may ask about it, and it counts once.

        Once that call is sent, to ask again is to repeat it.
        """
        with _lock:
            self._has_asked = True
            if self.is_sent:
                self._admitted = 0
                return self._count()
            return None if self._claim() else self._count()

    def admit_next(self, is_traced: bool) -> BudgetExceeded | None:
        """For a call whose span is still to open, under this one or, if not `is_traced`, alone."""
        with _lock:
            refusal = self._count()
            for each in () if refusal or is_traced else self._budgets:
                each._untraced_calls += 1
        return refusal

    def _count(self) -> BudgetExceeded | None:
        """Checks and counts in one step, so that parallel calls cannot pass a limit on calls."""
        if reason := next(filter(None, (each._reached() for each in self._budgets)), None):
            return BudgetExceeded(reason)
        for each in self._budgets:
            each.spent_calls += 1
        self._admitted += 1
        return None

    def _claim(self) -> bool:
        """Whether the call is counted: here, or by an outer span, whose count then moves here."""
        meter: Meter | None = self
        while meter is not None and (not meter._admitted or (meter.is_sent and meter is not self)):
            meter = meter._outer
        if meter is not None and meter._budgets == self._budgets:
            meter._admitted -= 1
        elif self._outer is None and all(each._untraced_calls for each in self._budgets):
            for each in self._budgets:
                each._untraced_calls -= 1
        else:
            return False
        self._admitted += 1
        return True

    def refund(self) -> None:
        """What was admitted here has proved to be no call of its own."""
        with _lock:
            for each in self._budgets:
                each.spent_calls -= self._admitted
            self._admitted = 0

    def pass_on(self) -> "Meter":
        """For a span under this one, which takes over the call that was admitted here."""
        meter = Meter(self._budgets, self)
        meter._admitted, meter._has_asked, self._admitted = self._admitted, True, 0
        return meter

    def charge(self, call: Span, inner: list[Span]) -> list[Span]:
        """Charge what `call` adds to the calls within it, which are charged already.

        Returns the calls that are billed, of them all.
        """
        # The rule compares costs, so a call is priced under any budget.
        price = quote(call, overrides.registered)
        inner = [structs.replace(each, parent_id=call.id) for each in inner]
        spans = billed_once([priced(call, price), *inner])
        before, after = totals(inner), totals(spans)
        is_silent = call.usage is None and price.usd is None
        is_call = after.calls > before.calls and not (inner and is_silent)
        with _lock:
            was_counted = is_call and self._claim()
            self._admitted -= was_counted
            for each in self._budgets:
                each.spent_calls += is_call and not was_counted
                each.spent_tokens += _tokens_in(after) - _tokens_in(before)
                if each._max_usd is not None:
                    usd = (after.cost_usd or 0) - (before.cost_usd or 0)
                    each.spent_usd = round(each.spent_usd + usd, 15)
        if is_call:
            self._warn_of(
                spans[0], price, could_refuse=was_counted or self._has_asked or bool(inner)
            )
        else:
            self.refund()
        return [span for span in spans if span.kind == "model"]

    def _warn_of(self, call: Span, price: Quote, could_refuse: bool) -> None:
        """Say what the budgets could not do for this call."""
        model = call.model or call.name
        if any(each._max_usd is not None for each in self._budgets):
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
        if call.usage is None and any(each._max_tokens is not None for each in self._budgets):
            warn_once(f"a budget cannot count the tokens of a call to {model}, which reported none")


def _tokens_in(total: Totals) -> int:
    return total.usage.input_tokens + total.usage.output_tokens if total.usage else 0


def meter_under(parent: OpenSpan | None) -> Meter | None:
    """For a span that starts now."""
    outer = parent._meter if parent else None
    blocks = budgets_in_force(parent)
    if outer is None and not blocks:
        return None
    found = tuple(block.budget for block in blocks)
    if outer:
        found = outer._budgets + found
    return Meter(tuple(dict.fromkeys(found)), outer) if not is_disabled() else None


def widened(span: OpenSpan) -> Meter | None:
    """For a call that is about to be sent. A budget may have been entered within its span."""
    meter = span._meter
    wider = meter_under(span)
    if wider is None or meter is None:
        return wider or meter
    if meter.is_sent or wider._budgets == meter._budgets:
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

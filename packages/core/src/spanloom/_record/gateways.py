"""Find the call that a gateway in this process has passed on, by the id of its reply."""

from msgspec import Struct

from spanloom._record.bills import Bill
from spanloom._record.budgets import Meter

_MOST_REPLIES = 1000


class Billed(Struct):
    """A call that is in a run's total."""

    bill: Bill
    run_id: str
    meter: Meter | None
    started: float
    ended: float


_by_reply_id: dict[str, Billed] = {}


def relayed_as(reply_id: str, call: Billed) -> Billed | None:
    """The call that got this reply from another host at the same time: a gateway passed it on."""
    first = _by_reply_id.pop(reply_id, None)
    if (
        first is not None
        and (first.started <= call.ended and call.started <= first.ended)
        and first.bill.billing.host != call.bill.billing.host  # type: ignore[union-attr]
        and call.bill.counts_the_same_as([first.bill])
    ):
        return first
    if len(_by_reply_id) >= _MOST_REPLIES:
        for old in list(_by_reply_id)[: _MOST_REPLIES // 2]:
            _by_reply_id.pop(old, None)
    _by_reply_id[reply_id] = call
    return None

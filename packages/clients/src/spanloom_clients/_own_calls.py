"""The span of a call that no adapter reports. It stays open for a retry, or a background result."""

import atexit
import functools
import re
import weakref
from contextvars import ContextVar

from spanloom import BudgetExceeded
from spanloom.adapter import ModelCall, OpenSpan, guarded, open_span, retry_after
from spanloom_clients._attempts import Attempt
from spanloom_clients._background import in_background
from spanloom_clients._calls import Call
from spanloom_clients._outgoing import OutgoingCall

# Clients back off for up to 8 seconds, or for as long as the reply asks.
_RETRY_SECONDS = 10.0
_LONGEST_RETRY_AFTER = 120.0
_MOST_IN_BACKGROUND = 1000
_POLL = re.compile(r"/(?:responses|interactions)/([^/]+)(?:/cancel)?$")

# A client retries in the context of the first request, where no other user's call can be.
_latest: "ContextVar[weakref.ref[OwnCall] | None]" = ContextVar("spanloom_call", default=None)


def begin(
    model: ModelCall, url: str, parent: OpenSpan | None, outgoing: OutgoingCall, tries: int | None
) -> Attempt | BudgetExceeded:
    """`tries` is the number of earlier attempts, if the client says."""
    latest = _latest.get() if tries else None
    own = latest() if latest else None
    if own is None or own.url != url or not own.stop_waiting():
        own = OwnCall(model, url, parent, outgoing, waits_for_retry=tries is not None)
        if refusal := own.span.admit():
            return refusal
        _latest.set(weakref.ref(own))
    return own.call.begin(own.span, Attempt(url, own.span, own.attempt_ended), model)


def poll(path: str, url: str) -> Attempt | None:
    """For a request that fetches or cancels a background response of this process."""
    polled = _POLL.search(path)
    own = polled and in_background.get(polled[1])
    return Attempt(url, None, own.poll_ended) if own else None


class OwnCall:
    def __init__(
        self,
        model: ModelCall,
        url: str,
        parent: OpenSpan | None,
        outgoing: OutgoingCall,
        waits_for_retry: bool,
    ) -> None:
        self.url, self._waits_for_retry = url, waits_for_retry
        self._failed: set[Attempt] = set()
        self.call = Call(model, outgoing.shows_content())
        opening = model.opening(content=self.call.shows_content)
        self.span = open_span("model", parent=parent, actor="client", **opening)

    def stop_waiting(self, attempt: Attempt | None = None) -> bool:
        """A retry and the end of the wait may race, and this is true for only one of them."""
        try:
            self._failed.remove(attempt or self.call.latest)
        except KeyError:
            return False
        return True

    @guarded
    def attempt_ended(self, attempt: Attempt) -> None:
        if self._waits_for_retry and attempt.may_be_retried:
            self._failed.add(attempt)
            seconds = retry_after(attempt.headers, _LONGEST_RETRY_AFTER)
            self.span.defer(functools.partial(self._give_up, attempt), _RETRY_SECONDS + seconds)
        else:
            self.end()

    def _give_up(self, attempt: Attempt) -> None:
        if self.stop_waiting(attempt):
            self.end()

    @guarded
    def poll_ended(self, attempt: Attempt) -> None:
        """A poll that fails says nothing of the response."""
        if not attempt.has_failed and not self.span.ended:
            self.call.latest = attempt
            self.end()

    @guarded
    def end(self, *, is_last_chance: bool = False) -> None:
        call, waited_for = self.call, self.call.model.pending_id
        ending = call.ending()
        pending = call.model.pending_id
        if pending and not is_last_chance:
            in_background[pending] = self
            if len(in_background) > _MOST_IN_BACKGROUND:
                next(iter(in_background.values())).end(is_last_chance=True)
            return
        in_background.pop(waited_for or "", None)
        self.span.end(**ending, **call.outcome())


@atexit.register
def _end_background_calls() -> None:
    for own in list(in_background.values()):
        own.end(is_last_chance=True)

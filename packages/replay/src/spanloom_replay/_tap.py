"""A session's part in `spanloom record`: fit the traffic into the command's run."""

import math
import time

from msgspec import structs

from spanloom import Billing, Error, Event, Mark, SettingError, Span, SpanEnd, Usage, get_project
from spanloom.adapter import price
from spanloom.cli import print_note
from spanloom.recorder import Recording
from spanloom.traffic import Exchange
from spanloom_replay._cost_limit import CostLimit
from spanloom_replay._endpoints import Endpoints
from spanloom_replay._recordings.calls import bare_span, span_of
from spanloom_replay._recordings.events import marks_of, missing_spans, place
from spanloom_replay._session import Session

_PATIENCE_SECONDS = 2.0


class SessionTap:
    """Leads a command to its session, and adds the session's traffic and bill to the run."""

    def __init__(self, session: Session, limit: CostLimit | None = None) -> None:
        self._session = session
        self._limit = limit
        self._calls: dict[str, Span] = {}
        """The model spans so far, without their content."""
        self._known: set[str] = set()
        self._stop_at = math.inf

    def start(self, recording: Recording, env: dict[str, str]) -> None:
        self._recording = recording
        self._endpoints = Endpoints(self._session)
        try:
            shared, proxied = self._endpoints.variables(env, self._session.terms)
        except SettingError:
            self._endpoints.close()
            raise
        env |= shared | proxied

    def pass_on(self, events: list[Event]) -> list[Event]:
        self._note_outcome()
        for event in events:
            if isinstance(event, Mark):
                continue
            span = event.span
            self._known.add(span.id)
            if span.kind == "model":
                self._calls[span.id] = structs.replace(span, input=None, output=None)
                if isinstance(event, SpanEnd):
                    event.span = self._as_billed(span)
                    self._session.count_span(event.span)
            elif span.cost_usd:
                self._session.count_span(span)
        return events

    def _note_outcome(self) -> None:
        """Tell the recording if the session has stopped or blocked the program."""
        session = self._session
        recording = self._recording
        if session.divergence:
            reason = session.divergence.partition("\n")[0].partition(":")[0]
            recording.outcome = "error", Error("ReplayDiverged", reason)
            # A Python program ends by itself, and needs a moment to hand in its spans.
            self._stop_at = min(self._stop_at, time.monotonic() + _PATIENCE_SECONDS)
            recording.must_stop = time.monotonic() > self._stop_at
        elif session.blocked:
            recording.outcome = "blocked", Error("BudgetExceeded", session.blocked)

    def _as_billed(self, span: Span) -> Span:
        """Return a model span with the bill that it has in a replay, or else as it is."""
        session = self._session
        holds_calls = span.billing is not None and span.billing.on_wire is False
        if session.player is None or holds_calls:
            return span
        own = session.sent_in(span.id) or [e for e in session.sent_in(None) if e.span_id == span.id]
        # A call may have been moved out of the model span that it was made in.
        own = own or session.sent_in(span.parent_id or "")
        if own and all(each.id in session.replayed for each in own):
            return price(structs.replace(span, billing=Billing(free="replayed")))
        if session.divergence and not own and span.usage is None:
            return price(structs.replace(span, usage=Usage(), billing=Billing(free="not sent")))
        if session.divergence and own and span.usage is None:
            # The replay stopped at this live reply before the adapter saw it, and it was billed.
            sent = span_of(own[-1], content=False)
            billed = structs.replace(span, model=sent.model, usage=sent.usage, billing=sent.billing)
            span = price(billed)
        if session.change and span.id in session.changed:
            # The program asked for the old model, and a reply need not name the new one.
            model = session.change.model
            billing = span.billing or Billing()
            served = span.model if span.model != span.name else model
            billing = structs.replace(billing, requested_model=None if served == model else model)
            return price(structs.replace(span, name=model, model=served, billing=billing))
        return span

    def finish(self) -> list[Event]:
        self._endpoints.close()
        self._note_outcome()
        run_id = self._recording.run_id
        root_id = self._recording.root_id
        project = get_project()
        # Only now is it known whether the app ever asked for privacy.
        content = not self._recording.is_private
        exchanges = self._session.exchanges()
        spans = list(missing_spans(exchanges, self._known, root_id, content=content))
        unseen = [span for span in self._calls.values() if not self._session.sent_in(span.id)]
        place([span for span in spans if span.actor == "proxy"], unseen)
        sockets = [
            _span_of_socket(e, root_id) for e in self._endpoints.proxy.websockets if e.status
        ]
        events: list[Event] = [
            SpanEnd(run_id=run_id, project=project, span=span)
            for span in (*map(self._as_billed, spans), *sockets)
        ]
        if self._limit:
            for note in self._limit.notes():
                print_note(note)
        if content:
            events += marks_of(exchanges, run_id, project, root_id)
        elif exchanges:
            print_note("the app withholds content, so none was kept; this run cannot be replayed")
        return events


def _span_of_socket(exchange: Exchange, root_id: str) -> Span:
    """Return the span of a WebSocket, whose unknown cost makes the run's total a lower bound."""
    span = bare_span(exchange, "WebSocket")
    span.parent_id = root_id
    span.billing = Billing(missing="a WebSocket's messages are not read")
    return price(span)

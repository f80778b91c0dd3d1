"""What one run, or the runs of one file, hold for a replay."""

import functools
from collections.abc import Iterable, Iterator

import msgspec

from spanloom import Event, Mark, Run, SettingError, Span
from spanloom.records import ExchangeRecord
from spanloom.stores import assemble, by_run
from spanloom.traffic import Exchange
from spanloom_replay._recordings import first_format
from spanloom_replay._recordings.calls import is_model_call, settle


class Recorded:
    """Some runs with their spans and their traffic, each in the order in which they began."""

    def __init__(self, events: Iterable[Event]) -> None:
        grouped = list(by_run(events).values())
        self.runs: list[Run] = sorted(map(assemble, grouped), key=lambda run: run.started_at)
        self.spans = {span.id: span for run in self.runs for span in run.spans}
        marks = [event for run in grouped for event in run if ExchangeRecord.matches(event)]
        # A queue that is full drops a mark's attrs.
        found = (_read(mark) for mark in marks if mark.attrs)
        self.exchanges = sorted(found, key=lambda exchange: exchange.started_at)
        for each in self.exchanges:
            span = self.spans.get(each.span_id or "")
            if span is None or span.kind != "model":
                each.parent_id = each.parent_id or each.span_id
                each.span_id = None

    @functools.cached_property
    def calls(self) -> list[list[Exchange]]:
        """The requests of each model call."""
        calls: dict[str, list[Exchange]] = {}
        for each in filter(is_model_call, self.exchanges):
            calls.setdefault(each.span_id or each.id, []).append(each)
        return list(calls.values())

    @functools.cached_property
    def has_outsiders_traffic(self) -> bool:
        """Whether a program that had not joined made some of the requests, through the proxy."""
        return any(each.variable not in (None, first_format.VARIABLE) for each in self.exchanges)

    def lineage(self, span_id: str | None) -> Iterator[Span]:
        """Yield the span, its parent, and so on up."""
        while span := self.spans.get(span_id or ""):
            yield span
            span_id = span.parent_id

    def what_is_missing(self) -> str | None:
        """Say why the traffic of a model call is not here, if some is not."""
        kept = {each.span_id for each in self.exchanges}
        for each in filter(is_model_call, self.exchanges):
            # A model span around a call may be billed in its place, or for what it states beyond.
            around = self.lineage(each.span_id or each.parent_id)
            kept |= {span.id for span in around if each.span_id is None or span.cost_note}
        calls = [s for s in self.spans.values() if s.kind == "model" and s.status != "blocked"]
        if not calls:
            return None if self.exchanges else "it made no model call"
        return next((self._why_not(call) for call in calls if call.id not in kept), None)

    def _why_not(self, call: Span) -> str:
        if any(run.losses.events or run.losses.contents for run in self.runs):
            return "parts of it were dropped while Spanloom's queue was full"
        if call.status in ("running", "lost"):
            return f"its call to {call.name} never ended"
        if any(span.actor == "claude-agent" for span in self.lineage(call.parent_id)):
            return "Claude Code makes its calls in a process of its own, and does not show them"
        reason = call.attrs.get("not_replayable")
        if reason == "anonymizer":
            return "the app has an anonymizer, which would not know the provider's format"
        if reason:
            return "the app has autolog(replayable=False)"
        root = self.runs[0].spans[0].attrs
        if "exit_status" in root and "command" not in root:
            return "the app has an anonymizer, samples, uses untraced() or turns content off"
        if call.input is None:
            return (
                "the app withheld its prompts and replies, with capture_content=False or the "
                "Agents SDK's trace_include_sensitive_data"
            )
        original = root.get("replay_of") or root.get("forked_from")
        if original:
            return f"it is itself a replay that stopped early; name its original, {original!s:.8}"
        if "exit_status" in root:
            return f"its call to {call.name} was not captured, as with `record --no-proxy`"
        return (
            f"its call to {call.name} was not seen at an HTTP client, "
            "as those of a fake or a local model are not"
        )

    def check(self, name: str) -> None:
        """Raise SettingError, with the cause, if there is nothing to replay."""
        if any(run.content_removed for run in self.runs):
            raise SettingError(f"{name} cannot be replayed: its content has been removed")
        if not self.exchanges:
            why = self.what_is_missing() if self.runs else "it holds no run"
            raise SettingError(f"{name} holds no model traffic, so it cannot be replayed: {why}")


def _read(mark: Mark) -> Exchange:
    is_old = first_format.is_first_format(mark.attrs)
    try:
        exchange = first_format.read(mark.attrs) if is_old else Exchange.from_attrs(mark.attrs)
    except (ValueError, msgspec.ValidationError) as error:
        raise SettingError(
            f"a request of run {mark.run_id[:8]} is damaged ({error}); export or record it again"
        ) from None
    exchange.span_id = mark.span_id
    return settle(exchange)

"""The spans of a batch's results, made while the program downloads them."""

import time
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from msgspec import structs

from spanloom._calls.http.attempts import Attempt, Request, sending
from spanloom._calls.http.buffer import Inflate
from spanloom._calls.providers.batches import Result, ResultsReader
from spanloom._calls.providers.model_call import ModelCall
from spanloom._export.sink_queue import MAX_BYTES
from spanloom._record.budgets import Budget
from spanloom._record.model_span import ModelSpan
from spanloom._record.open_span import OpenSpan
from spanloom._record.senders import Sender, admit_late
from spanloom._safety.guard import guarded
from spanloom._schema.attrs import Attr
from spanloom._schema.span import Billing, Usage

_TIER = "batch"
_PIECE_BYTES = 8192
_LAG_BYTES = 1_000_000
_LONGEST_WAIT_SECONDS = 5.0
_UNFINISHED = "the batch's results were not read to their end"
_UNREADABLE = "Spanloom cannot read this result of the batch"

_charged: "weakref.WeakKeyDictionary[Budget, dict[str, int]]" = weakref.WeakKeyDictionary()
"""How many results of each download a budget has counted, so that it counts none twice."""


def begin(request: Request) -> Attempt | None:
    """Return the attempt of a request that may fetch results, unless another hook has one."""
    return None if isinstance(sending.get(), _Download) else _Download(request)


class _Download(Attempt):
    """Reads a reply as it arrives, in place of keeping it.

    A decoder asks for its input, and takes a lack of it for the end. So it is kept a little behind
    the download, until that is over.
    """

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._reader = ResultsReader(urlsplit(request.url).path)
        self._spans = _ResultSpans(request.url)
        self._waiting: deque[memoryview] = deque()
        self._waiting_bytes = 0
        self._body: Iterator[bytes] = iter(())
        self._is_cut = False
        self.when_ended(lambda attempt: self._finish())

    def respond(self, status: int, headers: Mapping[str, str], inflate: Inflate | None) -> None:
        super().respond(status, headers, inflate)
        self._body = self._decoded(inflate)

    def _decoded(self, inflate: Inflate | None) -> Iterator[bytes]:
        try:
            yield from inflate(self._pieces()) if inflate else self._pieces()
        except Exception:
            self._is_cut = True

    def _pieces(self) -> Iterator[bytes]:
        while self._waiting:
            chunk = self._waiting.popleft()
            if len(chunk) > _PIECE_BYTES:
                self._waiting.appendleft(chunk[_PIECE_BYTES:])
            piece = bytes(chunk[:_PIECE_BYTES])
            self._waiting_bytes -= len(piece)
            yield piece

    @guarded
    def add(self, chunk: bytes) -> None:
        is_wanted = self.status == 200 and self._reader.is_results is not False
        if is_wanted and not self._is_cut and self.ended_at is None:
            self._waiting.append(memoryview(chunk))
            self._waiting_bytes += len(chunk)
            while self._waiting_bytes > _LAG_BYTES and not self._is_cut:
                self._is_cut = not self._read_piece()

    def _read_piece(self) -> bool:
        """False if there is no more to read."""
        piece = next(self._body, None)
        if piece is None:
            return False
        for result in self._reader.read(piece):
            self._spans.add(result)
        return self._reader.is_results is not False

    def _finish(self) -> None:
        if self.status != 200:
            return
        while self._read_piece():
            pass
        self._waiting.clear()
        self._body = iter(())
        is_whole = self.reached_end and not self._is_cut
        for result in self._reader.end_line() if is_whole else ():
            self._spans.add(result)
        if self._reader.is_results:
            self._spans.finish(is_whole, self._reader.batch_id)


class _ResultSpans:
    """One download's model spans, under a span of their own."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._origin = f"{parts.scheme}://{parts.netloc}"
        self._path = parts.path
        self._sender = Sender()
        self._group: OpenSpan | None = None
        self._count = 0
        self._waits_for_sinks = True

    def add(self, result: Result) -> None:
        self._count += 1
        call = ModelCall(result.api, {"model": result.model}, self._origin)
        call.read_reply(result.body)
        ending = call.ending()
        billing = structs.replace(ending["billing"], service_tier=_TIER, on_wire=True)
        if result.api == "unknown":
            billing = structs.replace(billing, missing=_UNREADABLE)
        # The id is what tells a second reading from another call.
        ending["attrs"].setdefault(Attr.RESPONSE_ID, result.id or f"{self._path}#{self._count}")
        if result.label:
            ending["details"]["custom_id"] = result.label
        span = self._open(call.model or "batch result", call.opening(content=False)["attrs"])
        self._spare_budgets(span, self._count)
        admit_late(span)
        span.end(**ending | {"billing": billing})
        self._wait_for_room(span)

    def finish(self, is_whole: bool, batch_id: str | None) -> None:
        if not is_whole:
            span = self._open("unread results", {Attr.OPERATION: "job"})
            self._spare_budgets(span, None)
            span.end(billing=Billing(missing=_UNFINISHED))
        elif batch_id:
            # This is a copy of the span that made the batch, and takes over from its unknown cost.
            span = self._open("batch", {Attr.OPERATION: "job", Attr.RESPONSE_ID: batch_id})
            self._spare_budgets(span, None)
            billing = Billing(free="billed in its results", service_tier=_TIER, on_wire=True)
            span.end(usage=Usage(), billing=billing)
        if self._group is not None:
            self._group.end(attrs={"results": self._count})

    def _open(self, name: str, attrs: Mapping[str, object]) -> OpenSpan:
        if self._group is None:
            self._group = self._sender.open_span("chain", "batch results")
        return self._sender.open_span("model", name, parent=self._group, attrs=attrs)

    def _spare_budgets(self, span: OpenSpan, number: int | None) -> None:
        """Keep a span from the budgets that have counted it. Without a number, it is no call."""
        if not isinstance(span, ModelSpan) or span._meter is None:
            return
        budgets = []
        for budget in span._meter._budgets if number else ():
            counted = _charged.setdefault(budget, {})
            if number and number > counted.get(self._path, 0):
                counted[self._path] = number
                budgets.append(budget)
        span.charge_only(budgets)

    def _wait_for_room(self, span: OpenSpan) -> None:
        """A download can outrun a store, and a full queue would drop calls from the bill."""
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        for run in span._scope.runs:
            for exporter in run.exporters:
                while self._waits_for_sinks and exporter.queue.bytes > MAX_BYTES / 2:
                    time.sleep(0.01)
                    self._waits_for_sinks = not exporter.failure and time.monotonic() < deadline

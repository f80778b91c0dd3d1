"""The spans of a batch's results, made while the program downloads them."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import cast
from urllib.parse import urlsplit

from msgspec import structs

from spanloom._calls.http.attempts import Attempt, Request, sending
from spanloom._calls.http.buffer import Inflate
from spanloom._calls.providers.batches import Result, ResultsReader
from spanloom._calls.providers.model_call import ModelCall
from spanloom._export.sink_queue import MAX_BYTES
from spanloom._record.calls import Sender
from spanloom._record.live_span import LiveSpan
from spanloom._record.model_span import ModelSpan
from spanloom._safety.forks import ForkLock
from spanloom._safety.guard import guarded
from spanloom._schema.attrs import Attr
from spanloom._schema.span import Billing, Usage

_TIER = "batch"
_PIECE_BYTES = 8192
_LAG_BYTES = 1_000_000
_LONGEST_WAIT_SECONDS = 5.0
_UNFINISHED = "the batch's results were not read to their end"
_UNREADABLE = "Spanloom cannot read this result of the batch"

_MOST_REMEMBERED = 10_000

_results_read: dict[str, int] = {}
"""How many results of each download this process has counted, so that no budget pays again."""
_lock = ForkLock()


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
        """Make spans of the next decoded piece. False if there is no more to read."""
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
        if is_whole:
            for result in self._reader.end_line():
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
        self._group: LiveSpan | None = None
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
        if not self._is_first_reading(span):
            span.spare_budgets()
        span.admit_late()
        span.end(**ending | {"billing": billing})
        self._wait_for_room(span)

    def finish(self, is_whole: bool, batch_id: str | None) -> None:
        if not is_whole:
            span = self._open("unread results", {Attr.OPERATION: "job"})
            span.spare_budgets()
            span.end(billing=Billing(missing=_UNFINISHED))
        elif batch_id:
            # This is a copy of the span that made the batch, and takes over from its unknown cost.
            span = self._open("batch", {Attr.OPERATION: "job", Attr.RESPONSE_ID: batch_id})
            span.spare_budgets()
            billing = Billing(free="billed in its results", service_tier=_TIER, on_wire=True)
            span.end(usage=Usage(), billing=billing)
        if self._group is not None:
            self._group.end(attrs={"results": self._count})

    def _open(self, name: str, attrs: Mapping[str, object]) -> ModelSpan:
        if self._group is None:
            self._group = self._sender.start_span("chain", "batch results")
        span = self._sender.start_span("model", name, parent=self._group, attrs=attrs)
        return cast(ModelSpan, span)

    def _is_first_reading(self, span: ModelSpan) -> bool:
        """Note that the latest result has been read, and tell whether that is news."""
        # A reading that neither a store nor a budget sees has paid for nothing.
        if not (span.scope.runs or span.meter):
            return True
        download = self._origin + self._path
        with _lock:
            if self._count <= _results_read.get(download, 0):
                return False
            _results_read[download] = self._count
            if len(_results_read) > _MOST_REMEMBERED:
                del _results_read[next(iter(_results_read))]
        return True

    def _wait_for_room(self, span: LiveSpan) -> None:
        """Wait while a queue is half full. A full one would drop calls from the bill."""
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        for run in span.scope.runs:
            for exporter in run.exporters:
                while self._waits_for_sinks and exporter.queue.bytes > MAX_BYTES / 2:
                    time.sleep(0.01)
                    self._waits_for_sinks = not exporter.failure and time.monotonic() < deadline

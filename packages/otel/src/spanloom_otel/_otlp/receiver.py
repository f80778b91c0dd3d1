"""What the server's route and `spanloom import` are given: all that they need to know of OTLP."""

from pathlib import Path

from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spanloom_otel._conventions import JSON
from spanloom_otel._otlp import files, requests
from spanloom_otel._otlp.batch import Batch
from spanloom_otel._spans.reader import SpanReader


class Receiver:
    def __init__(self) -> None:
        self._reader = SpanReader()

    def read_request(self, body: bytes, media_type: str, project: str | None) -> Batch:
        """Raises a StoreError whose message speaks of the body as "it"."""
        read = requests.read_json if media_type == JSON else requests.read_protobuf
        spans = read(body)
        return Batch(spans, project, self._reader)

    def read_file(self, path: Path) -> Batch:
        return Batch(files.read(path), None, self._reader)

    def success(self, batch: Batch, media_type: str) -> bytes:
        response = ExportTraceServiceResponse()
        if batch.fault:
            response.partial_success.rejected_spans = batch.rejected
            response.partial_success.error_message = batch.fault
        return _encoded(response, media_type)

    def failure(self, message: str, media_type: str) -> bytes:
        return _encoded(Status(message=message.encode(errors="replace").decode()), media_type)


def _encoded(message: Message, media_type: str) -> bytes:
    if media_type == JSON:
        return json_format.MessageToJson(message, indent=None).encode()
    return message.SerializeToString()

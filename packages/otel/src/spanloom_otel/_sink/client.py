"""OTLP over HTTP, with the specification's settings and its rules on trying again.

OpenTelemetry's own exporter does not tell its caller whether a failure may be retried.
"""

import gzip
import os
import random
import ssl
import time
import zlib
from collections.abc import Callable
from urllib.parse import unquote, urlsplit

import httpcore  # noqa: F401 (httpx would import it later, on our thread.)
import httpx
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spanloom import SettingError, StoreBusyError
from spanloom.adapter import mask, retry_after, warn_once
from spanloom_otel._conventions import PROTOBUF

_RETRYABLE = (429, 502, 503, 504)
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 30.0
_LONGEST_RETRY_AFTER = 3600.0
_COMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
}


class RefusedError(Exception):
    """The collector has refused a request, which must not be sent again."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def pairs_in(text: str) -> dict[str, str]:
    """Read `a=1,b=2`, which is how OpenTelemetry's variables hold headers and attributes."""
    pairs = {}
    for pair in text.split(","):
        name, sign, value = pair.partition("=")
        if sign and name.strip():
            pairs[unquote(name).strip()] = unquote(value).strip()
    return pairs


def _setting(name: str) -> str:
    """Read one of the exporter's variables. That for traces comes before the general one."""
    for_traces = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}", "").strip()
    return for_traces or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip()


def _endpoint(uri: str) -> str:
    url = urlsplit(uri.removeprefix("otlp+"))
    if url.netloc:
        return url._replace(path=url.path.rstrip("/") or "/v1/traces").geturl()
    base = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT", "").strip() or "http://localhost:4318"
    whole = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip()
    return whole or f"{base.rstrip('/')}/v1/traces"


def _tls() -> ssl.SSLContext | bool:
    authority = _setting("CERTIFICATE")
    own = _setting("CLIENT_CERTIFICATE")
    if not (authority or own):
        return True
    context = ssl.create_default_context(cafile=authority or None)
    if own:
        context.load_cert_chain(own, _setting("CLIENT_KEY") or None)
    return context


class Client:
    """Posts requests to a collector. A URI without a host leaves that to the variables."""

    def __init__(self, uri: str) -> None:
        self._url = _endpoint(uri)
        self.name: str = mask(self._url, anonymize=False)
        self._compression = _setting("COMPRESSION").lower()
        try:
            self._headers = httpx.Headers(pairs_in(_setting("HEADERS")))
            # In seconds, as Python's own exporter reads it.
            self._timeout = float(_setting("TIMEOUT") or 10)
            self._tls = _tls()
        except (ValueError, OSError) as error:
            raise SettingError(f"an OTEL_EXPORTER_OTLP_* setting is wrong: {error}") from None
        self._headers["Content-Type"] = PROTOBUF
        if self._compression in _COMPRESSORS:
            self._headers["Content-Encoding"] = self._compression
        self._clients: dict[int, httpx.Client] = {}
        self._pause = 0.0
        self._not_before = 0.0

    def check_ready(self) -> None:
        """Raise a StoreBusyError while the pause after a failure lasts."""
        wait = self._not_before - time.monotonic()
        if wait > 0:
            raise StoreBusyError(f"{self.name} is tried again in {wait:.1f} s")

    def send(self, body: bytes) -> int:
        """Send a request, and return how many of its spans were rejected.

        Raises a StoreBusyError if the request is to come again.
        """
        if self._compression in _COMPRESSORS:
            body = _COMPRESSORS[self._compression](body, 5)
        # A forked child must not share its parent's connections.
        if os.getpid() not in self._clients:
            self._clients[os.getpid()] = httpx.Client(timeout=self._timeout, verify=self._tls)
        try:
            response = self._clients[os.getpid()].post(
                self._url, content=body, headers=self._headers, follow_redirects=True
            )
        except (httpx.UnsupportedProtocol, httpx.InvalidURL) as error:
            raise SettingError(f"{self.name} is no OTLP endpoint: {error}") from None
        except httpx.LocalProtocolError:
            raise SettingError("OTEL_EXPORTER_OTLP_HEADERS holds an invalid header") from None
        except httpx.TransportError as error:
            raise self._later(f"cannot reach {self.name}: {error}") from None
        answered = f"{self.name} answered {response.status_code}"
        if response.status_code in _RETRYABLE:
            raise self._later(answered, retry_after(response.headers, _LONGEST_RETRY_AFTER))
        self._pause = 0.0
        # Some redirects turn the request into a GET, which carries no spans.
        if not response.is_success or response.request.method != "POST":
            raise RefusedError(response.status_code, f"{answered}: {_reason(response)}")
        return self._count_rejected(response.content)

    def _later(self, cause: str, asked: float = 0) -> StoreBusyError:
        """Begin a pause, each twice the last, and make the error that asks for another try."""
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        # The app may have seeded `random`, and count on its sequence.
        pause = self._pause * random.SystemRandom().uniform(0.8, 1.2)
        self._not_before = time.monotonic() + max(pause, asked)
        warn_once(f"{cause}. Spans wait, and will be sent again", key=self.name)
        return StoreBusyError(cause)

    def _count_rejected(self, body: bytes) -> int:
        try:
            told = ExportTraceServiceResponse.FromString(body).partial_success
        except DecodeError:
            return 0
        if told.rejected_spans or told.error_message:
            said = told.error_message[:300]
            message = f"{self.name} rejected {told.rejected_spans:,} of the spans: {said}"
            warn_once(message, key=(self.name, said))
        return max(told.rejected_spans, 0)

    def close(self) -> None:
        """Close this process's connections."""
        client = self._clients.pop(os.getpid(), None)
        if client:
            client.close()


def _reason(response: httpx.Response) -> str:
    if response.history and response.request.method != "POST":
        return "it redirects to another address; give that one"
    try:
        return str(Status.FromString(response.content).message[:300] or response.reason_phrase)
    except DecodeError:
        return response.text[:300]

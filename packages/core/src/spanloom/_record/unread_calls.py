"""Calls to a provider that cannot be read: gRPC, and some WebSockets. Their cost is unknown."""

import functools

from spanloom._calls.http.hooks import Finish, route_of
from spanloom._record.context import current_span
from spanloom._record.open_span import OpenSpan
from spanloom._record.outcomes import status_of
from spanloom._record.parents import open_span
from spanloom._safety.guard import guarded
from spanloom._schema.attrs import Attr
from spanloom._schema.span import Billing, Error, Usage

_UNREAD_SOCKET = "Spanloom cannot read this WebSocket, and does not know it to be free"
_UNREAD_GRPC = "Spanloom cannot read a reply over gRPC; the client's REST transport has a cost"


def begin_socket(url: str) -> Finish:
    """Open the span of a socket that may be billed. Raises a budget's refusal."""
    # The query may hold a key.
    _, path, host = route_of("GET", url)
    span = _admitted_span(path[:200] or "/", None, "unread WebSocket")
    return functools.partial(_end_socket, span, host)


def _end_socket(span: OpenSpan, host: str, error: BaseException | None) -> None:
    if error is None:
        span.end(billing=Billing(host=host, missing=_UNREAD_SOCKET))
    else:
        _end_failed(span, error, Billing(host=host, free="not sent"), Usage())


def begin_grpc(method: str, model: str | None) -> Finish | None:
    """Open the span of a call, unless a framework has one for it. Raises a budget's refusal."""
    outer = current_span()
    if outer is not None and outer.kind == "model" and not outer.ended:
        if refusal := outer.admit():
            raise refusal
        return None
    span = _admitted_span(method.rpartition(".")[2], model, "gRPC")
    return functools.partial(_end_grpc, span)


def _end_grpc(span: OpenSpan, error: BaseException | None) -> None:
    billing = Billing(missing=_UNREAD_GRPC)
    if error is None:
        span.end(billing=billing)
    else:
        _end_failed(span, error, billing, None)


def _admitted_span(name: str, model: str | None, operation: str) -> OpenSpan:
    span = open_span("model", name, model=model, attrs={Attr.OPERATION: operation}, actor="client")
    if refusal := span.admit():
        raise refusal
    return span


@guarded
def _end_failed(
    span: OpenSpan, error: BaseException, billing: Billing, usage: Usage | None
) -> None:
    """Only the error's type is kept, since its text may quote the URL or the request."""
    status = status_of(error)
    kept = Error(type(error).__name__) if status == "error" else None
    span.end(status=status, error=kept, billing=billing, usage=usage)

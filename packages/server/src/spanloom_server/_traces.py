"""`POST /v1/traces`, as OTLP/HTTP specifies it. spanloom-otel reads and writes the messages."""

import time
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.routing import APIRoute

from spanloom import StoreError
from spanloom.adapter import extensions
from spanloom_server._access import Writer
from spanloom_server._bodies import Body, inflated, refusing, store_failure

_JSON = "application/json"
_PROTOBUF = "application/x-protobuf"
_BODY = {"content": {_PROTOBUF: {"schema": {}}, _JSON: {"schema": {"type": "object"}}}}


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _receiver(request: Request) -> Any:
    """Return spanloom-otel's reader of OTLP, or None if that package is not installed."""
    state = request.app.state
    if not getattr(state, "receivers", None):
        state.receivers = extensions("otlp")
    return state.receivers[0] if state.receivers else None


class _OtlpRoute(APIRoute):
    """Each refusal, that of a key too, is a Status message in the request's own encoding."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                return await handle(request)
            except HTTPException as error:
                refusal = error
            except StoreError as error:
                refusal = store_failure(error)
            receiver = _receiver(request)
            if not receiver:
                raise refusal
            media_type = _PROTOBUF if _media_type(request) == _PROTOBUF else _JSON
            body = receiver.failure(refusal.detail, media_type)
            return Response(body, refusal.status_code, refusal.headers, media_type)

        return answer


router = APIRouter(route_class=_OtlpRoute)


@router.post("/v1/traces", openapi_extra={"requestBody": _BODY}, response_class=Response)
def send_traces(scope: Writer, request: Request, body: Body) -> Response:
    """Commit OpenTelemetry spans, plain or gzipped. Sending them again is harmless."""
    receiver = _receiver(request)
    if not receiver:
        raise HTTPException(501, "to receive OpenTelemetry, install spanloom-otel on the server")
    media_type = _media_type(request)
    if media_type not in (_PROTOBUF, _JSON):
        raise HTTPException(415, f"the Content-Type must be {_PROTOBUF} or {_JSON}")
    request.app.state.written_at = time.monotonic()
    with refusing("the body is refused: "):
        project = scope.key and scope.key.project
        batch = receiver.read_request(inflated(request, body), media_type, project)
    for events in batch.events(scope.project_of):
        scope.add(events)
    return Response(receiver.success(batch, media_type), media_type=media_type)

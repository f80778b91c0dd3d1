"""`POST /v1/traces`, as OTLP/HTTP specifies it. spanloom-otel reads and writes the messages.

The same route answers at the paths that the SDKs of Langfuse and LangSmith add to an address.
"""

import base64
import time
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders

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


def _key_of_an_sdk(request: Request) -> str | None:
    """Find our key where LangSmith's SDK sends its API key, or Langfuse's its secret key.

    Both must send one, so anything else there counts as no key at all.
    """
    secret = request.headers.get("x-api-key", "")
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return None
    if scheme.lower() == "basic":
        try:
            secret = base64.b64decode(credentials).decode("ascii").partition(":")[2]
        except ValueError:
            return None
    return secret if secret.startswith("sk-loom-") else None


class _OtlpRoute(APIRoute):
    """Each refusal, that of a key too, is a Status message in the request's own encoding."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            key = _key_of_an_sdk(request)
            if key:
                MutableHeaders(scope=request.scope)["Authorization"] = f"Bearer {key}"
                request = Request(request.scope, request.receive)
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


@router.post("/api/public/otel/v1/traces", include_in_schema=False)
@router.post("/otel/v1/traces", include_in_schema=False)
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
        uris = [str(request.url).removesuffix("/v1/traces"), *request.app.state.uris]
        batch = receiver.read_request(inflated(request, body), media_type, project, uris)
    for events in batch.events(scope.project_of):
        scope.add(events)
    return Response(receiver.success(batch, media_type), media_type=media_type)

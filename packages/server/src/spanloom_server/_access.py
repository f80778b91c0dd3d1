"""Who is asking, and what they may do."""

import hmac
import ipaddress
from collections.abc import Callable
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from spanloom_server import _keys
from spanloom_server._scope import Scope

COOKIE = "spanloom_key"


def _is_loopback(name: str) -> bool:
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def check_site(request: Request) -> None:
    """Another site's page must not reach us, by its own requests or by a name that leads here."""
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    try:
        name, asker = urlsplit(f"//{host}").hostname, origin and urlsplit(origin).netloc
    except ValueError:
        raise HTTPException(400, "the Host or Origin header is malformed") from None
    if not request.app.state.auth and not _is_loopback(name or ""):
        raise HTTPException(403, "without keys, the Host must be localhost; see `ui --auth`")
    if origin is not None and asker != host:
        raise HTTPException(403, "the Origin is another site")


Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _as(role: _keys.Role) -> Callable[[Request, Bearer], Scope]:
    def scope(request: Request, bearer: Bearer) -> Scope:
        state = request.app.state
        secret = bearer.credentials if bearer else state.auth and request.cookies.get(COOKIE)
        if secret and state.token and hmac.compare_digest(secret.encode(), state.token.encode()):
            return Scope(state.store, None)
        key = _keys.find(state.store, secret) if secret else None
        is_open = state.auth is False or (state.auth is None and role == "write")
        if key is None and (secret or not is_open):
            reason = "the key is unknown or revoked" if secret else "a key is needed"
            raise HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})
        if key and key.role not in (role, "admin"):
            raise HTTPException(403, f"this is a {key.role} key, and that takes the role {role}")
        return Scope(state.store, key)

    return scope


Writer = Annotated[Scope, Depends(_as("write"))]
Reader = Annotated[Scope, Depends(_as("read"))]
Admin = Annotated[Scope, Depends(_as("admin"))]

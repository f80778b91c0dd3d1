"""Who is asking, and what they may do.

| `app.state.auth` | The token | A key                    | Neither                    |
|------------------|-----------|--------------------------|----------------------------|
| None             | All       | Its role, in its project | Append, from this machine  |
| True             | Has none  | Its role, in its project | Nothing                    |
| False            | Has none  | Its role, in its project | All                        |
"""

import hmac
import ipaddress
from collections.abc import Callable
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from spanloom_server import _keys
from spanloom_server._guests import GuestScope
from spanloom_server._scope import Scope

_PROXY_HEADERS = (
    "forwarded",
    "via",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
)


def _is_loopback(name: str) -> bool:
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def check_site(request: Request) -> None:
    """Refuse another site's page, even under a name that leads to this machine."""
    host = request.headers.get("host", "")
    origin = request.headers.get("origin")
    try:
        name = urlsplit(f"//{host}").hostname
        asker = origin and urlsplit(origin).netloc
    except ValueError:
        raise HTTPException(400, "the Host or Origin header is malformed") from None
    if not request.app.state.auth and not _is_loopback(name or ""):
        raise HTTPException(403, "without keys, the Host must be localhost; see `ui --auth`")
    if origin is not None and asker != host:
        raise HTTPException(403, "the Origin is another site")


def _is_from_this_machine(request: Request) -> bool:
    """Whether the sender is here. A proxy is here too, but passes on what others send."""
    if any(name in request.headers for name in _PROXY_HEADERS):
        return False
    try:
        peer = ipaddress.ip_address(request.client.host if request.client else "")
    except ValueError:
        # Not over a network: a Unix socket, or a client within this process.
        return True
    return (getattr(peer, "ipv4_mapped", None) or peer).is_loopback


def _unauthorized(reason: str) -> HTTPException:
    return HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})


def _scope_without_secret(request: Request, role: _keys.Role) -> Scope:
    state = request.app.state
    if state.auth is False:
        return Scope(state.store, None)
    if state.auth is None and role == "write" and _is_from_this_machine(request):
        return GuestScope(state.store, None)
    if state.token:
        raise _unauthorized("the token that `spanloom ui` printed is needed")
    raise _unauthorized("a key is needed")


def _scope_of(secret: str, request: Request, role: _keys.Role) -> Scope:
    state = request.app.state
    if state.token and hmac.compare_digest(secret.encode(), state.token.encode()):
        return Scope(state.store, None)
    key = _keys.find(state.store, secret)
    if key is None and state.token:
        raise _unauthorized("that is neither a key nor the token, which changes at each start")
    if key is None:
        raise _unauthorized("the key is unknown or revoked")
    if key.role not in (role, "admin"):
        raise HTTPException(403, f"this is a {key.role} key, and that takes the role {role}")
    return Scope(state.store, key)


# A header, never a cookie: a browser sends a cookie to every port of its host.
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _as(role: _keys.Role) -> Callable[[Request, _Bearer], Scope]:
    def scope(request: Request, bearer: _Bearer) -> Scope:
        if bearer is None:
            return _scope_without_secret(request, role)
        return _scope_of(bearer.credentials, request, role)

    return scope


Writer = Annotated[Scope, Depends(_as("write"))]
Reader = Annotated[Scope, Depends(_as("read"))]
Admin = Annotated[Scope, Depends(_as("admin"))]

"""Requests to a server, with its answers put in the pipeline's terms."""

import encodings.idna  # noqa: F401 (`socket` would load it later, where a fork could interrupt.)
import os
import time
from typing import Any
from urllib.parse import urlsplit

import httpcore  # noqa: F401 (httpx would load it with the first client, on our thread.)
import httpx

from spanloom._calls.providers.refusals import retry_after
from spanloom._privacy.credentials import mask_credentials
from spanloom._schema.errors import (
    BatchTooLargeError,
    SettingError,
    StoreBusyError,
    StoreError,
)
from spanloom._stores.http.tokens import LocalAddress

_LONGEST_RETRY_AFTER = 300.0


class Connection:
    """Makes requests to one server with its credentials, and pauses when it asks for that."""

    def __init__(
        self, url: str, api_key: str | None, timeout: float, client: httpx.Client | None
    ) -> None:
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise SettingError("the API key holds a character that no key has; copy it again")
        if hasattr(client, "aclose"):
            raise SettingError("client must be an httpx.Client: sending happens on a thread")
        # The address that `spanloom ui` prints may be pasted whole.
        self.url = url.partition("#")[0].rstrip("/")
        self._shown = mask_credentials(self.url)
        self._api_key = api_key
        self._local = None if api_key else LocalAddress.of(self.url)
        self._timeout = timeout
        self._given = client
        self._own: dict[int, httpx.Client] = {}
        self._not_before = 0.0

    def _client(self) -> httpx.Client:
        # A forked child must not share its parent's connections.
        if self._given is None and os.getpid() not in self._own:
            # With a transport of its own, httpx ignores HTTP_PROXY, which must not get the token.
            transport = httpx.HTTPTransport() if self._local else None
            self._own[os.getpid()] = httpx.Client(timeout=self._timeout, transport=transport)
        return self._given or self._own[os.getpid()]

    def _target(self) -> tuple[str, dict[str, str]]:
        """Return the URL and credentials for the next request. A restart changes the token."""
        if self._api_key:
            return self.url, {"Authorization": f"Bearer {self._api_key}"}
        token = self._local.token() if self._local else None
        if token is None:
            return self.url, {}
        # `localhost` has two addresses, and another user may listen on the other one.
        return token.url + urlsplit(self.url).path, {"Authorization": f"Bearer {token.secret}"}

    def close(self) -> None:
        client = self._own.pop(os.getpid(), None)
        if client is not None:
            client.close()

    def request(
        self,
        method: str,
        path: str,
        headers: dict[str, str] | None = None,
        **options: Any,
    ) -> bytes:
        """Return the body of the answer. Raises a StoreError whose class says what to do."""
        wait = self._not_before - time.monotonic()
        if wait > 0:
            raise StoreBusyError(f"{self._shown} has asked for a pause; {wait:.0f} s are left")
        url, credentials = self._target()
        try:
            response = self._client().request(
                method, f"{url}/api/{path}", headers=credentials | (headers or {}), **options
            )
        except httpx.TransportError as error:
            raise StoreBusyError(f"cannot reach {self._shown}: {error}") from None
        if not response.is_success:
            raise self._explain(response)
        return response.content

    def _explain(self, response: httpx.Response) -> Exception:
        """Return the error for an answer that is no success."""
        status = response.status_code
        try:
            detail = str(response.json()["detail"])[:300]
        except (ValueError, KeyError, TypeError):
            detail = response.reason_phrase
        message = f"{self._shown} answered {status}: {detail}"
        if status in (408, 429) or status > 500:
            wait = retry_after(response.headers, _LONGEST_RETRY_AFTER)
            self._not_before = time.monotonic() + wait
            return StoreBusyError(message)
        if status in (401, 403):
            return StoreError(f"{message}. Set SPANLOOM_API_KEY to a key or token of that server")
        if status in (404, 405):
            return StoreError(f"{message}. Check the URI, or upgrade spanloom-server there")
        if status == 413:
            return BatchTooLargeError(message)
        if status == 500:
            return ServerError(message)
        if status in (400, 409, 422):
            return RefusedError(message)
        return StoreError(message)


class RefusedError(StoreError):
    """This request will never succeed, though others may."""


class ServerError(RefusedError):
    """The request may be at fault, or the server may have failed for a moment."""

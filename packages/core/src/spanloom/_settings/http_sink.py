"""The HTTP store, with its defaults taken from the settings."""

import httpx

from spanloom._plugins import uris
from spanloom._plugins.builtin import api_key_from_environment
from spanloom._schema.errors import SettingError
from spanloom._settings.settings import get_tracking_uri
from spanloom._stores.http.store import HttpStore


class HttpSink(HttpStore):
    """Sends runs to `spanloom ui`. `url` is its base URL, or that of `/api/events`.

    The defaults are the tracking URI and SPANLOOM_API_KEY. A key decides the project; without
    one, each run names its own. A `client` of your own is used as it is, and never closed.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        timeout: float = 10,
        client: httpx.Client | None = None,
    ) -> None:
        uri = get_tracking_uri() if url is None else uris.normalize(url)
        if not uri.startswith(("http://", "https://")):
            given = "the tracking URI" if url is None else "url"
            raise SettingError(f"{given} must begin with http:// or https://: {uris.shown(uri)}")
        super().__init__(
            uri, (api_key or "").strip() or api_key_from_environment(), timeout, client
        )

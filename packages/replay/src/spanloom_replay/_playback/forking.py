"""Send the live calls of a fork to another model."""

import json
import re
from urllib.parse import quote, urlsplit

from spanloom import SettingError
from spanloom.adapter import Attr
from spanloom.traffic import Exchange
from spanloom_replay._messages import Decision
from spanloom_replay._recordings.calls import is_model_call, read_call

_MODEL_IN_PATH = re.compile(r"(?<=/deployments/)[^/]+(?=/)|(?<=/models/)[^/:]+(?=(?::|%3A)\w+)")


def _generates(exchange: Exchange) -> bool:
    attrs = read_call(exchange).opening(content=False)["attrs"]
    return Attr.OPERATION not in attrs


class ModelChange:
    """Only for the API of the first call that generates text, so embeddings keep their model."""

    def __init__(self, model: str, later: list[Exchange]) -> None:
        first = next(filter(_generates, later), later[0])
        if urlsplit(first.url).path.startswith("/model/"):
            raise SettingError("--model cannot change a call to Bedrock, whose requests are signed")
        self.model, self._api = model, first.api

    def apply(self, exchange: Exchange) -> Decision:
        if exchange.api != self._api or not is_model_call(exchange) or exchange.body[:1] != b"{":
            return Decision()
        url = _MODEL_IN_PATH.sub(lambda _: quote(self.model, safe="@"), exchange.url, count=1)
        request = exchange.read_body()
        changes = {"model": self.model} if "model" in request else {}
        return Decision(url=url, body=json.dumps(request | changes).encode())

"""Answer requests from a recording by their content, and send a fork's to another model."""

import functools
import json
import math
import re
from urllib.parse import quote, urlsplit

from spanloom import SettingError
from spanloom.adapter import Attr, snapshot
from spanloom.traffic import Exchange
from spanloom_replay._playback.message_pool import MessagePool
from spanloom_replay._playback.requests import Request, added_bytes, diff, request_of
from spanloom_replay._protocol import Decision, DivergenceError
from spanloom_replay._recordings.calls import is_model_call, read_call
from spanloom_replay._recordings.inputs import CUT
from spanloom_replay._recordings.recorded import Recorded
from spanloom_replay._recordings.tool_calls import ToolHistory

LOOSE_HINT = "Only text differs. --loose, or loose=True in a test, tolerates that, as for a time."

_MODEL_IN_PATH = re.compile(r"(?<=/deployments/)[^/]+(?=/)|(?<=/models/)[^/:]+(?=(?::|%3A)\w+)")


class Player:
    """Answers requests from a recording. With `live_from`, only those before that model call."""

    def __init__(
        self, recorded: Recorded, *, loose: bool = False, live_from: int | None = None
    ) -> None:
        calls = recorded.calls
        if live_from is not None and not 1 <= live_from <= len(calls):
            raise SettingError(f"--from must be between 1 and {len(calls)}, the number of calls")
        self.recorded = recorded
        self.is_loose = loose
        self.goes_live = live_from is not None
        self.later: list[Exchange] = []
        """The recorded calls that are to be made live."""
        self.fork_time = math.inf
        if live_from is not None:
            self.later = [each for call in calls[live_from - 1 :] for each in call]
            self.fork_time = -math.inf if live_from == 1 else self.later[0].started_at
        wanted = {each for call in calls for each in call}.difference(self.later)
        self._waiting = [
            each
            for each in recorded.exchanges
            if each in wanted or (each.started_at < self.fork_time and not is_model_call(each))
        ]
        self._pool = MessagePool()
        self._request_of = functools.cache(functools.partial(request_of, pool=self._pool))
        self.matched = 0
        self.is_live = False
        """Whether a model call has gone to the provider."""
        self.notes: list[str] = []
        self.growth: list[tuple[Exchange, int]] = []
        """For each loose match, the bytes of text that are new."""

    @functools.cached_property
    def tool_history(self) -> ToolHistory:
        return ToolHistory(self.recorded)

    @property
    def total(self) -> int:
        """How many requests the program should make in all."""
        return self.matched + len(self._expected)

    @property
    def _expected(self) -> list[Exchange]:
        return [e for e in self._waiting if not self.goes_live or is_model_call(e)]

    def note_once(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def note_masks(self, name: str, text: str) -> None:
        """Tell the user if the app gets a mask in place of something that was recorded."""
        for verb in "masked", "scrubbed":
            if f"[{verb}]" in text:
                self.note_once(f"{name} was {verb}, so the app sees [{verb}]")

    def skip_within(self, span_id: str) -> None:
        """Expect none of the requests of a tool that is answered, and so does not run."""
        skipped = self._made_within.get(span_id)
        if skipped:
            self._waiting = [each for each in self._waiting if each not in skipped]

    @functools.cached_property
    def _made_within(self) -> dict[str, set[Exchange]]:
        found: dict[str, set[Exchange]] = {}
        for each in self.recorded.exchanges:
            for span in self.recorded.lineage(each.span_id or each.parent_id):
                found.setdefault(span.id, set()).add(each)
        return found

    def answer(self, asked: Exchange) -> Exchange | None:
        """Return the recorded exchange, or None if the request is to go to the provider."""
        found = self._find(asked)
        self.is_live |= found is None and is_model_call(asked)
        return found

    def _find(self, asked: Exchange) -> Exchange | None:
        if self.goes_live and not self._waiting:
            return None
        request = request_of(asked, self._pool)
        number = self.matched + 1
        found = next((e for e in self._waiting if request.equals(self._request_of(e))), None)
        if found is None:
            found = next((e for e in self._waiting if request.fits(self._request_of(e))), None)
        if found is None:
            if self.goes_live and self._is_after_fork(asked, request):
                return None
            found = self._closest(asked, request, number)
        self._check_reply(found, f"the reply to request {number}")
        self._waiting.remove(found)
        self.matched += 1
        return found

    def _is_after_fork(self, asked: Exchange, request: Request) -> bool:
        if not self._expected or not is_model_call(asked):
            return True
        return any(request.fits(self._request_of(each)) for each in self.later)

    def _closest(self, asked: Exchange, request: Request, number: int) -> Exchange:
        """Return the most similar request if it matches loosely. Otherwise stop, with a diff."""
        waiting = {each: self._request_of(each) for each in self._waiting}
        is_call = is_model_call(asked)
        near = [e for e, old in waiting.items() if request.goes_where(old)]
        near = near or [e for e in waiting if is_call and is_model_call(e)]
        if not near:
            raise DivergenceError(self._why_none(request, number, is_call))
        alike = [each for each in near if request.differs_only_in_text(waiting[each])]

        def distance(each: Exchange) -> int:
            return added_bytes(waiting[each], request) + added_bytes(request, waiting[each])

        found = min(alike or near, key=distance)
        old = waiting[found]
        lines = (old.line, old.line if request.goes_where(old) else request.line)
        shown = diff(old.body, request.body, *lines)
        if not (self.is_loose and alike):
            hint = LOOSE_HINT if alike else self._lack()
            message = f"request {number} differs from the recording:\n{shown}\n{hint}"
            raise DivergenceError(message.rstrip())
        added = added_bytes(old, request)
        self.growth.append((found, added))
        self.notes.append(f"request {number} matched loosely, with {added:,} new bytes:\n{shown}")
        return found

    def _why_none(self, request: Request, number: int, is_call: bool) -> str:
        if is_call:
            lack = self._lack()
            return (
                f"request {number} is one more than were recorded: {request.line}\n{lack}".strip()
            )
        reason = f"request {number} is not in the recording: {request.line}"
        if "exit_status" in self.recorded.runs[0].spans[0].attrs:
            return reason
        return (
            f"{reason}\n"
            "autolog() keeps only model calls; `spanloom record` keeps a provider's other routes."
        )

    def _lack(self) -> str:
        why = self.recorded.what_is_missing()
        return f"The recording lacks some of the run's traffic: {why}." if why else ""

    def _check_reply(self, found: Exchange, name: str) -> None:
        if found.withheld:
            is_too_long = found.withheld.startswith("is longer")
            hint = "" if is_too_long else "; `spanloom record` keeps it"
            raise DivergenceError(f"{name} was not kept, since it {found.withheld}{hint}")
        text = found.reply.decode(errors="replace")
        if is_model_call(found):
            # A stream has its texts in pieces.
            text += json.dumps(snapshot(read_call(found).ending()["output"]))
        cut = CUT.search(text)
        if cut:
            raise DivergenceError(f"{name} was cut when it was recorded: {cut[0]}")
        self.note_masks(name, text)


def _generates(exchange: Exchange) -> bool:
    attrs = read_call(exchange).opening(content=False)["attrs"]
    return Attr.OPERATION not in attrs


class ModelChange:
    """Sends a fork's live calls to another model.

    It changes only those to the API of the first call that generates text, so embeddings stay.
    """

    def __init__(self, model: str, later: list[Exchange]) -> None:
        first = next(filter(_generates, later), later[0])
        if urlsplit(first.url).path.startswith("/model/"):
            raise SettingError("--model cannot change a call to Bedrock, whose requests are signed")
        self.model = model
        self._api = first.api

    def apply(self, exchange: Exchange) -> Decision:
        if exchange.api != self._api or not is_model_call(exchange) or exchange.body[:1] != b"{":
            return Decision()
        url = _MODEL_IN_PATH.sub(lambda _: quote(self.model, safe="@"), exchange.url, count=1)
        request = exchange.read_body()
        changes = {"model": self.model} if "model" in request else {}
        return Decision(url=url, body=json.dumps(request | changes).encode())

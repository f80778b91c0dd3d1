"""Answer requests from a recording, by their content."""

import functools
import json
import math

from spanloom import SettingError
from spanloom.adapter import snapshot
from spanloom.traffic import Exchange
from spanloom_replay._messages import DivergenceError
from spanloom_replay._playback.comparing import Request, added_bytes, request_of
from spanloom_replay._playback.diffs import diff
from spanloom_replay._recordings.calls import is_model_call, read_call
from spanloom_replay._recordings.inputs import CUT
from spanloom_replay._recordings.messages import MessagePool
from spanloom_replay._recordings.reading import Recorded
from spanloom_replay._recordings.tool_calls import ToolHistory

LOOSE_HINT = "Only text differs. --loose, or loose=True in a test, tolerates that, as for a time."


class Player:
    """With `live_from`, only what came before that model call is answered."""

    def __init__(
        self, recorded: Recorded, *, loose: bool = False, live_from: int | None = None
    ) -> None:
        calls = recorded.calls
        if live_from is not None and not 1 <= live_from <= len(calls):
            raise SettingError(f"--from must be between 1 and {len(calls)}, the number of calls")
        self.recorded, self.is_loose, self.goes_live = recorded, loose, live_from is not None
        self.later = [each for call in calls[live_from - 1 :] for each in call] if live_from else []
        """The recorded calls that are to be made live."""
        self.fork_time = self.later[0].started_at if self.later else math.inf
        self.fork_time = -math.inf if live_from == 1 else self.fork_time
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
        return self.matched + len(self._expected)

    @property
    def _expected(self) -> list[Exchange]:
        return [e for e in self._waiting if not self.goes_live or is_model_call(e)]

    @property
    def is_past_fork(self) -> bool:
        return self.goes_live and not self._expected

    def note_once(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def skip_within(self, span_id: str) -> None:
        """A tool that is answered makes none of its own requests."""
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
        """None if the request is to go to the provider."""
        found = self._find(asked)
        self.is_live |= found is None and is_model_call(asked)
        return found

    def _find(self, asked: Exchange) -> Exchange | None:
        if self.goes_live and not self._waiting:
            return None
        request, number = request_of(asked, self._pool), self.matched + 1
        found = next((e for e in self._waiting if request.equals(self._request_of(e))), None)
        if found is None:
            found = next((e for e in self._waiting if request.fits(self._request_of(e))), None)
        if found is None:
            if self.goes_live and (
                self.is_past_fork
                or not is_model_call(asked)
                or any(request.fits(self._request_of(each)) for each in self.later)
            ):
                return None
            found = self._closest(asked, request, number)
        self._check_reply(found, f"the reply to request {number}")
        self._waiting.remove(found)
        self.matched += 1
        return found

    def _closest(self, asked: Exchange, request: Request, number: int) -> Exchange:
        waiting = {each: self._request_of(each) for each in self._waiting}
        is_call = is_model_call(asked)
        near = [e for e, old in waiting.items() if request.goes_where(old)]
        near = near or [e for e in waiting if is_call and is_model_call(e)]
        if not near:
            raise DivergenceError(self._why_none(request, number, is_call))
        alike = [each for each in near if request.differs_only_in_text(waiting[each])]

        def distance(each: Exchange) -> int:
            return added_bytes(waiting[each], request) + added_bytes(request, waiting[each])

        old = waiting[found := min(alike or near, key=distance)]
        lines = (old.line, old.line if request.goes_where(old) else request.line)
        shown = diff(old.body, request.body, *lines)
        if not (self.is_loose and alike):
            hint = LOOSE_HINT if alike else self._lack()
            message = f"request {number} differs from the recording:\n{shown}\n{hint}"
            raise DivergenceError(message.rstrip())
        self.growth.append((found, added := added_bytes(old, request)))
        self.notes.append(f"request {number} matched loosely, with {added:,} new bytes:\n{shown}")
        return found

    def _why_none(self, request: Request, number: int, is_call: bool) -> str:
        if is_call:
            lack = self._lack()
            return (
                f"request {number} is one more than were recorded: {request.line}\n{lack}".strip()
            )
        how = "" if "exit_status" in self.recorded.runs[0].spans[0].attrs else (
            "\nautolog() keeps only model calls; `spanloom record` keeps a provider's other routes."
        )  # fmt: skip
        return f"request {number} is not in the recording: {request.line}{how}"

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
        if cut := CUT.search(text):
            raise DivergenceError(f"{name} was cut when it was recorded: {cut[0]}")
        for marker, verb in ("[masked]", "masked"), ("[scrubbed]", "scrubbed"):
            if marker in text:
                self.notes.append(f"{name} was {verb}, so the app sees {marker}")

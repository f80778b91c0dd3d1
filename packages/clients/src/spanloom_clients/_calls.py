"""One billed call, over all the requests that a client makes for it."""

import time
from typing import Any

from msgspec import structs

from spanloom import Error
from spanloom.adapter import Attr, ModelCall, OpenSpan, guarded, snapshot
from spanloom_clients import _litellm
from spanloom_clients._attempts import Attempt
from spanloom_clients._keeping import Traffic

_LATE_SECONDS = 0.01
_MAY_BE_BILLED = "an earlier attempt got no answer, and may have been billed"
_TOO_LONG = "the reply was too long to be read to its end"


class Call:
    """It holds no reference to its span, so a span that is dropped unended can end."""

    def __init__(self, model: ModelCall, shows_content: bool) -> None:
        self.model = model
        self.shows_content = shows_content
        self._attempts = 0
        self._may_be_billed = False
        self._provider: str | None = None
        self._began_at = time.perf_counter()
        self._traffic = Traffic()
        self.latest: Attempt

    def begin(self, span: OpenSpan, attempt: Attempt, model: ModelCall) -> Attempt:
        """A retry may be another request, as in LiteLLM's fallbacks."""
        if self._attempts:
            self.latest.read_into(self.model)
            self._may_be_billed |= not self.model.ending(content=False)["billing"].free
            failure = (
                self.model.error.type if self.model.error else type(self.latest.error).__name__
            )
            span.mark("retry", {"after": failure}, actor="client")
        self._attempts += 1
        self._provider = _litellm.current_provider()
        self.model, self.latest = model, attempt
        self._traffic.add(span, attempt)
        return attempt

    def elapsed_ms(self, moment: float) -> float:
        """From the first request."""
        return round((moment - self._began_at) * 1000, 3)

    def reply(self) -> dict[str, Any]:
        """For the span that this call has joined."""
        reply, opening = self.ending(), self.model.opening(content=self.shows_content)
        reply["attrs"] |= opening["attrs"]
        if self.shows_content:
            reply["input"] = opening["input"]
            reply["details"] = opening["details"] | reply["details"]
        if self.latest.has_failed:
            reply["status"] = "error"
        elif self.latest.ended_at is None and not self.model.is_whole:
            reply["status"] = "running"
        return reply

    def end_in(self, span: OpenSpan) -> None:
        """The call has been moved to `span`, which ends when the reply does."""

        @guarded
        def end(attempt: Attempt) -> None:
            attempt.read_into(self.model)
            self._traffic.mark(span, attempt)
            outcome = self.outcome()
            # The move happens when the outer span ends, which is after this call did.
            outcome["duration_ms"] = attempt.ended_at and self.elapsed_ms(attempt.ended_at)
            span.end(**outcome)

        end(self.latest) if self.model.is_whole else self.latest.when_ended(end)

    def outcome(self) -> dict[str, Any]:
        """The status, error and duration of its span, once the reply is read."""
        outcome = self.latest.outcome(self.model)
        if isinstance(error := outcome.get("error"), Error) and not self.shows_content:
            outcome["error"] = Error(error.type)
        ended_at = self.latest.ended_at
        if ended_at and time.perf_counter() - ended_at > _LATE_SECONDS:
            outcome["duration_ms"] = self.elapsed_ms(ended_at)
        return outcome

    def ending(self) -> dict[str, Any]:
        """What has arrived so far, as arguments for the span's end."""
        is_cut = self.latest.reply().is_cut
        cut_output = self._cut_output() if is_cut and self.shows_content else None
        first_token_at = self.latest.read_into(self.model)
        ending = self.model.ending(content=self.shows_content)
        ending["billing"] = structs.replace(ending["billing"], on_wire=True)
        if cut_output:
            ending["output"] = cut_output
        if is_cut and not self.model.is_whole:
            ending["billing"] = structs.replace(ending["billing"], missing=_TOO_LONG)
        if self.shows_content:
            self._traffic.store(self.latest, self.model.is_whole, ending["attrs"])
        if first_token_at is not None:
            ending["attrs"][Attr.TIME_TO_FIRST_TOKEN_MS] = self.elapsed_ms(first_token_at)
        if self._attempts > 1:
            ending["attrs"][Attr.ATTEMPT] = self._attempts
        if self._provider and not ending["billing"].provider:
            ending["billing"] = structs.replace(ending["billing"], provider=self._provider)
        if self._may_be_billed:
            ending["billing"] = structs.replace(
                ending["billing"], free=None, missing=_MAY_BE_BILLED
            )
            if not (ending["usage"] and ending["usage"].input_tokens):
                ending["usage"] = None
        return ending

    def _cut_output(self) -> list[Any]:
        """The start of a reply that was too long to keep, and a note of how much is missing."""
        reply = self.latest.reply()
        start = reply.start(self.latest.content_type)
        self.model.read_reply(start, self.latest.status)
        said = snapshot(self.model.ending()["output"])
        note = {"type": "text", "content": f"<cut: {reply.size - len(start)} more characters>"}
        return [*(said if isinstance(said, list) else []), {"role": "assistant", "parts": [note]}]

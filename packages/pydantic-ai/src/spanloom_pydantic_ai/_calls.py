"""Model calls. Only a wrapper of the model is around a streamed request too."""

import contextlib
import time
from collections.abc import AsyncIterator
from typing import Any

from opentelemetry.metrics import NoOpMeterProvider
from pydantic_ai import InstrumentationSettings, ModelRequest, ModelResponse, SystemPromptPart
from pydantic_ai.models.wrapper import WrapperModel

from spanloom import Billing, BudgetExceeded, Usage
from spanloom.adapter import (
    Attr,
    MessageFormat,
    OpenSpan,
    confirm_admission,
    guarded,
    host_of,
    open_span,
    read_message,
    was_refused,
    without_credentials,
)
from spanloom_pydantic_ai._block import Block

_TOKENS = "input", "output", "cache_read", "cache_write", "output_reasoning"
_as_genai = InstrumentationSettings(meter_provider=NoOpMeterProvider()).messages_to_otel_messages


def _message(item: Any) -> dict[str, Any]:
    """Convert instructions, a response, or one part of a request to `{role, parts}`."""
    if isinstance(item, str):
        item = SystemPromptPart(item)
    if not isinstance(item, ModelResponse):
        item = ModelRequest([item])
    converted = _as_genai([item])
    return read_message(converted[0] if converted else {"role": "system", "parts": []})


MESSAGES = MessageFormat(_message)


@guarded
def _opening(history: list[Any], settings: Any, parameters: Any, *_: Any) -> dict[str, Any]:
    """Return the `input` and `details` of a call's span, from the arguments of its request."""
    prompt: list[Any] = [part.content for part in parameters.instruction_parts or ()]
    for message in history:
        if isinstance(message, ModelRequest):
            prompt += message.parts
        else:
            prompt.append(message)
    details = {}
    if settings:
        details[Attr.SETTINGS] = without_credentials(settings)
    tools = [*parameters.function_tools, *parameters.output_tools]
    if tools:
        details[Attr.TOOLS] = list(map(_schema_of, tools))
    return {"input": MESSAGES.wrap(prompt), "details": details}


def _schema_of(tool: Any) -> dict[str, Any]:
    return {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters_json_schema,
    }


def _fail(span: OpenSpan, error: BaseException) -> None:
    if was_refused(error):
        span.end(error=error, usage=Usage(), billing=Billing(free="refused"))
    else:
        span.end(error=error)


@guarded
def _admit(span: OpenSpan | None) -> BudgetExceeded | None:
    return span.admit() if span else None


class RecordedModel(WrapperModel):
    """Gives each request of the model that it wraps a span."""

    async def request(self, *given: Any, **more: Any) -> ModelResponse:
        span = self._open(given)
        refusal = _admit(span) or await confirm_admission(span)
        if refusal is not None:
            raise refusal
        with Block(span, _fail):
            reply = await self.wrapped.request(*given, **more)
        if span:
            self._end(span, reply)
        return reply

    @contextlib.asynccontextmanager
    async def request_stream(self, *given: Any, **more: Any) -> AsyncIterator[Any]:
        began = time.perf_counter()
        span = self._open(given)
        refusal = _admit(span) or await confirm_admission(span)
        if refusal is not None:
            raise refusal
        with Block(span, _fail):
            async with self.wrapped.request_stream(*given, **more) as stream:
                # The app's own code runs between the chunks.
                with Block(span and span.parent):
                    yield stream
        if span:
            self._end_stream(span, stream, began)

    @guarded
    def _open(self, given: tuple[Any, ...]) -> OpenSpan:
        return open_span("model", self.model_name, model=self.model_name, **_opening(*given) or {})

    @guarded
    def _end_stream(self, span: OpenSpan, stream: Any, began: float) -> None:
        self._end(span, stream.get(), stream.time_to_first_chunk(began))

    @guarded
    def _end(self, span: OpenSpan, reply: ModelResponse, waited: float | None = None) -> None:
        # A reply that cannot be read still ends its span.
        span.end(**self._ending(reply, waited, span.is_on_wire) or {})

    @guarded
    def _ending(
        self, reply: ModelResponse, waited: float | None, is_on_wire: bool
    ) -> dict[str, Any]:
        """Return the arguments that end a call's span. The wire has a reply that it has seen."""
        counts = {name: n for name, n in vars(reply.usage).items() if type(n) is int and n > 0}
        tokens = [counts.pop(f"{name}_tokens", 0) for name in _TOKENS]
        is_cut = reply.state in ("incomplete", "interrupted")
        is_partial = is_cut or any(each.usage for each in reply.failed_attempts or ())
        attrs = {
            Attr.FINISH_REASON: reply.finish_reason,
            Attr.RESPONSE_ID: reply.provider_response_id,
            Attr.TIME_TO_FIRST_TOKEN_MS: waited and round(waited * 1000, 3),
        }
        billing = Billing(
            provider=reply.provider_name,
            requested_model=None if self.model_name == reply.model_name else self.model_name,
            host=host_of(reply.provider_url or ""),
            service_tier=(reply.provider_details or {}).get("service_tier"),
            units=counts,
            reported_usd=None if reply.usage.cost is None else float(reply.usage.cost),
            missing="the reply was cut, or an earlier one turned down" if is_partial else None,
        )
        return {
            "status": "cancelled" if is_cut else None,
            "output": None if is_on_wire else MESSAGES.wrap([reply]),
            "attrs": {key: value for key, value in attrs.items() if value},
            "model": reply.model_name,
            "usage": Usage(*tokens) if any(tokens) else None,
            "billing": billing,
        }

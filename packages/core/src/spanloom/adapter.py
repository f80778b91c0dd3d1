"""What an adapter needs to turn a framework's callbacks into spans."""

from typing import TYPE_CHECKING

from spanloom import _lazy
from spanloom._safety.guard import count_dropped, guard, guarded, warn_once
from spanloom._schema.attrs import Attr

__all__ = [
    "PHRASES",
    "Attr",
    "MessageFormat",
    "ModelCall",
    "OpenSpan",
    "OutgoingCall",
    "RunOptions",
    "add_secrets",
    "admit_next_call",
    "billed_once",
    "count_dropped",
    "current_span",
    "env_flag",
    "extensions",
    "find_api",
    "fingerprint",
    "guard",
    "guarded",
    "hosted_tool_units",
    "intercept_tools",
    "is_disabled",
    "keep_private",
    "mask",
    "media_part",
    "open_span",
    "parse_json",
    "prepare_events",
    "price",
    "read_message",
    "register_content_switch",
    "register_outcome",
    "register_resolver",
    "retry_after",
    "secrets_in",
    "snapshot",
    "status_of",
    "warn_once",
    "was_refused",
    "watch_calls",
    "withheld_by",
    "without_credentials",
]

if TYPE_CHECKING:
    from spanloom._calls.bill import billed_once
    from spanloom._calls.prices.quote import price
    from spanloom._calls.providers.data import parse_json
    from spanloom._calls.providers.messages import read_message, without_credentials
    from spanloom._calls.providers.model_call import ModelCall
    from spanloom._calls.providers.openai_responses import hosted_tool_units
    from spanloom._calls.providers.refusals import retry_after, was_refused
    from spanloom._calls.providers.routes import find_api
    from spanloom._export.received import prepare_events
    from spanloom._plugins.registry import extensions
    from spanloom._privacy.credentials import add_secrets, secrets_in
    from spanloom._record.app_tools import intercept_tools
    from spanloom._record.calls import OutgoingCall
    from spanloom._record.content_switches import register_content_switch
    from spanloom._record.context import current_span, register_resolver
    from spanloom._record.masking import mask, withheld_by
    from spanloom._record.open_span import OpenSpan
    from spanloom._record.options import RunOptions
    from spanloom._record.outcomes import register_outcome, status_of
    from spanloom._record.parents import (
        admit_next_call,
        open_span,
    )
    from spanloom._record.wire import watch_calls
    from spanloom._reports.phrases import PHRASES
    from spanloom._settings.recorder_link import keep_private
    from spanloom._settings.settings import env_flag, is_disabled
    from spanloom._values.formats import MessageFormat, fingerprint
    from spanloom._values.media import media_part
    from spanloom._values.snapshot import snapshot
else:
    __getattr__ = _lazy.loader(
        globals(),
        {
            "._export.received": "prepare_events",
            "._plugins.registry": "extensions",
            "._calls.bill": "billed_once",
            "._calls.prices.quote": "price",
            "._privacy.credentials": "add_secrets secrets_in",
            "._calls.providers.model_call": "ModelCall",
            "._calls.providers.data": "parse_json",
            "._calls.providers.openai_responses": "hosted_tool_units",
            "._calls.providers.messages": "read_message without_credentials",
            "._calls.providers.refusals": "retry_after was_refused",
            "._calls.providers.routes": "find_api",
            "._record.app_tools": "intercept_tools",
            "._record.calls": "OutgoingCall",
            "._record.wire": "watch_calls",
            "._record.content_switches": "register_content_switch",
            "._record.context": "current_span register_resolver",
            "._record.masking": "mask withheld_by",
            "._record.open_span": "OpenSpan",
            "._record.options": "RunOptions",
            "._record.outcomes": "register_outcome status_of",
            "._record.parents": "admit_next_call open_span",
            "._reports.phrases": "PHRASES",
            "._settings.recorder_link": "keep_private",
            "._settings.settings": "env_flag is_disabled",
            "._values.formats": "MessageFormat fingerprint",
            "._values.media": "media_part",
            "._values.snapshot": "snapshot",
        },
    )

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

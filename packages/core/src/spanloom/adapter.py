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
    "RunOptions",
    "add_secrets",
    "admit_next_call",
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
    "withheld_by",
    "without_credentials",
]

if TYPE_CHECKING:
    from spanloom._pipeline.received import prepare_events
    from spanloom._plugins.registry import extensions
    from spanloom._prices.quote import price
    from spanloom._privacy.own_secrets import add_secrets, secrets_in
    from spanloom._providers.call import ModelCall
    from spanloom._providers.data import parse_json
    from spanloom._providers.hosted_tools import hosted_tool_units
    from spanloom._providers.messages import read_message
    from spanloom._providers.refusals import was_refused
    from spanloom._providers.retrying import retry_after
    from spanloom._providers.routes import find_api
    from spanloom._providers.settings import without_credentials
    from spanloom._recording.app_tools import intercept_tools
    from spanloom._recording.content_switches import register_content_switch
    from spanloom._recording.context import current_span, register_resolver
    from spanloom._recording.masking import mask, withheld_by
    from spanloom._recording.open_span import OpenSpan
    from spanloom._recording.options import RunOptions
    from spanloom._recording.outcomes import register_outcome, status_of
    from spanloom._recording.parents import (
        admit_next_call,
        open_span,
    )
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
            "._pipeline.received": "prepare_events",
            "._plugins.registry": "extensions",
            "._prices.quote": "price",
            "._privacy.own_secrets": "add_secrets secrets_in",
            "._providers.call": "ModelCall",
            "._providers.data": "parse_json",
            "._providers.hosted_tools": "hosted_tool_units",
            "._providers.messages": "read_message",
            "._providers.refusals": "was_refused",
            "._providers.retrying": "retry_after",
            "._providers.routes": "find_api",
            "._providers.settings": "without_credentials",
            "._recording.app_tools": "intercept_tools",
            "._recording.content_switches": "register_content_switch",
            "._recording.context": "current_span register_resolver",
            "._recording.masking": "mask withheld_by",
            "._recording.open_span": "OpenSpan",
            "._recording.options": "RunOptions",
            "._recording.outcomes": "register_outcome status_of",
            "._recording.parents": "admit_next_call open_span",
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

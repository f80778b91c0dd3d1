# The public names. lazy_loader reads this file, and imports each name on its first use.

from ._calls.bill import billed_once
from ._calls.prices.quote import price
from ._calls.providers.data import parse_json
from ._calls.providers.messages import read_message, without_credentials
from ._calls.providers.model_call import ModelCall
from ._calls.providers.openai_responses import hosted_tool_units
from ._calls.providers.refusals import retry_after, was_refused
from ._calls.providers.routes import find_api, host_of
from ._calls.usage import read_usage
from ._export.events import prepare_events
from ._plugins.adapters import is_enabled
from ._plugins.registry import extensions
from ._privacy.credentials import add_secrets, secrets_in
from ._record.calls import OutgoingCall
from ._record.context import current_span, register_content_switch, register_resolver
from ._record.current_run import mask, withheld_by
from ._record.open_span import OpenSpan, TraceIds, register_outcome, status_of
from ._record.parents import (
    admit_next_call,
    confirm_admission,
    open_span,
)
from ._record.scope import RunOptions
from ._record.tools import intercept_tools
from ._record.wire import watch_calls
from ._reports.phrases import PHRASES
from ._safety.guard import count_dropped, guard, guarded, warn_once
from ._schema.attrs import Attr
from ._settings.settings import env_flag, is_disabled, store_fingerprints
from ._settings.watchers import keep_private
from ._values.formats import MessageFormat, fingerprint
from ._values.media import media_part
from ._values.snapshot import snapshot

__all__ = [
    "PHRASES",
    "Attr",
    "MessageFormat",
    "ModelCall",
    "OpenSpan",
    "OutgoingCall",
    "RunOptions",
    "TraceIds",
    "add_secrets",
    "admit_next_call",
    "billed_once",
    "confirm_admission",
    "count_dropped",
    "current_span",
    "env_flag",
    "extensions",
    "find_api",
    "fingerprint",
    "guard",
    "guarded",
    "host_of",
    "hosted_tool_units",
    "intercept_tools",
    "is_disabled",
    "is_enabled",
    "keep_private",
    "mask",
    "media_part",
    "open_span",
    "parse_json",
    "prepare_events",
    "price",
    "read_message",
    "read_usage",
    "register_content_switch",
    "register_outcome",
    "register_resolver",
    "retry_after",
    "secrets_in",
    "snapshot",
    "status_of",
    "store_fingerprints",
    "warn_once",
    "was_refused",
    "watch_calls",
    "withheld_by",
    "without_credentials",
]

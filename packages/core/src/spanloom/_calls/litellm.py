"""All that we read of LiteLLM without a public hook."""

import functools
import importlib.metadata
import sys
import traceback

from spanloom._safety.guard import warn_once
from spanloom._schema.errors import BudgetExceeded

_LONGEST_CHAIN = 10


def current_provider() -> str | None:
    """Return the prefix that the app gave the model, such as `hosted_vllm`, if LiteLLM is calling.

    The request does not have it, but LiteLLM's frames do. A callback would be told too, but adding
    one changes how LiteLLM sets up the app's own.
    """
    if "litellm" not in sys.modules:
        return None
    is_sending = False
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        if not module.startswith("litellm."):
            continue
        is_sending = is_sending or module.startswith("litellm.llms.")
        logger = frame.f_locals.get("logging_obj")
        provider = getattr(logger, "custom_llm_provider", None)
        if isinstance(provider, str):
            return provider
    if is_sending:
        _warn_of_change()
    return None


@functools.cache
def _warn_of_change() -> None:
    warn_once(
        f"cannot find a call's provider in LiteLLM {importlib.metadata.version('litellm')}, so a "
        "model on your own server may be priced as its maker's"
    )


def wrapped_refusal(error: BaseException) -> str | None:
    """Return `blocked` for a budget's refusal that LiteLLM has turned into an error of its own."""
    if not type(error).__module__.startswith("litellm"):
        return None
    cause: BaseException | None = error
    for _ in range(_LONGEST_CHAIN):
        if cause is None:
            return None
        cause = cause.__cause__ or cause.__context__
        if isinstance(cause, BudgetExceeded):
            return "blocked"
    return None

"""What is particular to LiteLLM."""

import sys
import traceback

from spanloom._schema.errors import BudgetExceeded

_LONGEST_CHAIN = 10


def current_provider() -> str | None:
    """The prefix that the app gave the model, such as `hosted_vllm`. The request does not have it.

    Only LiteLLM's frames do. A callback would be told too, but adding one changes how LiteLLM
    sets up the app's own.
    """
    if "litellm" not in sys.modules:
        return None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").startswith("litellm."):
            logging = frame.f_locals.get("logging_obj")
            if isinstance(provider := getattr(logging, "custom_llm_provider", None), str):
                return provider
    return None


def wrapped_refusal(error: BaseException) -> str | None:
    """LiteLLM turns every exception into one of its own."""
    cause: BaseException | None = error
    for _ in range(_LONGEST_CHAIN if type(error).__module__.startswith("litellm") else 0):
        if isinstance(cause := cause and (cause.__cause__ or cause.__context__), BudgetExceeded):
            return "blocked"
    return None

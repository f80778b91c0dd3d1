"""The words on the lanes. They stand in one table, so that they can be translated."""

import re
from collections.abc import Mapping
from types import MappingProxyType

from spanloom._schema.attrs import Attr
from spanloom._schema.run import Run

Phrases = Mapping[str, str]

PHRASES: Phrases = MappingProxyType(
    {
        "user": "User",
        "unnamed_model": "Model",
        "user_message_fallback": "Start",
        "user_resumed": "Resume",
        "model_call": "Prompt",
        "model_reply": "Reply",
        "model_wants_tools": "Call {name}",
        "tool_call": "{name}",
        "tool_result": "Result",
        "handoff": "Hand off to {target}",
        "delegate": "Delegate to {target}",
        "subagent_done": "{name} done",
        "subagent_failed": "{name} failed",
        "guardrail_checked": "{name}",
        "guardrail_passed": "{name} passed",
        "guardrail_tripped": "{name} tripped",
        "step_failed": "{name} failed",
        "step_stopped": "{name} stopped",
        "approval_required": "Approval required",
        "final_answer": "Final answer",
        "run_failed": "Run failed",
        "run_blocked": "Blocked by {name}",
        "budget": "the budget",
        "run_cancelled": "Run cancelled",
        "run_lost": "Process died",
    }
)
"""The default words on the arrows of the viewer's Lanes. A run may replace them."""

_BLANK = re.compile(r"\{(name|target)\}")


def phrases_of(run: Run) -> Phrases:
    """Read the phrases that the app gave when it recorded the run."""
    given = run.spans[0].attrs.get(Attr.PHRASES)
    if not isinstance(given, dict):
        return {}
    return {key: text for key, text in given.items() if isinstance(text, str)}


def say(phrases: Phrases, key: str, name: str = "", target: str = "") -> str:
    """Fill in a phrase. Other braces stay, and a key that `phrases` lacks gets the default."""
    blanks = {"name": name, "target": target}
    return _BLANK.sub(lambda blank: blanks[blank[1]], phrases.get(key, PHRASES[key]))

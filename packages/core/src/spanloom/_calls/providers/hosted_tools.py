"""The tools that OpenAI runs on its own side, and bills apart from the tokens."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

_UNITS = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}
# The app runs these, or they cost only their tokens. Any other call may have a fee.
_WITHOUT_FEE = frozenset(
    {
        *("function_call", "custom_tool_call", "computer_call", "apply_patch_call"),
        *("local_shell_call", "mcp_call", "tool_search_call", "clock_call"),
        *("video_metadata_call", "video_read_call"),
        # LangChain's names for its own blocks.
        *("tool_call", "invalid_tool_call", "server_tool_call"),
    }
)


def _field(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, dict) else getattr(item, name, None)


def _may_have_a_fee(item: Any) -> bool:
    kind = _field(item, "type")
    if kind == "shell_call":
        return _field(_field(item, "environment"), "type") not in (None, "local")
    if kind == "shell_call_output":
        # The app sends the output of its own shell with the next request.
        return True
    if kind == "web_search_call":
        # Opening a page is free.
        return _field(_field(item, "action"), "type") in (None, "search")
    return isinstance(kind, str) and kind.endswith("_call") and kind not in _WITHOUT_FEE


def is_billed_search(item: Any) -> bool:
    """Whether an output item is a search that ran to its end."""
    is_done = _field(item, "status") in (None, "completed")
    return _may_have_a_fee(item) and _field(item, "type") in _UNITS and is_done


def hosted_tool_units(
    items: Iterable[Any], web_searches: object = None
) -> tuple[dict[str, int], str | None]:
    """Work out `Billing.units` and `Billing.missing` from the output items of a reply.

    `web_searches` is the provider's own count, which wins where the reply has one.
    """
    units: Counter[str] = Counter()
    unpriced = []
    for item in filter(_may_have_a_fee, items):
        kind = _field(item, "type")
        if is_billed_search(item):
            units[_UNITS[kind]] += 1
        elif kind != "web_search_call" or type(web_searches) is not int:
            unpriced.append(kind)
    if type(web_searches) is int:
        units["web_searches"] = web_searches
    missing = f"the reply does not say what its {unpriced[0][:80]} cost" if unpriced else None
    return dict(+units), missing

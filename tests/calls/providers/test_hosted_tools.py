from types import SimpleNamespace

import pytest

from spanloom.adapter import hosted_tool_units

SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
PAGE = SimpleNamespace(type="web_search_call", action=SimpleNamespace(type="open_page"))


@pytest.mark.parametrize(
    ("items", "stated", "units"),
    [
        ([SEARCH, PAGE, {"type": "web_search_call"}], None, {"web_searches": 2}),
        ([SEARCH], 3, {"web_searches": 3}),
        ([SEARCH], 0, {}),
        ([SEARCH], "many", {"web_searches": 1}),
        ([{"type": "file_search_call"}, {"type": []}, "text"], None, {"storage_searches": 1}),
    ],
)
def test_searches_are_counted_as_they_are_billed(items, stated, units):
    assert hosted_tool_units(items, stated) == (units, None)


def test_a_tool_without_a_price_is_named():
    units, missing = hosted_tool_units([{"type": "code_interpreter_call"}, SEARCH])
    assert (units, "code_interpreter_call" in missing) == ({"web_searches": 1}, True)

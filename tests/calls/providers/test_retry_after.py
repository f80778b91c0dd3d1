from types import SimpleNamespace

import pytest

from spanloom.adapter import retry_after


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        (" 12 ", 12),
        pytest.param("9" * 5000, 300, id="5000 digits"),
        ("Thu, 01 Jan 1970 00:02:00 GMT", 20),
        ("Thu, 01 Jan 1970 00:01:00 GMT", 0),
        ("Thu, 01 Jan 2099 00:00:00 GMT", 300),
        ("Thu, 01 Jan 99999 00:00:00 GMT", 0),
        ("-5", 0),
        ("soon", 0),
        ("", 0),
    ],
)
def test_any_header_gives_a_wait_within_bounds(monkeypatch, header, seconds):
    monkeypatch.setattr(
        "spanloom._calls.providers.refusals.time", SimpleNamespace(time=lambda: 100)
    )
    assert retry_after({"retry-after": header}, 300) == seconds

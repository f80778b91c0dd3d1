"""Other tests take the mock's ledger as the truth, so its arithmetic is pinned to worked prices."""

import pytest

from support.provider import Tokens
from support.provider.ledger import price

CLAUDE_CACHED = Tokens(cache_read=600, cache_write=300, cache_write_1h=200)


@pytest.mark.parametrize(
    ("model", "tokens", "tier", "usd"),
    [
        ("gpt-5-2025-08-07", Tokens(cache_read=600), None, 0.001575),
        ("openai/gpt-5", Tokens(cache_read=600), None, 0.001575),
        ("gpt-5", Tokens(cache_read=600), "priority", 0.00315),
        ("gpt-5", Tokens(cache_read=600), "flex", 0.0007875),
        ("gpt-5", Tokens(output=1000, reasoning=900), None, 0.01125),
        ("claude-opus-5", Tokens(), None, 0.0075),
        ("claude-opus-5", Tokens(web_searches=2), None, 0.0275),
        ("claude-opus-5", CLAUDE_CACHED, None, 0.005925),
        ("claude-opus-5", Tokens(cache_read=600, cache_write=300), None, 0.005175),
        ("claude-sonnet-4-5", Tokens(200_000, 1000), None, 0.615),
        ("claude-sonnet-4-5-20250929", Tokens(200_001, 1000), None, 1.222506),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", Tokens(), None, 0.00495),
    ],
)
def test_worked_prices(model, tokens, tier, usd):
    assert price(model, tokens, tier) == pytest.approx(usd, rel=1e-12)


def test_a_name_that_only_begins_like_a_known_one_has_no_price():
    assert price("gpt-5-nova", Tokens()) is None


def test_a_part_cannot_exceed_its_total():
    with pytest.raises(ValueError, match="exceeds its total"):
        Tokens(input=20, cache_read=6000)

"""Long text that was sent again at the full price."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from msgspec import structs

from spanloom._calls.prices.quote import LEAST_CACHED_TOKENS, price
from spanloom._findings.prompts import Prompt, prompts
from spanloom._reports.formats import counted, money
from spanloom._reports.likeness import common_start
from spanloom._reports.previews import line
from spanloom._reports.stories import end_of
from spanloom._schema.run import Finding, Run

# No provider promises to keep it for longer.
_LIFETIME = timedelta(minutes=5)
_LEAST_CHARACTERS = 3000
_CALLS_COMPARED = 8


class _Miss(NamedTuple):
    prompt: Prompt
    tokens: int
    """Those that the cache could have served, and did not."""
    place: str | None = None
    """Where an early change broke the prefix, if one did."""
    change: str = ""


def cache_misses(run: Run) -> Iterator[Finding]:
    recent: defaultdict[str | None, deque[Prompt]] = defaultdict(
        lambda: deque(maxlen=_CALLS_COMPARED)
    )
    groups: defaultdict[tuple[str | None, str | None], list[_Miss]] = defaultdict(list)
    for prompt in prompts(run):
        call = prompt.call
        # Calls that are under way at once cannot read what the other writes.
        earlier = [
            each
            for each in recent[call.model]
            if timedelta(0) <= call.started_at - end_of(each.call) <= _LIFETIME
        ]
        if prompt.length >= _LEAST_CHARACTERS and (miss := _worst_miss(prompt, earlier)):
            groups[call.model, miss.place].append(miss)
        recent[call.model].append(prompt)
    for misses in groups.values():
        # Nothing is at stake with a model that has no cheaper rate for its cache.
        if (usd := _at_stake(misses)) != 0:
            yield _finding(misses, usd)


def _worst_miss(prompt: Prompt, earlier: list[Prompt]) -> _Miss | None:
    if prompt.usage.cache_read_tokens * 2 >= prompt.usage.input_tokens:
        return None
    misses = (miss for before in reversed(earlier) if (miss := _miss(prompt, before)))
    return max(misses, key=lambda miss: (miss.place is None, miss.tokens), default=None)


def _miss(prompt: Prompt, before: Prompt) -> _Miss | None:
    def missed(characters: int) -> int:
        tokens = min(prompt.tokens_in(characters), before.usage.input_tokens)
        read = prompt.usage.cache_read_tokens
        is_long = characters >= _LEAST_CHARACTERS and tokens >= LEAST_CACHED_TOKENS
        return tokens - read if is_long and read * 2 < tokens else 0

    old, new = before.pieces, prompt.pieces
    place = common_start(old, new)
    prefix = sum(map(len, new[:place]))
    if place == min(len(old), len(new)):
        return _Miss(prompt, tokens) if (tokens := missed(prefix)) else None
    was, now = old[place], new[place]
    start = common_start(was, now)
    if tokens := missed(prefix + start):
        return _Miss(prompt, tokens)
    end = common_start(was[start:][::-1], now[start:][::-1])
    rest = new[place + 1 :]
    after = end + sum(map(len, rest[: common_start(old[place + 1 :], rest)]))
    if after < _LEAST_CHARACTERS or not (tokens := missed(prefix + start + after)):
        return None
    where = "the tool definitions"
    if place:
        where = f"message {place} ({line(str(prompt.messages[place - 1]['role']), 20)})"
    old_words, new_words = (line(t[max(start - 20, 0) : start + 20]) for t in (was, now))
    return _Miss(prompt, tokens, where, f'"{old_words}" became "{new_words}"')


def _at_stake(misses: list[_Miss]) -> float | None:
    """As a share of what was billed, so that the app's own rates count."""
    savings = []
    for prompt, tokens, *_ in misses:
        usage, billing = prompt.usage, prompt.call.billing
        if billing and billing.cache_saving_usd is not None and prompt.call.cost_usd:
            fresh = usage.input_tokens - usage.cache_read_tokens
            savings.append(billing.cache_saving_usd * tokens / fresh)
            continue
        read = usage.cache_read_tokens + tokens
        written = min(usage.cache_write_tokens, usage.input_tokens - read)
        cached = structs.replace(usage, cache_read_tokens=read, cache_write_tokens=written)
        call = structs.replace(
            prompt.call, billing=billing and structs.replace(billing, reported_usd=None)
        )
        listed, best = price(call).cost_usd, price(structs.replace(call, usage=cached)).cost_usd
        if listed is None or best is None or call.cost_usd is None:
            return None
        savings.append(listed and call.cost_usd * max(1 - best / listed, 0))
    return math.fsum(savings)


def _finding(misses: list[_Miss], usd: float | None) -> Finding:
    first = misses[0]
    calls = f"{counted(len(misses), 'call')} to {line(first.prompt.call.model or 'a model')}"
    stake = f"about {sum(miss.tokens for miss in misses):,} tokens"
    stake += " (of unknown price)" if usd is None else f" ({money(usd)})"
    ids = [miss.prompt.call.id for miss in misses]
    if first.place is None:
        message = f"{calls} repeated the start of an earlier prompt, uncached: {stake} at stake."
        advice = "Turn on prompt caching: cache_control for Claude, prompt_cache_key for OpenAI."
    else:
        message = (
            f"A change in {first.place} kept {calls} from the cache: {first.change}, "
            f"with {stake} at stake."
        )
        advice = "Move what changes, such as a time or an id, to the end of the prompt."
    return Finding("cache_miss", message, ids, advice)

"""Long text that was sent again and again: past the cache, or as most of each prompt."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from msgspec import structs

from spanloom._calls.prices.quote import LEAST_CACHED_TOKENS, price
from spanloom._reports.formats import counted, money
from spanloom._reports.likeness import common_start
from spanloom._reports.previews import MessageTexts, line, messages_in, parts_in
from spanloom._reports.stories import end_of
from spanloom._runs.dialogue import as_text
from spanloom._schema.attrs import Attr
from spanloom._schema.run import Finding, Run
from spanloom._schema.span import Span, Usage

# No provider promises to keep it for longer.
_LIFETIME = timedelta(minutes=5)
_LEAST_CHARACTERS = 3000
_CALLS_COMPARED = 8

_LARGE_RESULT_CHARACTERS = 8000
_LARGE_RESULT_SHARE = 0.6
# Any result is sent once. It is the carrying on that wastes.
_LEAST_CALLS = 2


class _Prompt(NamedTuple):
    """A prompt as providers read it: the tools, then each message."""

    call: Span
    usage: Usage
    messages: list[dict[str, Any]]
    pieces: list[str]
    """The text of the tools, and of each message."""
    length: int

    def tokens_in(self, characters: int) -> int:
        """Estimate the tokens of a part, since the provider counts only the whole."""
        return self.usage.input_tokens * characters // max(self.length, 1)


class _Miss(NamedTuple):
    prompt: _Prompt
    tokens: int
    """Those that the cache could have served, and did not."""
    place: str | None = None
    """Where an early change broke the prefix, if one did."""
    change: str = ""


def _prompts(run: Run) -> Iterator[_Prompt]:
    """Give the prompts of the calls that were billed, in order."""
    texts = MessageTexts()
    for call in run.spans:
        if not (call.usage and call.usage.input_tokens):
            continue
        messages = messages_in(call.input)
        if messages:
            pieces = [as_text(call.attrs.get(Attr.TOOLS) or ""), *map(texts.of, messages)]
            yield _Prompt(call, call.usage, messages, pieces, sum(map(len, pieces)))


def context_growth(run: Run) -> Iterator[Finding]:
    """Find each tool's result that makes up most of several later prompts."""
    dominated: defaultdict[tuple[str, str], list[_Prompt]] = defaultdict(list)
    for prompt in _prompts(run):
        longest = max(prompt.pieces[1:], key=len)
        if len(longest) >= max(_LARGE_RESULT_CHARACTERS, prompt.length * _LARGE_RESULT_SHARE):
            message = prompt.messages[prompt.pieces.index(longest, 1) - 1]
            results = parts_in([message], "tool_call_response")
            if results:
                dominated[longest, str(results[0].get("id"))].append(prompt)
    for (text, call_id), later in dominated.items():
        if len(later) < _LEAST_CALLS:
            continue
        tools = [span for span in run.spans if span.attrs.get(Attr.CALL_ID) == call_id][:1]
        name = f"The result of {line(tools[0].name)}" if tools else "One tool's result"
        share = len(text) * len(later) / sum(prompt.length for prompt in later)
        tokens = sum(prompt.tokens_in(len(text)) for prompt in later)
        yield Finding(
            "context_growth",
            f"{name} ({len(text):,} characters) is {share:.0%} of {len(later):,} later prompts: "
            f"about {tokens:,} input tokens in all.",
            [tool.id for tool in tools] + [prompt.call.id for prompt in later],
            "Return less from the tool, or trim its result once it has been read.",
        )


def cache_misses(run: Run) -> Iterator[Finding]:
    """Find the calls that paid in full for long text which a recent call had sent too."""
    recent: defaultdict[str | None, deque[_Prompt]] = defaultdict(
        lambda: deque(maxlen=_CALLS_COMPARED)
    )
    groups: defaultdict[tuple[str | None, str | None], list[_Miss]] = defaultdict(list)
    for prompt in _prompts(run):
        model = prompt.call.model
        miss = _worst_miss(prompt, recent[model])
        if miss:
            groups[model, miss.place].append(miss)
        recent[model].append(prompt)
    for misses in groups.values():
        usd = _at_stake(misses)
        # Nothing is at stake with a model that has no cheaper rate for its cache.
        if usd != 0:
            yield _finding(misses, usd)


def _worst_miss(prompt: _Prompt, earlier: deque[_Prompt]) -> _Miss | None:
    is_mostly_cached = prompt.usage.cache_read_tokens * 2 >= prompt.usage.input_tokens
    if prompt.length < _LEAST_CHARACTERS or is_mostly_cached:
        return None
    misses = []
    for before in reversed(earlier):
        # Calls that are under way at once cannot read what the other writes.
        if timedelta(0) <= prompt.call.started_at - end_of(before.call) <= _LIFETIME:
            misses.append(_miss(prompt, before))
    misses = [miss for miss in misses if miss.tokens]
    return max(misses, key=lambda miss: (miss.place is None, miss.tokens), default=None)


def _miss(prompt: _Prompt, before: _Prompt) -> _Miss:
    """Measure what the cache could have served of an earlier prompt. That may be no tokens."""

    def missed(characters: int) -> int:
        tokens = min(prompt.tokens_in(characters), before.usage.input_tokens)
        read = prompt.usage.cache_read_tokens
        is_long = characters >= _LEAST_CHARACTERS and tokens >= LEAST_CACHED_TOKENS
        return tokens - read if is_long and read * 2 < tokens else 0

    place = common_start(before.pieces, prompt.pieces)
    shared = sum(map(len, prompt.pieces[:place]))
    if place == min(len(before.pieces), len(prompt.pieces)):
        return _Miss(prompt, missed(shared))
    was = before.pieces[place]
    now = prompt.pieces[place]
    start = common_start(was, now)
    shared += start
    if missed(shared):
        return _Miss(prompt, missed(shared))

    # The prompts part early. Much may be the same again after that one change.
    rest = prompt.pieces[place + 1 :]
    same_pieces = rest[: common_start(before.pieces[place + 1 :], rest)]
    after = common_start(was[start:][::-1], now[start:][::-1]) + sum(map(len, same_pieces))
    if after < _LEAST_CHARACTERS:
        return _Miss(prompt, 0)
    where = "the tool definitions"
    if place:
        where = f"message {place} ({line(str(prompt.messages[place - 1]['role']), 20)})"
    around = slice(max(start - 20, 0), start + 20)
    change = f'"{line(was[around])}" became "{line(now[around])}"'
    return _Miss(prompt, missed(shared + after), where, change)


def _at_stake(misses: list[_Miss]) -> float | None:
    """Add up what the cache would have saved. None if that is not known of every call."""
    savings = []
    for miss in misses:
        saving = _saving(miss)
        if saving is None:
            return None
        savings.append(saving)
    return math.fsum(savings)


def _saving(miss: _Miss) -> float | None:
    call = miss.prompt.call
    usage = miss.prompt.usage
    if call.billing and call.billing.cache_saving_usd is not None and call.cost_usd:
        fresh = usage.input_tokens - usage.cache_read_tokens
        return call.billing.cache_saving_usd * miss.tokens / fresh

    read = usage.cache_read_tokens + miss.tokens
    written = min(usage.cache_write_tokens, usage.input_tokens - read)
    cached = structs.replace(usage, cache_read_tokens=read, cache_write_tokens=written)
    if call.billing:
        call = structs.replace(call, billing=structs.replace(call.billing, reported_usd=None))
    listed = price(call).cost_usd
    best = price(structs.replace(call, usage=cached)).cost_usd
    if listed is None or best is None or call.cost_usd is None:
        return None
    if not listed:
        return 0
    # As a share of what was billed, so that the app's own rates count.
    return call.cost_usd * max(1 - best / listed, 0)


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

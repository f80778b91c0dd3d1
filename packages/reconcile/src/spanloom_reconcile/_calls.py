"""The recorded calls that one provider should have billed."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import structs

from spanloom import Billing, RunSummary, Span, Store, Usage
from spanloom.stores import RunQuery, SpanQuery, load_runs, next_page, queryable
from spanloom_reconcile._charges import (
    FILE_SEARCH,
    STANDARD_TIERS,
    WEB_SEARCH,
    Charge,
    Report,
    Tokens,
    cost_of,
)
from spanloom_reconcile._ledger import Sum

_PAGE = 1000
_FEES = {"web_searches": WEB_SEARCH, "storage_searches": FILE_SEARCH}
_MODELS = {
    "openai": (
        *("gpt-", "chatgpt-", "o1", "o3", "o4", "codex-", "computer-use", "ft:"),
        *("text-embedding-3", "text-embedding-ada", "whisper-1", "tts-", "dall-e", "sora-"),
    ),
    "anthropic": ("claude-",),
}
# These hosts sell the providers' models on bills of their own.
_RESELLER = re.compile(
    r"(?:.+\.)?(?:azure\.(?:com|us|cn)|cognitive\.microsoft\.com|googleapis\.com"
    r"|bedrock.*\.(?:amazonaws\.com|api\.aws)"
    r"|openrouter\.ai|ai-gateway\.vercel\.sh|models\.github\.ai)"
)


class RecordedCalls:
    """Picks a provider's calls from a store, and notes those that are left out or in doubt."""

    def __init__(self, provider: str, hosts: list[str]) -> None:
        self._provider = provider
        self._hosts = {host.lower() for host in hosts}
        self.left_out: dict[str, Sum] = defaultdict(Sum)
        """The calls to the provider's models that do not count, by the reason."""
        self.assumed: dict[str, Sum] = defaultdict(Sum)
        """The calls that count although their host is not known, by that host."""

    def charges(self, store: Store, project: str | None, reports: list[Report]) -> Iterator[Charge]:
        """Yield the parts of each call that began while one of the reports was counting."""
        start = min(report.start for report in reports)
        end = max(report.end for report in reports)
        for run in load_runs(store, _runs_with_calls(store, project, start, end), content=False):
            for span in run.spans:
                is_covered = any(report.covers(span.started_at) for report in reports)
                if span.kind == "model" and is_covered and self._is_billed(span):
                    yield from _parts(span)

    def _is_billed(self, call: Span) -> bool:
        billing = call.billing or Billing()
        host = billing.host or ""
        model = (call.model or "").lower().removeprefix(f"{self._provider}/")
        is_own_model = model.startswith(_MODELS[self._provider]) and "gpt-oss" not in model
        is_direct = f".{host}".endswith(f".api.{self._provider}.com")
        is_said = not host and billing.provider == self._provider
        if billing.free or not (is_direct or is_own_model or is_said):
            return False

        is_named = not self._hosts.isdisjoint({host, host.rpartition(":")[0]})
        is_sure = is_direct or is_named
        reason = None if is_sure else self._reason_to_leave_out(billing)
        if self._provider == "anthropic" and billing.service_tier == "priority":
            reason = reason or "were in the Priority Tier, which Anthropic's cost report omits"
        whole = Charge(at=call.started_at, name=None, usd=call.cost_usd)
        if reason:
            self.left_out[reason].add(whole)
        elif host and not is_sure:
            self.assumed[host].add(whole)
        return reason is None

    def _reason_to_leave_out(self, billing: Billing) -> str | None:
        """Say why a call is on another bill. An unknown host is taken for a proxy to this one."""
        if billing.host:
            is_reseller = _RESELLER.fullmatch(billing.host) or billing.reported_usd is not None
            if is_reseller or self._hosts:
                return f"went to {billing.host}; if this bill has them, give --host"
        elif billing.provider not in (None, self._provider):
            return f"went to {billing.provider}"
        elif billing.reported_usd is not None:
            return "stated their own cost, as a gateway's do"
        return None


def _runs_with_calls(
    store: Store, project: str | None, start: datetime, end: datetime
) -> Iterator[RunSummary]:
    """Yield the runs that began in a period, and the earlier ones that made a call since."""
    finder = queryable(store)
    runs = RunQuery(project=project, since=start, until=end, limit=_PAGE)
    while page := finder.search(runs):
        yield from page
        runs = next_page(runs, page[-1])

    earlier: set[str] = set()
    calls = SpanQuery(runs=RunQuery(project=project, until=start), kind="model", limit=_PAGE)
    while newest := finder.search_spans(calls):
        earlier.update(call.run_id for call in newest if call.started_at >= start)
        if newest[-1].started_at < start:
            break
        calls = next_page(calls, newest[-1])
    for run_id in sorted(earlier):
        yield from finder.search(RunQuery(id_prefix=run_id, limit=1))


def _parts(call: Span) -> Iterator[Charge]:
    """Split a call as a bill does: into fees, other models' passes, and its own tokens."""
    billing = call.billing or Billing()
    at = call.started_at.astimezone(UTC)
    is_standard = billing.service_tier in STANDARD_TIERS and not billing.region
    others = []
    for unit, fee in billing.fees_usd.items():
        if fee and call.cost_usd is not None:
            others.append(Charge(at=at, name=_FEES.get(unit, unit), is_model=False, usd=fee))

    tokens = _tokens(call.usage, billing.units) if call.usage else None
    for part in billing.passes:
        if tokens and part.model and part.model != call.model:
            alone = structs.replace(billing, units=part.units, passes=(), reported_usd=None)
            usd = None if call.cost_usd is None else cost_of(part.model, part.usage, alone, at)
            used = _tokens(part.usage, part.units)
            tokens = {kind: count - used[kind] for kind, count in tokens.items()}
            others.append(
                Charge(at=at, name=part.model, usd=usd, tokens=used, is_priced=usd is not None)
            )

    yield from others
    yield Charge(
        at=at,
        name=call.model or "unknown model",
        usd=call.cost_usd and call.cost_usd - sum(other.usd or 0 for other in others),
        tokens=tokens,
        requests=1,
        is_standard=is_standard,
        is_priced=call.cost_usd is not None and not call.cost_note,
    )


def _tokens(usage: Usage, units: dict[str, int]) -> Tokens:
    for_an_hour = units.get("cache_write_1h_tokens", 0)
    return {
        "input": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
        "output": usage.output_tokens,
        "cache_read": usage.cache_read_tokens,
        "cache_write": usage.cache_write_tokens - for_an_hour,
        "cache_write_1h": for_an_hour,
    }

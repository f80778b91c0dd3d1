"""The rates that genai-prices ships. They are slow to load, so `import spanloom` leaves them."""

import functools
import re
from collections.abc import Iterable, Iterator

import genai_prices
from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

from spanloom._calls.prices.names import SELF_HOSTED, is_self_hosted, lookups, spellings
from spanloom._schema.span import Billing, Span

Entry = tuple[types.Provider, types.ModelInfo]

# What may follow a known name without making it another model.
_RELEASE_SUFFIX = re.compile(
    r"(?:[-@:._]?(?:\d{4}-\d\d-\d\d|\d\d-\d{2,4}|\d{3,8}|latest|preview|exp|instruct|v\d:\d|v1)|:\d)*"
)
# The data knows Databricks and Cloudflare by their paths too.
_API_PATHS = ("/", "/serving-endpoints/", "/client/v4/accounts/any/ai/")
_CHECKED = re.compile(
    r"\b(?:verified|checked|confirmed|read|as of)\b\D{0,30}(?:\d{4}-\d\d-\d\d(?:,| and)? ?)+", re.I
)


@functools.lru_cache(maxsize=256)
def provider_at(host: str | None) -> types.Provider | None:
    """Return who bills the calls to this host, if the data knows."""
    if host is None:
        return None
    host = re.sub(r"^\w+\.(?=api\.openai\.com$)", "", host).replace("together.ai", "together.xyz")
    urls = [f"https://{host}{path}" for path in _API_PATHS]
    providers = get_snapshot().providers
    return next((p for p in providers if any(re.match(p.api_pattern, url) for url in urls)), None)


@functools.lru_cache(maxsize=1024)
def find(model: str, provider: str | None, host: str | None = None) -> Entry | None:
    """Find a model's entry.

    A known host has its own rates or none. Otherwise the names say whose to take.
    """
    seller = provider_at(host)
    if seller is None:
        return _first(lookups(model, provider))
    names = spellings(model)
    # Hosts of open models list them under their makers, as in `openai/gpt-oss-120b`.
    listed = [each.id.lower() for each in seller.models]
    names += [each for each in listed if each.rpartition("/")[2] in names]
    return _first((name, seller.id) for name in names)


def provider_of(call: Span) -> str | None:
    """Name who billed a model call: the owner of its host, or else the one whose rates apply."""
    billing = call.billing or Billing()
    seller = provider_at(billing.host)
    if seller:
        return seller.id
    if is_self_hosted(call.model or "", billing):
        return billing.provider if billing.provider in SELF_HOSTED else billing.host
    # A gateway that states the cost has rates of its own.
    if billing.host and billing.reported_usd is not None:
        return billing.host
    entry = find(call.model, billing.provider) if call.model else None
    if entry:
        return entry[0].id
    return billing.provider or billing.host


def _first(candidates: Iterable[tuple[str, str | None]]) -> Entry | None:
    for name, provider in candidates:
        try:
            entry = get_snapshot().find_provider_model(name, None, provider, None)
        except LookupError:
            continue
        if name == entry[1].id.lower() or _is_same_model(entry[1].match, name):
            return entry
    return None


def _is_same_model(clause: types.MatchLogic, name: str) -> bool:
    """Whether a name is the entry's model, and not a new one whose name begins alike."""
    if isinstance(clause, types.ClauseOr):
        return any(_is_same_model(each, name) for each in clause.or_)
    if isinstance(clause, types.ClauseAnd):
        return clause.is_match(name) and all(_is_same_model(each, name) for each in clause.and_)
    if not clause.is_match(name):
        return False
    if isinstance(clause, types.ClauseStartsWith):
        known = clause.starts_with
    elif isinstance(clause, types.ClauseContains):
        known = clause.contains
    else:
        return True
    rest = name.partition(known.lower())[2]
    return known[-1] in "-:/." or _RELEASE_SUFFIX.fullmatch(rest[:60]) is not None


def entries() -> Iterator[Entry]:
    for provider in get_snapshot().providers:
        for model in provider.models:
            yield provider, model


@functools.cache
def as_of() -> str:
    """Return the newest day on which the data's notes say that a price was checked."""
    notes = " ".join(f"{p.price_comments} {m.price_comments}" for p, m in entries())
    checked = " ".join(_CHECKED.findall(notes))
    return max(re.findall(r"\d{4}-\d\d-\d\d", checked), default="an unknown date")


@functools.cache
def source() -> str:
    return f"genai-prices {genai_prices.__version__}, as of {as_of()}"

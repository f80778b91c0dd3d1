"""Which providers a program is set up to call, and how to send it to the proxy instead."""

from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any, NamedTuple

from spanloom_replay._exchange import Exchange

OPENAI = "https://api.openai.com/v1"


class _Provider(NamedTuple):
    default: str
    variables: tuple[str, str]
    """The client's own, and LangChain's, which wins over it."""
    key: str


def _providers() -> list[_Provider]:
    return [
        _Provider(OPENAI, ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "OPENAI_API_KEY"),
        _Provider(
            "https://api.anthropic.com",
            ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"),
            "ANTHROPIC_API_KEY",
        ),
    ]


def usage_request(exchange: Exchange, is_wanted: bool) -> dict[str, Any]:
    """Frameworks ask OpenAI itself for a stream's usage, but no longer do at our address."""
    body = exchange.body if is_wanted and exchange.api == "chat" else {}
    lacks_it = body.get("stream") and not body.get("stream_options")
    return {"stream_options": {"include_usage": True}} if lacks_it else {}


def redirect(
    env: MutableMapping[str, str],
    dotenv: dict[str, Path],
    proxy_url: str,
    offline: bool,
    say: Callable[[str], None],
) -> dict[str, str]:
    """Returns the upstream for each name that now follows `proxy_url` in a variable."""
    upstreams = {}
    for provider in _providers():
        hidden = [name for name in provider.variables if not env.get(name) and name in dotenv]
        # Our value would win over the file's, and send a gateway's key to the wrong place.
        if hidden and not offline:
            where = f"{hidden[0]} is set in {dotenv[hidden[0]]}"
            say(f"{where}, so that traffic is not captured; export it first")
            continue
        upstream = provider.default
        for name in provider.variables:
            upstream = upstreams[name] = env.get(name, "").strip().rstrip("/") or upstream
            env[name] = f"{proxy_url}/{name}"
        if offline and not env.get(provider.key):
            env[provider.key] = "not-needed-for-a-replay"
    for name in "NO_PROXY", "no_proxy":
        if (others := env.get(name) or env.get(name.swapcase())) != "*":
            env[name] = ",".join(filter(None, [others, "127.0.0.1"]))
    return upstreams

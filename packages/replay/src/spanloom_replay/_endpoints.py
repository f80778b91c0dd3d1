"""The two ways into a session from another process, and the variables that lead to them."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from spanloom import SettingError
from spanloom.recorder import run_at_startup
from spanloom_replay._link import LinkServer
from spanloom_replay._protocol import ProcessSettings
from spanloom_replay._proxy.listener import Proxy
from spanloom_replay._session import Session

_STARTUP = Path(__file__).parent / "_process" / "startup.py"
# The clients' own, and those of LangChain and LiteLLM.
_BASE_URLS = ("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL")
_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")
# By a part of the URL: the variable to set, and those that would do as well.
_KEYS_IF_USED = {
    "/deployments/": ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
    "/v1beta/models/": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "/model/": ("AWS_BEARER_TOKEN_BEDROCK",),
}
_NO_KEY = "not-needed-for-a-replay"


class Variables(NamedTuple):
    """The environment variables that lead a program to its session."""

    shared: dict[str, str]
    """For every process."""
    proxied: dict[str, str]
    """For those that are not Python."""


def missing_keys(env: Mapping[str, str], urls: list[str]) -> dict[str, str]:
    """Return a placeholder for each key that is not set. A client refuses to start without one."""
    used = [names for part, names in _KEYS_IF_USED.items() if any(part in url for url in urls)]
    choices = [*((name,) for name in _KEYS), *used]
    return {names[0]: _NO_KEY for names in choices if not any(map(env.get, names))}


class Endpoints:
    """The link and the proxy. Both lead to whatever `session` is at the time."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.link = LinkServer(lambda: self.session)
        self.proxy = Proxy(lambda: self.session)

    def close(self) -> None:
        self.proxy.close()
        self.link.close()

    def variables(self, env: Mapping[str, str], terms: ProcessSettings) -> Variables:
        """Return what to add to a program's environment.

        A base URL that the user has not exported is set only if nothing is forwarded. The program
        might load it later, or choose a gateway because it is unset.
        """
        given = {name: env.get(name, "").strip().rstrip("/") for name in _BASE_URLS}
        exported = {n: url for n, url in given.items() if url.startswith(("http://", "https://"))}
        player = self.session.player
        recorded = player.recorded.exchanges if player else []
        if player and player.goes_live:
            _check_exported({each.variable for each in recorded}, exported)
        upstreams = given if terms.is_offline else exported
        proxied = self.proxy.route(upstreams)
        if proxied:
            proxied |= _past_the_systems_proxy(env)
        shared = {}
        if terms.is_offline:
            shared = missing_keys(env, [each.url for each in recorded])
            # A program whose every request went through the proxy is replayed the same way.
            if all(each.variable for each in recorded):
                shared |= proxied
                proxied = {}
        settings = {
            "pid": os.getpid(),
            "address": self.link.address,
            "proxy": self.proxy.url,
            "terms": msgspec.to_builtins(terms),
            "variables": {name: [ours, env.get(name)] for name, ours in proxied.items()},
        }
        shared["SPANLOOM_RECORDER_SESSION"] = json.dumps(settings)
        return Variables(shared | run_at_startup(_STARTUP, env), proxied)


def _check_exported(used: set[str | None], exported: Mapping[str, str]) -> None:
    for name in used.intersection(_BASE_URLS).difference(exported):
        raise SettingError(
            f"this run was recorded through {name}; export it, so that the live calls of --from "
            "have somewhere to go"
        )


def _past_the_systems_proxy(env: Mapping[str, str]) -> dict[str, str]:
    found = {}
    for name in "NO_PROXY", "no_proxy":
        others = env.get(name) or env.get(name.swapcase())
        if others != "*":
            found[name] = ",".join(filter(None, [others, "127.0.0.1"]))
    return found

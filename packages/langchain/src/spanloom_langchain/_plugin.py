"""The entry point. Nothing here imports LangChain before the app does."""

import sys
from collections.abc import Callable

from spanloom.hooks import Adapter, hookimpl


def _attach(show_plumbing: bool = False) -> None:
    from spanloom_langchain._registration import switch

    switch(True, show_plumbing)


def _detach() -> None:
    from spanloom_langchain._registration import switch

    switch(False)


def _demo() -> None:
    from spanloom_langchain._demo import run

    run()


def _match_prompt(outgoing: object) -> None:
    calls = sys.modules.get("spanloom_langchain._open_calls")
    if calls is not None:
        calls.match_prompt(outgoing)


@hookimpl
def spanloom_extensions(adapter: str) -> list[Callable[[object], None]]:
    return [_match_prompt] if adapter == "clients" else []


@hookimpl
def spanloom_adapters() -> list[Adapter]:
    return [
        Adapter(
            name="langchain",
            module="langchain_core",
            distribution="langchain-core",
            attach=_attach,
            detach=_detach,
            options=("show_plumbing",),
            demo=_demo,
        )
    ]

"""The entry point. Nothing here imports the SDK before the app does."""

import sys
from collections.abc import Callable

from spanloom.hooks import Adapter, hookimpl


def _attach(keep_openai_exporter: bool | None = None) -> None:
    from spanloom_openai_agents._registration import attach

    attach(keep_openai_exporter)


def _detach() -> None:
    from spanloom_openai_agents._registration import processor

    processor.starts_runs = False


def _diagnose() -> str | None:
    from spanloom_openai_agents._registration import diagnose

    return diagnose()


def _demo() -> None:
    from spanloom_openai_agents._demo import run

    run()


def _guard_content(outgoing: object) -> None:
    attached = sys.modules.get("spanloom_openai_agents._registration")
    if attached is not None:
        attached.processor.guard_content(outgoing)


@hookimpl
def spanloom_extensions(adapter: str) -> list[Callable[[object], None]]:
    return [_guard_content] if adapter == "clients" else []


@hookimpl
def spanloom_adapters() -> list[Adapter]:
    return [
        Adapter(
            name="openai-agents",
            module="agents",
            distribution="openai-agents",
            attach=_attach,
            detach=_detach,
            options=("keep_openai_exporter",),
            diagnose=_diagnose,
            demo=_demo,
        )
    ]

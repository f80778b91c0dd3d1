"""The entry point. Nothing here imports Pydantic AI before the app does."""

from spanloom.hooks import Adapter, hookimpl


def _switch(is_on: bool) -> None:
    from spanloom_pydantic_ai import _runs

    _runs.switch(is_on)


def _demo() -> None:
    from spanloom_pydantic_ai._demo import run

    run()


@hookimpl
def spanloom_adapters() -> list[Adapter]:
    return [
        Adapter(
            name="pydantic-ai",
            module="pydantic_ai",
            distribution="pydantic-ai-slim",
            attach=lambda: _switch(True),
            detach=lambda: _switch(False),
            demo=_demo,
        )
    ]

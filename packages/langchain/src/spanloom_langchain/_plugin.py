"""The entry point. Nothing here imports LangChain before the app does."""

from spanloom.hooks import Adapter, hookimpl


def _attach(show_plumbing: bool = False) -> None:
    from spanloom_langchain._everywhere import switch

    switch(True, show_plumbing)


def _detach() -> None:
    from spanloom_langchain._everywhere import switch

    switch(False)


def _demo() -> None:
    from spanloom_langchain._demo import run

    run()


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

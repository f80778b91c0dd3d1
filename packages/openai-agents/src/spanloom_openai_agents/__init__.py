"""Agents SDK traces as Spanloom spans. `spanloom.autolog()` is all that most apps need."""

import spanloom
from spanloom_openai_agents._budget import budgeted

__all__ = ["budgeted", "install"]


def install(*, keep_openai_exporter: bool | None = None) -> None:
    """Record the Agents SDK from now on, and no other framework.

    The SDK's own exporter is removed, so that nothing leaves the machine, unless it is kept here
    or by SPANLOOM_KEEP_OPENAI_EXPORTER.
    """
    import agents  # noqa: F401

    spanloom.autolog(adapters=["openai-agents"], keep_openai_exporter=keep_openai_exporter)

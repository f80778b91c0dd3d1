"""Our place among the SDK's trace processors."""

import contextlib

import agents
from agents.tracing import get_trace_provider
from agents.tracing.processors import default_processor

from spanloom.adapter import env_flag, warn_once
from spanloom_openai_agents._processor import Processor

processor = Processor()
_added = False


def _is_registered() -> bool:
    """A custom trace provider need not be able to list its processors."""
    with contextlib.suppress(NotImplementedError):
        return processor in agents.get_trace_processors()
    return _added


def attach(keep_exporter: bool | None) -> None:
    global _added
    if not (env_flag("SPANLOOM_KEEP_OPENAI_EXPORTER") if keep_exporter is None else keep_exporter):
        try:
            agents.remove_trace_processor(default_processor())
        except NotImplementedError:
            warn_once("a custom trace provider is in use, so its exporters are left as they are")
    if not _is_registered():
        agents.add_trace_processor(processor)
    processor.starts_runs = _added = True


def diagnose() -> str | None:
    with contextlib.suppress(NotImplementedError):
        if get_trace_provider().is_disabled():
            return (
                "the Agents SDK's tracing is switched off, so its runs are not recorded. Remove "
                "set_tracing_disabled(True) or OPENAI_AGENTS_DISABLE_TRACING: autolog() already "
                "stops the upload to OpenAI, and with it the 401 errors"
            )
    if not _is_registered():
        return (
            "set_trace_processors() has removed Spanloom from the Agents SDK, so its runs are "
            "not recorded. Use add_trace_processor(), or call autolog() afterwards"
        )
    return None

"""Our place among the SDK's trace processors."""

import contextlib

import agents
from agents.tracing import get_trace_provider
from agents.tracing.processors import default_processor

from spanloom.adapter import env_flag, warn_once
from spanloom_openai_agents import _realtime
from spanloom_openai_agents._processor import Processor

processor = Processor()
_added = False


def _is_registered() -> bool:
    """Whether the SDK has our processor. A custom trace provider may be unable to say."""
    with contextlib.suppress(NotImplementedError):
        return processor in agents.get_trace_processors()
    return _added


def attach(keep_exporter: bool | None) -> None:
    """Start recording, and remove the SDK's own exporter unless it is to be kept."""
    global _added
    if keep_exporter is None:
        keep_exporter = env_flag("SPANLOOM_KEEP_OPENAI_EXPORTER")
    if not keep_exporter:
        try:
            agents.remove_trace_processor(default_processor())
        except NotImplementedError:
            warn_once("a custom trace provider is in use, so its exporters are left as they are")
    if not _is_registered():
        agents.add_trace_processor(processor)
    _added = True
    processor.starts_runs = True
    _realtime.watch_sessions(processor)


def diagnose() -> str | None:
    """Say why the SDK's runs are not being recorded, if they are not."""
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
